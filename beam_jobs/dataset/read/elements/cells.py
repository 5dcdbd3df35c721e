"""The elements of one split of one dataset: what `open` indexes, shuffles and batches."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.records.parsing import expand, record_parser
from beam_jobs.errors import JobError, suggest

Batch = dict[str, np.ndarray]
Take = Callable[[slice], Batch]

_PREPARED_BYTES, _MOST_PREPARED = 2 * limits.MIB, 4096  # more would leave the processor's cache


class Source(Protocol):
    """It holds no position, and is safe in threads."""

    shard_lengths: np.ndarray  # the elements of each shard
    most_prepared: int  # elements; beyond it, `prepare` gains nothing or holds too much

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Batch:
        """New arrays of these elements, stacked, as they are loaded. There may be none."""

    def prepare(self, indices: np.ndarray) -> Take:
        """`take` for slices of `indices`, having done for all at once what has a fixed cost."""


class RecordSource:
    """Rows or windows, of which each is one record."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        features: Sequence[str] | None,
        batch_major: bool = False,
        lanes: slice | None = None,
    ) -> None:
        manifest = dataset.manifest
        self._records, self._parser = dataset.records(split), record_parser(manifest)
        self._features, self._lanes = select_features(manifest, features), lanes
        self._names = {*self._features, *manifest.layout.counters}
        self._is_turned = batch_major and manifest.windows is not None
        self.shard_lengths = self._records.shard_lengths
        on_disk = sum(shard.bytes for shard in manifest.split(split).shards) // max(len(self), 1)
        size = max(on_disk, manifest.layout.record_bytes(manifest.features, {}))
        self.most_prepared = min(_PREPARED_BYTES // size, _MOST_PREPARED)

    def __len__(self) -> int:
        return len(self._records)

    def take(self, indices: np.ndarray) -> Batch:
        return self._loaded(self._records.read(indices, self._parser, self._names, self._lanes))

    def prepare(self, indices: np.ndarray) -> Take:
        stored = self._records.read(indices, self._parser, self._names, self._lanes)
        return lambda part: self._loaded(copy_part(stored, part))

    def _loaded(self, batch: Batch) -> Batch:
        for name, feature in self._features.items():
            stored = batch[name].swapaxes(1, 2).copy() if self._is_turned else batch[name]
            batch[name] = expand(stored, feature)  # last, so that only what is kept is expanded
        return batch


def copy_part(batch: Batch, part: slice) -> Batch:
    return {name: values[part].copy() for name, values in batch.items()}


def select_features(manifest: Manifest, names: Sequence[str] | None) -> dict[str, Feature]:
    """Those named, with the id and the flags."""
    everything = manifest.cell_features
    if names is None:
        return everything
    for name in names:
        if name not in (*everything, *manifest.layout.counters):
            raise JobError(f"There is no feature {name!r}. {suggest(name, manifest.features)}")
    return {n: f for n, f in everything.items() if n in names or n not in manifest.features}


def select_lanes(manifest: Manifest, rank: int, world: int) -> slice | None:
    """The lanes of one worker; None if it has whole records."""
    if manifest.windows is None or world == 1:
        return None
    width, rest = divmod(manifest.windows.batch_size, world)
    if rest:
        raise JobError(
            f"{world} workers cannot share the {manifest.windows.batch_size} lanes equally; "
            "batch_size must be a multiple of their number."
        )
    return slice(rank * width, (rank + 1) * width)
