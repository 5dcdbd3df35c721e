"""Rows and windows, of which each is one record."""

from collections.abc import Sequence

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.source import Batch, Take, copy_part
from beam_jobs.dataset.read.records.parsing import expand, parse

_PREPARED_BYTES, _MOST_PREPARED = 2 * limits.MIB, 4096  # more would leave the processor's cache


class RecordSource:
    def __init__(
        self,
        dataset: Dataset,
        split: str,
        features: Sequence[str] | None = None,
        batch_major: bool = False,
        lanes: slice | None = None,
    ) -> None:
        manifest, layout = dataset.manifest, dataset.manifest.layout
        self._records, self._lanes = dataset.records(split), lanes
        self._entries = {name: f.stored for name, f in layout.element(manifest.features).items()}
        self._names = list(layout.select(manifest.features, features))
        self._features = {n: f for n, f in manifest.cell_features.items() if n in self._names}
        self._is_turned = batch_major and layout.has_lanes
        self.shard_lengths, self.rows_each = self._records.shard_lengths, layout.cells_per_record
        on_disk = manifest.split(split).bytes // max(len(self), 1)
        size = max(on_disk, layout.record_bytes(manifest.features, {}))
        self.most_prepared = min(_PREPARED_BYTES // size, _MOST_PREPARED)

    def __len__(self) -> int:
        return len(self._records)

    def stored(self, numbers: np.ndarray) -> Batch:
        return self._records.read(
            numbers, lambda _, held: parse(held, self._entries, self._names, self._lanes)
        )

    def take(self, indices: np.ndarray) -> Batch:
        return self._loaded(self.stored(indices))

    def prepare(self, indices: np.ndarray) -> Take:
        stored = self.stored(indices)
        return lambda part: self._loaded(copy_part(stored, part))

    def _loaded(self, batch: Batch) -> Batch:
        for name, feature in self._features.items():
            stored = batch[name].swapaxes(1, 2).copy() if self._is_turned else batch[name]
            batch[name] = expand(stored, feature)  # last, so that only what is kept is expanded
        return batch
