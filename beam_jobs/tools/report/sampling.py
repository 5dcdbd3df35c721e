"""Reads an even spread of a split's records, within a budget that does not grow with it."""

import math
from dataclasses import dataclass

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.decoding import Decoder, SeriesKeys
from beam_jobs.dataset.read.elements import sample_rows
from beam_jobs.dataset.read.elements.chain import Series
from beam_jobs.dataset.read.records.parsing import record_parser

_MOST_BYTES = 48 * limits.MIB
_MOST_ROWS = 100_000
_STRETCHES = 100


@dataclass(frozen=True)
class Sample:
    records: np.ndarray  # the numbers of those that were read
    cells: dict[str, np.ndarray]  # the stored values, `[records, ...]`
    rows: np.ndarray  # into the flattened cells: those of distinct, real rows
    series_keys: SeriesKeys

    def values(self, name: str, shape: tuple[int, ...], most: int) -> np.ndarray:
        """Of up to `most` rows, evenly spread, as `[rows, *shape]`."""
        picks = np.linspace(0, len(self.rows) - 1, min(most, len(self.rows))).round().astype(int)
        return self.cells[name].reshape(-1, *shape)[self.rows[picks]]

    def raw(self, decoder: Decoder, most: int) -> np.ndarray:
        """`values`, in the input's units."""
        ids = self.values("series_id", (), most) if "series_id" in self.cells else None
        stored = self.values(decoder.name, decoder.feature.stored.shape, most)
        return decoder.unscaled(stored, ids, self.series_keys)


def sample_splits(dataset: Dataset) -> dict[str, Sample]:
    """Of the splits that have records. They share the budget, and none goes without."""
    manifest = dataset.manifest
    # A record of samples is only a store of rows, so there each row counts as one.
    counts = {n: s.rows if manifest.samples else s.records for n, s in manifest.splits.items()}
    total = sum(counts.values())
    affordable = _affordable_records(manifest, total)
    return {
        name: _sample(dataset, name, _spread(math.ceil(affordable * count / total), count))
        for name, count in counts.items()
        if count
    }


def _affordable_records(manifest: Manifest, total: int) -> int:
    features = manifest.cell_features.values()
    cells = 1 if manifest.samples else manifest.layout.cells_per_record
    values = cells * sum(feature.stored.size for feature in features)
    on_disk = sum(shard.bytes for split in manifest.splits.values() for shard in split.shards)
    return int(np.clip(_MOST_BYTES // max(2 * values, on_disk // max(total, 1)), 1, _MOST_ROWS))


def _spread(count: int, total: int) -> np.ndarray:
    """About `count` of `total` numbers, in stretches, which are cheap to read."""
    stretches = min(count, _STRETCHES) if count < total else 1
    length = min(count, total) // stretches
    starts = np.linspace(0, total - length, stretches).astype(int)
    return np.add.outer(starts, np.arange(length)).ravel()


def _sample(dataset: Dataset, split: str, numbers: np.ndarray) -> Sample:
    manifest = dataset.manifest
    if manifest.samples:
        runs = sample_rows.of_split(dataset, split).at(numbers)
        cells = {name: values[:] for name, values in runs.read(manifest.features).items()}
        cells["series_id"] = runs.split.series_ids[runs.passage]
    else:
        cells = dataset.records(split).read(
            numbers, record_parser(manifest), manifest.cell_features
        )
    ids, firsts = np.unique(cells["example_id"], return_index=True)
    rows = firsts[ids >= 0]
    if len(rows) > _MOST_ROWS:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False))]
    return Sample(numbers, cells, rows, Series([dataset]).keys)
