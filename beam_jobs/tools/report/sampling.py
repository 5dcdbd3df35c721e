"""Reads an even spread of a split's records, within a budget that does not grow with it."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read import shards
from beam_jobs.dataset.read.parsing import parse_record

_MOST_BYTES = 48 * limits.MIB
_MOST_TENSORS = 60_000  # each has a fixed cost to parse, however small
_MOST_ROWS = 100_000
_STRETCHES = 100


@dataclass(frozen=True)
class Sample:
    records: np.ndarray  # the numbers of those that were read
    cells: dict[str, np.ndarray]  # the stored values, `[records, ...]`
    rows: np.ndarray  # into the flattened cells: those of distinct, real rows

    def values(self, name: str, shape: tuple[int, ...], most: int) -> np.ndarray:
        """Of up to `most` rows, evenly spread, as `[rows, *shape]`."""
        picks = np.linspace(0, len(self.rows) - 1, min(most, len(self.rows))).round().astype(int)
        return self.cells[name].reshape(-1, *shape)[self.rows[picks]]


def sample_splits(folder: str, manifest: Manifest) -> dict[str, Sample]:
    """Of the splits that have records. They share the budget, and none goes without."""
    filled = {name: split for name, split in manifest.splits.items() if split.records}
    total = sum(split.records for split in filled.values())
    affordable = _affordable_records(manifest, total)
    return {
        name: _sample(folder, manifest, name, math.ceil(affordable * split.records / total))
        for name, split in filled.items()
    }


def _affordable_records(manifest: Manifest, total: int) -> int:
    features = manifest.cell_features.values()
    values = math.prod(manifest.cell_shape) * sum(feature.stored.size for feature in features)
    on_disk = sum(shard.bytes for split in manifest.splits.values() for shard in split.shards)
    record_bytes = max(2 * values, on_disk // max(total, 1))
    return max(min(_MOST_BYTES // record_bytes, _MOST_TENSORS // len(features)), 1)


def _sample(folder: str, manifest: Manifest, split: str, count: int) -> Sample:
    records = manifest.splits[split].records
    stretches = min(count, _STRETCHES) if count < records else 1
    length = min(count, records) // stretches
    starts = np.linspace(0, records - length, stretches).astype(int).tolist()
    parsed = [
        parse_record(record, manifest)
        for start in starts
        for record in _stretch(folder, manifest, split, start, length)
    ]
    cells = {name: np.stack([each[name] for each in parsed]) for name in manifest.cell_features}
    ids, firsts = np.unique(cells["example_id"], return_index=True)
    rows = firsts[ids >= 0]
    if len(rows) > _MOST_ROWS:
        rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False))]
    return Sample(np.add.outer(starts, np.arange(length)).ravel(), cells, rows)


def _stretch(
    folder: str, manifest: Manifest, split: str, start: int, count: int
) -> Iterator[bytes]:
    listed = manifest.splits[split].shards
    while count:
        number, first = shards.locate(listed, start)
        taken = min(count, listed[number].records - first)
        reader = shards.read_records(folder, listed[number], manifest.compression, first)
        with contextlib.closing(reader):
            yield from itertools.islice(reader, taken)
        start, count = start + taken, count - taken
