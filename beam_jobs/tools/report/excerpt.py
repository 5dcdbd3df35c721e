"""Reads an even spread of a split's records, within a budget that does not grow with it."""

import math
from dataclasses import dataclass

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.read.decoding import Decoder
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.dataset.records.reader import Dataset

_MOST_BYTES = 48 * limits.MIB
_MOST_ROWS = 100_000
_MOST_RANGES = 100


@dataclass(frozen=True)
class Excerpt:
    records: np.ndarray  # the numbers of those that were read
    cells: dict[str, np.ndarray]  # the stored values, `[records, ...]`
    rows: np.ndarray  # into the flattened cells: those of distinct, real rows

    def values(self, name: str, shape: tuple[int, ...], most: int) -> np.ndarray:
        """The values of up to `most` rows, evenly spread, as `[rows, *shape]`."""
        picks = np.linspace(0, len(self.rows) - 1, min(most, len(self.rows))).round().astype(int)
        return self.cells[name].reshape(-1, *shape)[self.rows[picks]]

    def raw(self, decoder: Decoder, most: int) -> np.ndarray:
        """A feature's `values`, in the input's units."""
        ids = self.values("series_id", (), most) if "series_id" in self.cells else None
        stored = self.values(decoder.name, decoder.feature.stored.shape, most)
        loaded = expand(stored, decoder.feature) if decoder.feature.is_stored_as_pixels else stored
        return decoder.unscaled(loaded, ids)


def read_excerpts(dataset: Dataset) -> dict[str, Excerpt]:
    """An excerpt of each split that has records. They share the budget, and none goes without."""
    manifest = dataset.manifest
    splits = {
        name: manifest.layout.stored(dataset, name)
        for name, s in manifest.splits.items()
        if s.records
    }
    total = sum(map(len, splits.values()))
    row_values = sum(feature.stored.size for feature in manifest.cell_features.values())
    on_disk = sum(split.bytes for split in manifest.splits.values()) // max(total, 1)
    excerpts = {}
    for name, rows in splits.items():
        size = max(2 * rows.rows_each * row_values, on_disk)
        affordable = int(np.clip(_MOST_BYTES // size, 1, _MOST_ROWS))
        numbers = _spread(math.ceil(affordable * len(rows) / total), len(rows))
        cells = rows.stored(numbers)
        excerpts[name] = Excerpt(numbers, cells, _distinct_rows(cells["example_id"]))
    return excerpts


def _spread(count: int, total: int) -> np.ndarray:
    """About `count` of `total` numbers, in ranges, which are cheap to read."""
    ranges = min(count, _MOST_RANGES) if count < total else 1
    length = min(count, total) // ranges
    starts = np.linspace(0, total - length, ranges).astype(int)
    return np.add.outer(starts, np.arange(length)).ravel()


def _distinct_rows(ids: np.ndarray) -> np.ndarray:
    ids, firsts = np.unique(ids, return_index=True)
    rows = firsts[ids >= 0]
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False))]
