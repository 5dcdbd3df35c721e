"""Takes over the transform of an earlier dataset, whose vocabularies may grow."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence

import pyarrow as pa

from beam_jobs import storage
from beam_jobs.blocks import Block, learning
from beam_jobs.blocks.learning import ASSETS, Summary
from beam_jobs.dataset import statistics
from beam_jobs.dataset.encoder import SAVED_MODEL, SERVING, TRANSFORM
from beam_jobs.dataset.manifest import describe
from beam_jobs.errors import RunError
from beam_jobs.job import features, fitted
from beam_jobs.job.fitted import Fitted, Fitting
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.encodings import counting
from beam_jobs.transforms.encodings.fitting import find_new_tokens
from beam_jobs.transforms.encodings.specs import FeatureSpec


def reuse_transform(
    work: WorkFolder, summary: Summary, fitting: Fitting, ranges: Sequence[Block]
) -> Iterator[Fitted]:
    """Copies an earlier dataset's models, and appends any counted tokens to their vocabularies."""
    source = fitting.job.transform.reuse or ""
    earlier = describe(source)
    if earlier.transform_sha256 != fitting.reused_sha256:
        raise RunError(f"{source} was rewritten while this run was starting.")
    sha256, grown_from = earlier.transform_sha256, earlier.grown_from
    with work.local_folder() as folder:
        for theirs, ours in ((earlier.transform, TRANSFORM), (earlier.serving, SERVING)):
            storage.copy_folder(storage.join(source, theirs), os.path.join(folder, ours))
        path = os.path.join(folder, statistics.FILE_NAME)
        storage.write(path, storage.read(storage.join(source, earlier.statistics)))
        if fitting.grows and _grow(folder, fitting, learning.all_counts(work, summary, ranges)):
            grown_from += (sha256[:16],)
            sha256 = hashlib.sha256(sha256.encode() + storage.read(path)).hexdigest()
        archive = fitted.pack(work, folder)
    described, warnings = (
        features.reused_features(fitting.job, earlier),
        features.idle_keys(fitting.job),
    )
    yield Fitted(archive, sha256, described, tuple(warnings), grown_from)


def _grow(folder: str, fitting: Fitting, counts: pa.Table) -> bool:
    """Appends new tokens to the vocabularies, and says whether there were any.

    The graphs stay as they are, since `capacity` fixes all shapes.
    """
    path = os.path.join(folder, statistics.FILE_NAME)
    found = statistics.read_statistics(path)
    names, grown = list(found), dict[int, FeatureSpec]()
    for number, counted in counting.by_feature(counts):
        own = found[name := fitting.specs[number].name]
        spec = own.restore(fitting.counted[number])
        if new := find_new_tokens(spec, counted):
            found[name] = dataclasses.replace(
                own,
                vocabulary=[*(own.vocabulary or ()), *statistics.as_text(new)],
                counts=None if own.counts is None else [*own.counts, *new.values()],
            )
            grown[names.index(name)] = found[name].restore(spec)  # its number in the first fit
    for number, spec in grown.items():
        for name, content in learning.own_files(number, spec).items():
            for model in (os.path.join(TRANSFORM, SAVED_MODEL), SERVING):
                if storage.stat(asset := os.path.join(folder, model, ASSETS, name)):
                    storage.write(asset, content)
    storage.write(path, statistics.to_json(found))
    return bool(grown)
