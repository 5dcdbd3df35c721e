"""Reads a whole dataset again, and checks it against its manifest and its layout."""

import json

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import damage, shards
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.damage import require
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.dataset.series import read_series
from beam_jobs.dataset.sources import read_sources, sha256_of
from beam_jobs.dataset.statistics import read_statistics
from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays import hashing
from beam_jobs.transforms.sequence.cursors import RecordGrid

_BATCH_BYTES = 8 << 20
_WORKING_BYTES_PER_CELL = 32


def verify(folder: str) -> Manifest:
    """Raises `DataError` at the first fault. It holds one bit per id, and one shard's index."""
    manifest = manifests.find(folder)
    if manifest is None:
        raise DataError(f"{folder} holds no dataset: it has no {manifests.FILE_NAME}.")
    _check_files(folder, manifest)
    _check_sums(folder, manifest)
    for name, split in manifest.splits.items():
        shards.check_shards(folder, name, split)
    check = _RecordCheck(Dataset(folder, manifest))
    without_id = sum(map(check.split, manifest.splits))
    check.tables()
    inserted, dropped = manifest.rows.inserted, manifest.rows.dropped
    require(
        max(inserted - dropped, 0) <= without_id <= inserted,
        f"{folder}: {without_id} written rows have no id, but {inserted} were inserted.",
    )
    return manifest


def _check_file(path: str, sha256: str) -> None:
    require(storage.stat(path), f"{path} is missing.")
    damage.check_sha256(path, sha256_of(path), sha256)


def _check_files(folder: str, manifest: Manifest) -> None:
    listed = (shard for split in manifest.splits.values() for shard in split.shards)
    indices = {shard.index: shard.index_sha256 for shard in listed}
    for name, sha256 in (manifest.files | indices).items():
        _check_file(storage.join(folder, name), sha256)
    read_statistics(storage.join(folder, manifest.statistics))


def _check_sums(folder: str, manifest: Manifest) -> None:
    rows, splits = manifest.rows, manifest.splits.values()
    with storage.open_file(storage.join(folder, manifest.rejected)) as file:
        rejected = sum(json.loads(line).get("steps", 1) for line in file)
    sums = {
        "rows read": (rows.read, sum(read_sources(folder, manifest).rows)),
        "ids": (manifest.ids.next - manifest.ids.start, rows.read),
        "rows rejected": (rows.rejected, rejected),
        "rows dropped": (rows.dropped, sum(split.dropped for split in splits)),
        "rows written": (rows.written, sum(split.written for split in splits)),
        "rows in all": (
            rows.read + rows.inserted,
            rows.written + rows.rejected + rows.filtered + rows.merged + rows.dropped,
        ),
    }
    for what, (claimed, found) in sums.items():
        require(
            claimed == found,
            f"{folder}: the manifest has {claimed} {what}, but they add up to {found}.",
        )


class _IdSet:
    def __init__(self, manifest: Manifest) -> None:
        self._start, self._count = manifest.ids.start, manifest.rows.read
        self._bits = np.zeros(self._count // 8 + 1, np.uint8)

    def add_new(self, ids: np.ndarray, where: str) -> None:
        numbers = np.sort(ids) - self._start
        if not len(numbers):
            return
        require(numbers[0] >= 0 and numbers[-1] < self._count, f"{where} has an id out of range.")
        bits = (1 << (numbers & 7)).astype(np.uint8)
        is_repeat = (self._bits[numbers >> 3] & bits > 0) | (np.diff(numbers, prepend=-1) == 0)
        for number in numbers[is_repeat][:1]:
            raise DataError(f"{where} repeats the id {number + self._start} at another position.")
        np.bitwise_or.at(self._bits, numbers >> 3, bits)


class _RecordCheck:
    def __init__(self, dataset: Dataset) -> None:
        manifest = dataset.manifest
        self._dataset, self._manifest = dataset, manifest
        self._stored = {name: manifest.layout.stored(dataset, name) for name in manifest.splits}
        self._seen = _IdSet(manifest)
        self._series = read_series(dataset.path(manifest.series)).num_rows if manifest.series else 0
        self._fingerprint = 0  # of the ids in cells that hold one position

    def split(self, name: str) -> int:
        """Checks a split, and gives the number of its written rows that have no id."""
        split, grid = self._manifest.splits[name], self._manifest.grid(name)
        require(
            grid.windows == split.records,
            f"{name} has {split.records} records; its layout has {grid.windows}.",
        )
        first = rows = 0
        for shard in split.shards:
            rows += self._shard(name, grid, shard, first)
            first += shard.records
        require(
            0 <= split.written - rows <= self._manifest.rows.inserted,
            f"{name} holds {rows} rows, not {split.written}.",
        )
        are_equal = self._fingerprint % 2**64 == 0
        require(are_equal, f"In {name}, lanes that overlap disagree on their ids.")
        return split.written - rows

    def tables(self) -> None:
        self._manifest.layout.verify_splits(self._manifest.splits, self._stored, self._series)

    def _shard(self, split: str, grid: RecordGrid, shard: Shard, first: int) -> int:
        """Checks a shard, and gives the number of its rows that have an id.

        The arrays are `[steps, lanes]`.
        """
        path, index = self._dataset.path(shard.path), read_index(self._dataset.path(shard.index))
        layout, stored, owned_steps = self._manifest.layout, self._stored[split], grid.owned_steps()
        size = layout.record_bytes(self._manifest.features, {}) + shard.bytes // shard.records
        step = max(1, _BATCH_BYTES // (size + _WORKING_BYTES_PER_CELL * layout.cells_per_record))
        rows = 0
        for start in range(first, first + shard.records, step):
            stop = min(start + step, first + shard.records)
            positions = grid.positions(start, stop).reshape(-1, grid.batch_size)
            steps = np.arange(start * grid.time_depth, stop * grid.time_depth)[:, None]
            is_owned = steps < owned_steps
            ids = stored.checked_ids(range(start, stop), positions, self._series, path)
            if grid.repeated:
                self._fingerprint += _fingerprint(grid, positions, is_owned, ids)
            is_listed = is_owned & (ids != -1)
            self._seen.add_new(ids[is_listed], path)
            cells = steps + (np.arange(grid.batch_size) * shard.records - first) * grid.time_depth
            agrees = (index.cells_of(ids[is_listed]) == cells[is_listed]).all()
            require(agrees, f"{path} does not hold its ids where they were written.")
            rows += int(is_listed.sum())
        _check_file(path, shard.sha256)
        return rows


def _fingerprint(
    grid: RecordGrid, positions: np.ndarray, is_owned: np.ndarray, ids: np.ndarray
) -> int:
    """A checksum that cancels over a split if all cells of each position hold the same id.

    A position's first cell counts against all its others.
    """
    is_inside = positions >= 0
    weights = np.where(is_owned, 1 - grid.times_held(positions), 1)[is_inside]
    marks = hashing.mix(hashing.mix(positions[is_inside]) ^ ids[is_inside].view(np.uint64))
    return int((marks * weights.view(np.uint64)).sum())
