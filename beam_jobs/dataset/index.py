"""A shard's index: where its records start, and which cell holds which id.

The file is little-endian: the counts of seek points and of runs (2 x int64); the seek points
(record, offset among the uncompressed bytes, offset in the file: 3 x int64 each); then the runs by
column: first id (int64), first cell (uint32), length (uint32). Runs are sorted by id. Cells are
numbered lane after lane, so input that is already in order needs one run per lane.
"""

from dataclasses import dataclass

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.errors import DataError

MAX_CELLS = 2**32 - 1


@dataclass(frozen=True)
class SeekPoint:
    record: int
    offset: int
    file_offset: int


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

    def seek_point(self, record: int) -> SeekPoint:
        """The last one at or before `record`."""
        number = np.searchsorted(self.seek_points[:, 0], record, side="right") - 1
        return SeekPoint(*self.seek_points[number].tolist())

    def cells_of(self, ids: np.ndarray) -> np.ndarray:
        """The cell of each id, or -1 if it is in another shard."""
        if not len(self.first_ids):
            return np.full(len(ids), -1)
        runs = np.searchsorted(self.first_ids, ids, side="right") - 1
        along = ids - self.first_ids[runs]
        is_here = (runs >= 0) & (along < self.lengths[runs])
        return np.where(is_here, self.first_cells[runs] + along, -1)


def place_in_shard(manifest: Manifest, shard: Shard, cell: int) -> tuple[int, tuple[int, ...]]:
    """The shard's record that holds a cell of its index, and with windows the `(t, b)` in there."""
    depth = manifest.windows.time_depth if manifest.windows else 1
    lane, step = divmod(cell, shard.records * depth)
    return step // depth, (step % depth, lane) if manifest.windows else ()


def read_index(path: str) -> ShardIndex:
    try:
        if storage.is_local(path):  # mapped, so that a search touches a few pages only
            data = np.asarray(np.memmap(path, np.uint8, "r"))
        else:
            data = np.frombuffer(storage.read(path), np.uint8)
        points, runs = data[:16].view("<i8").tolist()
        bounds = np.cumsum([16, 24 * points, 8 * runs, 4 * runs, 4 * runs])
        if bounds[-1] != len(data):
            raise ValueError(f"{len(data)} bytes instead of {bounds[-1]}")
    except (FileNotFoundError, ValueError) as error:
        raise DataError(f"The index {path} is missing or damaged ({error}).") from None
    _, seek_points, first_ids, first_cells, lengths = np.split(data, bounds[:-1])
    return ShardIndex(
        seek_points.view("<i8").reshape(-1, 3),
        first_ids.view("<i8"),
        first_cells.view("<u4"),
        lengths.view("<u4"),
    )
