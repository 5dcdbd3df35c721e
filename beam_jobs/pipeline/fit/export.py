"""Builds the transform and the serving model from what was learned, or reuses earlier ones."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping

import apache_beam as beam
import numpy as np
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.blocks import archives
from beam_jobs.blocks.tallies import Fitted, Learned
from beam_jobs.dataset import statistics
from beam_jobs.dataset.manifest import Feature, Stored, describe
from beam_jobs.dataset.statistics import Statistics
from beam_jobs.errors import RunError
from beam_jobs.job import features, reuse
from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import learning, saving
from beam_jobs.runtime import graph
from beam_jobs.runtime.graph import SERVING, TRANSFORM, SavedTransform
from beam_jobs.runtime.patches import tracing
from beam_jobs.runtime.steps import Stage
from transforms.features import extension, tokens, vocabulary
from transforms.features.specs import FeatureSpec

STAGE = "export"

Counted = list[tuple[bytes, int]]


class Export(Stage):
    def expand(self, learned: beam.PCollection) -> beam.PCollection:
        return self.each(learned, export)


class Reuse(Stage):
    def expand(self, start: beam.PCollection) -> beam.PCollection:
        return self.each(start, take_over)


def export(run: Run, learned: Learned) -> Iterator[Fitted]:
    run.expect(STAGE, 2)
    counted = _vocabularies(run, learned)
    specs = [_fit(spec, learned, counted) for spec in run.specs]
    warnings = features.check_widths(specs)
    with (
        tracing.LOCK,
        run.local_folder() as folder,
        run.local_folder() as user_folder,
        tf.device("CPU"),
    ):
        user = None
        if learned.user_function:
            archives.unpack(learned.user_function, user_folder)
            user = SavedTransform(user_folder)
        described = features.describe_features(run.job, specs, _features_of(user) if user else {})
        transform = saving.save_transform(os.path.join(folder, TRANSFORM), specs, user)
        run.advance(STAGE, 1)
        saving.save_serving(os.path.join(folder, SERVING), specs, transform)
        content = statistics.to_json({s.name: _statistics(run, s, counted) for s in specs})
        storage.write(os.path.join(folder, statistics.FILE_NAME), content)
        archive = archives.pack(run, folder)
        graph.keep(archive, graph.Graph(folder, transform))
    run.advance(STAGE, 1)
    # What a user's function has learned is in its archive alone, which is named by its content.
    identity = content + os.path.basename(learned.user_function or "").encode()
    yield Fitted(archive, hashlib.sha256(identity).hexdigest(), described, tuple(warnings))


def take_over(run: Run, _: object) -> Iterator[Fitted]:
    earlier_folder = run.job.transform.reuse or ""
    earlier = describe(earlier_folder)
    if earlier.transform_sha256 != run.reused_sha256:
        raise RunError(f"{earlier_folder} was rewritten while this run was starting.")
    with run.local_folder() as folder:
        for theirs, ours in ((earlier.transform, TRANSFORM), (earlier.serving, SERVING)):
            storage.copy_folder(storage.join(earlier_folder, theirs), os.path.join(folder, ours))
        content = storage.read(storage.join(earlier_folder, earlier.statistics))
        storage.write(os.path.join(folder, statistics.FILE_NAME), content)
        archive = archives.pack(run, folder)
    yield Fitted(archive, earlier.transform_sha256, features.reused_features(run.job, earlier))


def _vocabularies(run: Run, learned: Learned) -> dict[str, Counted]:
    if learned.ranking is None:
        return {}
    with archives.unpacked(run, learned.ranking) as folder:
        name = f"{vocabulary.ANALYZER_FILE}.tfrecord.gz"
        ranked = vocabulary.read_ranking(os.path.join(folder, "assets", name))
    result = {}
    for number, spec in enumerate(run.specs):
        if spec.learns_vocabulary:
            seen = ranked.get(tokens.prefix(number), [])
            counts = np.array([count for _, count in seen])
            learning.check_vocabulary(run.job, spec.name, counts)
            result[spec.name] = seen[: learning.vocabulary_size(run.job, spec.name, counts)]
    return result


def _fit(spec: FeatureSpec, learned: Learned, counted: Mapping[str, Counted]) -> FeatureSpec:
    if spec.name in counted:
        return dataclasses.replace(spec, vocabulary=tuple(token for token, _ in counted[spec.name]))
    return dataclasses.replace(spec, moments=learned.moments.get(spec.name))


def _features_of(user: SavedTransform) -> dict[str, Feature]:
    result = {}
    for name, tensor in extension.added_by(user.outputs).items():
        shape = tuple(tensor.shape[1:])
        result[name] = Feature(tensor.dtype.name, shape, Stored(tensor.dtype.name, shape))
    return result


def _statistics(run: Run, spec: FeatureSpec, counted: Mapping[str, Counted]) -> Statistics:
    definition = reuse.definition_of(run.job, spec)
    if spec.vocabulary is not None:
        counts = [count for _, count in counted[spec.name]] if spec.name in counted else None
        return Statistics(definition, list(map(statistics.token_text, spec.vocabulary)), counts)
    if (found := spec.moments) is None:
        return Statistics(definition)
    numbers = (found.mean, found.deviation, found.low, found.high)
    return Statistics(definition, None, None, *(each.tolist() for each in numbers))
