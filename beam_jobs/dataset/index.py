"""A shard's index: where its records start, and which cell holds which id.

docs/output-format.md describes the file. Cells are numbered lane after lane, so rows in input order
need one run of ids for each lane, and series that the input interleaves need one run each.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Shard
from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.ranges import offsets

MAX_CELLS = 2**32 - 1
_HASHED_UP_TO = 1 << 17
_SHORTEST_RUN = 4  # ids; a run takes as much room as two single ones
_MOST_STRIDES = 64  # a search tries each
_SINGLE_BITS = 32


@dataclass(frozen=True)
class Runs:
    """Runs of ids that are `stride` apart and lie in consecutive cells.

    Such runs interleave, so they are sorted by a key in which each is consecutive: an id's
    remainder by the stride, and then its quotient. A run with a negative stride is stored from its
    lowest id, and goes backwards through its cells.
    """

    stride: int
    span: int  # more than any quotient
    first_keys: np.ndarray
    first_cells: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, stride: int, lowest: np.ndarray, cells: np.ndarray, lengths: np.ndarray) -> "Runs":
        span = int((lowest // abs(stride) + lengths).max(initial=0))
        keys = _keys(lowest, stride, span)
        order = np.argsort(keys)
        return cls(stride, span, keys[order], cells[order], lengths[order])

    def to_bytes(self) -> bytes:
        narrow = np.concatenate([self.first_cells, self.lengths]).astype("<u4")
        return self.first_keys.astype("<i8").tobytes() + narrow.tobytes()

    def cells_of(self, ids: np.ndarray) -> np.ndarray:
        keys = _keys(ids, self.stride, self.span)
        runs = np.searchsorted(self.first_keys, keys, side="right") - 1
        along = keys - self.first_keys[runs]
        is_here = (runs >= 0) & (along < self.lengths[runs]) & (ids // abs(self.stride) < self.span)
        return np.where(is_here, self.first_cells[runs] + along * np.sign(self.stride), -1)


def _keys(ids: np.ndarray, stride: int, span: int) -> np.ndarray:
    """Keys for ids, such that ids which are `stride` apart get consecutive keys.

    >>> _keys(np.array([1, 4, 7, 2, 5]), stride=3, span=10).tolist()
    [10, 11, 12, 20, 21]
    """
    quotients, remainders = np.divmod(ids, abs(stride))
    return remainders * span + quotients


@dataclass(frozen=True)
class Singles:
    """Ids that are in no run, and have the same upper 32 bits."""

    upper: int
    lower: np.ndarray  # ascending
    cells: np.ndarray

    def cells_of(self, ids: np.ndarray) -> np.ndarray:
        lower = ids.astype(np.uint32)  # or NumPy would widen the whole index to compare
        places = np.searchsorted(self.lower, lower, side="right") - 1
        is_here = (ids >> _SINGLE_BITS == self.upper) & (self.lower[places] == lower)
        return np.where(is_here, self.cells[places].astype(np.int64), -1)


@dataclass(frozen=True)
class ShardIndex:
    seek_points: np.ndarray
    tables: Sequence[Runs | Singles]

    def seek_point(self, record: int) -> tuple[int, int]:
        """The record and the uncompressed offset of the last one at or before `record`."""
        number = np.searchsorted(self.seek_points[:, 0], record, side="right") - 1
        return int(self.seek_points[number, 0]), int(self.seek_points[number, 1])

    def cells_of(self, ids: np.ndarray) -> np.ndarray:
        """The cell of each id, or -1 if it is in another shard."""
        cells = np.full(len(ids), -1)
        for table in self.tables:
            np.maximum(cells, table.cells_of(ids), out=cells)
        return cells


class IndexBuilder:
    def __init__(self) -> None:
        self.seek_points: list[tuple[int, int, int]] = []
        self.count, self.min_id, self.max_id = 0, 0, -1  # of the ids
        self._runs = [np.zeros((4, 0), np.int64)]  # stride, lowest id, its cell, length
        # By their upper bits. An id's lower bits and its cell make one number, which sorts as both.
        self._singles: dict[int, list[np.ndarray]] = {}

    def add_ids(self, ids: np.ndarray, first_cells: np.ndarray) -> None:
        """Notes the `[lanes, cells]` ids that follow each lane's first cell; below 0 is none."""
        width, flat = ids.shape[1], ids.reshape(-1)
        is_id = flat >= 0
        if not (count := int(np.count_nonzero(is_id))):
            return
        lowest = int(flat.min(where=is_id, initial=2**63 - 1))
        self.min_id = min(self.min_id, lowest) if self.count else lowest
        self.count, self.max_id = self.count + count, max(self.max_id, int(flat.max()))

        def cells_at(places: np.ndarray) -> np.ndarray:
            return first_cells[places // width] + places % width

        starts, stops, strides = _find_runs(flat, is_id, width)
        lowest_at = np.where(strides > 0, starts, stops - 1)
        self._runs.append(np.stack([strides, flat[lowest_at], cells_at(lowest_at), stops - starts]))
        if (stops - starts).sum() < count:
            firsts = np.append(0, stops)
            between = _count_from(firsts, np.append(starts, len(flat)) - firsts)
            between = between[is_id[between]]
            self._add_singles(flat[between], cells_at(between))

    def _add_singles(self, ids: np.ndarray, cells: np.ndarray) -> None:
        uppers = ids >> _SINGLE_BITS
        pairs = ids.astype("<u8") << _SINGLE_BITS | cells.astype("<u8")
        for upper in np.unique(uppers).tolist():
            self._singles.setdefault(upper, []).append(pairs[uppers == upper])

    def to_bytes(self) -> bytes:
        """The index as the bytes of its file.

        This uses the builder up, since the singles of a full shard are worth freeing early.
        """
        runs = np.hstack(self._runs)
        strides, which = np.unique(runs[0], return_inverse=True)
        kept = np.sort(strides[np.argsort(-np.bincount(which, runs[3]))[:_MOST_STRIDES]])
        stride, lowest, cell, length = runs[:, ~np.isin(runs[0], [1, *kept])]
        along = _count_from(np.zeros_like(length), length)
        ids = lowest.repeat(length) + along * abs(stride).repeat(length)
        cells = cell.repeat(length) + along * np.sign(stride).repeat(length)
        self._add_singles(ids, cells)

        plain = Runs.of(1, *runs[1:, runs[0] == 1])
        counts = len(self.seek_points), len(plain.lengths)
        parts = [_int64s(counts), _int64s(self.seek_points), plain.to_bytes()]
        for each in kept[kept != 1].tolist():
            table = Runs.of(each, *runs[1:, runs[0] == each])
            parts += _int64s([each, table.span, len(table.lengths)]), table.to_bytes()
        for upper in sorted(self._singles):
            pairs = np.concatenate(self._singles.pop(upper))
            pairs.sort()
            cells, lower = pairs.view("<u4").reshape(-1, 2).T
            parts += _int64s([0, upper, len(pairs)]), lower.tobytes(), cells.tobytes()
        return b"".join(parts)


def _find_runs(ids: np.ndarray, is_id: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """The start, stop and stride of each run of evenly spaced ids within a lane of `width`.

    >>> ids = np.array([0, 1, 2, 3, 13, 23, 33, -1, 9, 8, 7, 6, 99])
    >>> [each.tolist() for each in _find_runs(ids, ids >= 0, len(ids))]
    [[0, 4, 8], [4, 7, 12], [1, 10, -1]]
    """
    strides = np.zeros(len(ids) + 1, np.int64)  # into each place; 0 where no run can go on
    np.subtract(ids[1:], ids[:-1], out=strides[1:-1], where=is_id[1:] & is_id[:-1])
    strides[::width] = 0
    changes = np.flatnonzero(strides[1:] != strides[:-1])
    is_run = (np.diff(changes) >= _SHORTEST_RUN - 1) & (strides[changes[1:]] != 0)
    starts, stops = changes[:-1][is_run], changes[1:][is_run] + 1
    starts[1:] = np.maximum(starts[1:], stops[:-1])  # the id at a turn is in the earlier run
    return starts, stops, strides[stops - 1]


def _count_from(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    bounds = offsets(lengths)
    return np.arange(bounds[-1]) + (firsts - bounds[:-1]).repeat(lengths)


def _int64s(values: Sequence) -> bytes:
    return np.array(values, "<i8").tobytes()


def read_index(path: str, sha256: str | None = None) -> ShardIndex:
    """Opens a shard's index, and checks it against `sha256` if that is given.

    Without `sha256`, a search touches a few pages only, and must check what it finds.
    """
    with damage.reading(path):
        if storage.is_local(path):
            data = np.asarray(np.memmap(path, np.uint8, "r"))
        else:
            data = np.frombuffer(storage.read(path), np.uint8)
    if sha256 and hashlib.sha256(data.data).hexdigest() != sha256:
        raise _damaged(path)
    place = 0

    def take(count: int, dtype: str) -> np.ndarray:
        nonlocal place
        start, place = place, place + count * np.dtype(dtype).itemsize
        if not start <= place <= len(data):
            raise _damaged(path)
        return data[start:place].view(dtype)

    def take_runs(stride: int, span: int, count: int) -> list[Runs]:
        runs = Runs(stride, span, take(count, "<i8"), take(count, "<u4"), take(count, "<u4"))
        return [runs] if count else []

    points, plain = take(2, "<i8").tolist()
    seek_points = take(3 * points, "<i8").reshape(-1, 3)
    tables: list[Runs | Singles] = [*take_runs(1, 2**63 - 1, plain)]
    while place < len(data):  # formats 1 and 2 end here
        stride, number, count = take(3, "<i8").tolist()
        if not count or stride == -(2**63):
            raise _damaged(path)
        if stride:
            tables += take_runs(stride, number, count)
        else:
            tables.append(Singles(number, take(count, "<u4"), take(count, "<u4")))
    return ShardIndex(seek_points, tables)


def read_seek_ranges(file: IO[bytes], path: str, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """The records from each seek point to the next, and the bounds of those in the shard's file.

    Rows out of id order make an index too large to hash before a first batch. A wrong seek point
    still shows, as records that do not fill their bounds.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    content = file.read(min(size, _HASHED_UP_TO))
    if size <= _HASHED_UP_TO and hashlib.sha256(content).hexdigest() != shard.index_sha256:
        raise _damaged(path)
    start, stop = 16, 16 + 24 * int.from_bytes(content[:8], "little")
    if not start < stop <= size:
        raise _damaged(path)
    content += file.read(max(stop - len(content), 0))
    points = np.frombuffer(content[start:stop], "<i8").reshape(-1, 3)
    edges = np.concatenate([points[:, ::2], [[shard.records, shard.bytes]]])
    steps = edges[1:] - edges[:-1]
    if edges[0, 0] or edges[0, 1] < 0 or steps.min() <= 0:
        raise _damaged(path)
    return steps[:, 0], edges[:, 1]


def _damaged(path: str) -> DataError:
    return DataError(f"The index {path} is damaged.")
