"""A shard's index: where its records start, and which cell holds which id.

The file is little-endian: the counts of seek points and of runs (2 x int64); the seek points
(record, offset among the uncompressed bytes, offset in the file: 3 x int64 each); then the runs by
column: first id (int64), first cell (uint32), length (uint32). Runs are sorted by id. Cells are
numbered lane after lane, so input that is already in order needs one run per lane.
"""

import hashlib
import os
from dataclasses import dataclass
from typing import IO

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Shard
from beam_jobs.errors import DataError

MAX_CELLS = 2**32 - 1
_HASHED_UP_TO = 1 << 17


@dataclass(frozen=True)
class ShardIndex:
    seek_points: np.ndarray
    first_ids: np.ndarray
    first_cells: np.ndarray
    lengths: np.ndarray

    def to_bytes(self) -> bytes:
        counts = np.array([len(self.seek_points), len(self.first_ids)])
        wide = (part.astype("<i8") for part in (counts, self.seek_points, self.first_ids))
        narrow = (part.astype("<u4") for part in (self.first_cells, self.lengths))
        return b"".join(part.tobytes() for part in (*wide, *narrow))

    def seek_point(self, record: int) -> tuple[int, int]:
        """The record and the uncompressed offset of the last one at or before `record`."""
        number = np.searchsorted(self.seek_points[:, 0], record, side="right") - 1
        return int(self.seek_points[number, 0]), int(self.seek_points[number, 1])

    def cells_of(self, ids: np.ndarray) -> np.ndarray:
        """The cell of each id, or -1 if it is in another shard."""
        if not len(self.first_ids):
            return np.full(len(ids), -1)
        runs = np.searchsorted(self.first_ids, ids, side="right") - 1
        along = ids - self.first_ids[runs]
        is_here = (runs >= 0) & (along < self.lengths[runs])
        return np.where(is_here, self.first_cells[runs] + along, -1)


def read_index(path: str, sha256: str | None = None) -> ShardIndex:
    """Without `sha256`, a search touches a few pages only, and must check what it finds."""
    with damage.reading(path):
        if storage.is_local(path):
            data = np.asarray(np.memmap(path, np.uint8, "r"))
        else:
            data = np.frombuffer(storage.read(path), np.uint8)
    if sha256 and hashlib.sha256(data.data).hexdigest() != sha256:
        raise _damaged(path)
    bounds = _bounds(data[:16].tobytes(), len(data), path)
    _, seek_points, first_ids, first_cells, lengths = np.split(data, bounds[:-1])
    return ShardIndex(
        seek_points.view("<i8").reshape(-1, 3),
        first_ids.view("<i8"),
        first_cells.view("<u4"),
        lengths.view("<u4"),
    )


def read_stretches(file: IO[bytes], path: str, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """The records from each seek point to the next, and the bounds of those in the shard's file.

    Rows out of id order make an index too large to hash before a first batch. A wrong seek point
    still shows, as records that do not fill their bounds.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    content = file.read(min(size, _HASHED_UP_TO))
    if size <= _HASHED_UP_TO and hashlib.sha256(content).hexdigest() != shard.index_sha256:
        raise _damaged(path)
    start, stop, *_ = _bounds(content, size, path)
    content += file.read(max(stop - len(content), 0))
    points = np.frombuffer(content[start:stop], "<i8").reshape(-1, 3)
    edges = np.concatenate([points[:, ::2], [[shard.records, shard.bytes]]])
    steps = edges[1:] - edges[:-1]
    if edges[0, 0] or edges[0, 1] < 0 or steps.min() <= 0:
        raise _damaged(path)
    return steps[:, 0], edges[:, 1]


def _bounds(content: bytes, size: int, path: str) -> list[int]:
    """Where each part of the file stops."""
    points, runs = (int.from_bytes(content[n : n + 8], "little") for n in (0, 8))
    bounds = [16, *(16 + 24 * points + width * runs for width in (0, 8, 12, 16))]
    if bounds[-1] != size:
        raise _damaged(path)
    return bounds


def _damaged(path: str) -> DataError:
    return DataError(f"The index {path} is damaged.")
