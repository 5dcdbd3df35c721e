"""Builds the transform and the serving model from what was learned, or reuses earlier ones."""

import dataclasses
import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.blocks import archives
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.dataset import statistics
from beam_jobs.dataset.manifest import Feature, Stored, describe
from beam_jobs.dataset.statistics import Statistics
from beam_jobs.errors import RunError
from beam_jobs.job import features, reuse
from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import saving, series, vocabularies
from beam_jobs.pipeline.fit.analyze import Analyze, Learned
from beam_jobs.pipeline.fit.saving import UserModel
from beam_jobs.runtime import graph
from beam_jobs.runtime.graph import SERVING, TRANSFORM
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.encodings.specs import FeatureSpec

STAGE = "export"

_saving = threading.Lock()  # a runner may make two attempts at once; TensorFlow saves one at a time


class Fit(Stage):
    def expand(self, streams: Flow) -> Flow:
        if self.run.job.transform.reuse:
            return self.each(streams, take_over)
        return self.each(streams | Analyze(self.run, self.given), export)


def export(run: Run, learned: Learned) -> Iterator[Fitted]:
    if not learned.rows and (run.user_function or any(spec.learns for spec in run.specs)):
        yield _unfitted(run)
        return
    run.work.expect(STAGE, 3)
    counted = vocabularies.read_vocabularies(run, learned.vocabularies)
    keys, by_key, warnings = series.merge_keys(run, learned.series, learned.moments)
    specs = [
        dataclasses.replace(
            spec,
            vocabulary=tuple(counted[spec.name][0]) if spec.name in counted else spec.vocabulary,
            moments=learned.moments.get(spec.name),
            series_moments=by_key.get(spec.name),
        )
        for spec in run.specs
    ]
    warnings += [*features.idle_keys(run.job), *features.check_widths(specs)]
    with (
        _saving,
        run.work.local_folder() as folder,
        run.work.local_folder() as user_folder,
        tf.device("CPU"),
    ):
        counts = {name: each[1] for name, each in counted.items()}
        identity = _write_statistics(run, folder, specs, counts, keys)
        run.work.advance(STAGE, 1)
        user = None
        if learned.user_function:
            archives.unpack(run.work, learned.user_function, user_folder)
            user = UserModel(user_folder)
            # What the function has learned is in its archive alone, which is named by its content.
            identity += os.path.basename(learned.user_function.name).encode()
        described = features.describe_features(run.job, specs, _features_of(user) if user else {})
        model = saving.save_transform(os.path.join(folder, TRANSFORM), specs, keys, user)
        run.work.advance(STAGE, 1)
        saving.save_serving(os.path.join(folder, SERVING), os.path.join(folder, TRANSFORM), specs)
        archive = archives.pack(run.work, folder)
        graph.keep(archive, graph.Graph(folder, model, specs))
    run.work.advance(STAGE, 1)
    yield Fitted(archive, hashlib.sha256(identity).hexdigest(), described, tuple(warnings))


def _unfitted(run: Run) -> Fitted:
    """No models, which could only mislead, and no hash, so that nothing is built on them."""
    with run.work.local_folder() as folder:
        _write_statistics(run, folder, run.specs, {}, None)
        archive = archives.pack(run.work, folder)
    warning = "There were no rows to fit the transform on, so the dataset has none."
    return Fitted(archive, "", features.foresee_features(run.job, run.specs), (warning,))


def take_over(run: Run, _: object) -> Iterator[Fitted]:
    earlier_folder = run.job.transform.reuse or ""
    earlier = describe(earlier_folder)
    if earlier.transform_sha256 != run.reused_sha256:
        raise RunError(f"{earlier_folder} was rewritten while this run was starting.")
    with run.work.local_folder() as folder:
        for theirs, ours in ((earlier.transform, TRANSFORM), (earlier.serving, SERVING)):
            storage.copy_folder(storage.join(earlier_folder, theirs), os.path.join(folder, ours))
        content = storage.read(storage.join(earlier_folder, earlier.statistics))
        storage.write(os.path.join(folder, statistics.FILE_NAME), content)
        archive = archives.pack(run.work, folder)
    described = features.reused_features(run.job, earlier)
    yield Fitted(archive, earlier.transform_sha256, described, tuple(features.idle_keys(run.job)))


def _write_statistics(
    run: Run,
    folder: str,
    specs: Sequence[FeatureSpec],
    counts: Mapping[str, list[int]],
    series_keys: pa.Array | None,
) -> bytes:
    """Returns what it wrote."""
    found = {
        spec.name: Statistics.of(spec, reuse.definition_of(run.job, spec), counts.get(spec.name))
        for spec in specs
    }
    content = statistics.to_json(found)
    storage.write(os.path.join(folder, statistics.FILE_NAME), content)
    if series_keys is None:
        return content
    by_key = statistics.series_to_bytes(series_keys, list(specs))
    storage.write(os.path.join(folder, TRANSFORM, statistics.SERIES_FILE_NAME), by_key)
    return content + by_key


def _features_of(user: UserModel) -> dict[str, Feature]:
    return {name: Feature(*form, Stored(*form)) for name, form in user.outputs.items()}
