"""Reads a whole dataset again, and checks it against its manifest and its layout."""

import abc
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import damage, shards
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.layouts import SampleLayout
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements import open_stored
from beam_jobs.dataset.series import read_series
from beam_jobs.dataset.sources import read_sources, sha256_of
from beam_jobs.dataset.statistics import read_statistics
from beam_jobs.errors import DataError
from transforms.arrays import hashing

_BATCH_BYTES = 8 << 20
_WORKING_BYTES_PER_CELL = 32


def verify(folder: str) -> Manifest:
    """Raises `DataError` at the first fault. It holds one bit per id, and one shard's index."""
    manifest = manifests.find(folder)
    if manifest is None:
        raise DataError(f"{folder} holds no dataset: it has no {manifests.FILE_NAME}.")
    _check_files(folder, manifest)
    _check_sums(folder, manifest)
    dataset, seen = Dataset(folder, manifest), _IdSet(manifest)
    series = read_series(storage.join(folder, manifest.series)).num_rows if manifest.series else 0
    for name, split in manifest.splits.items():
        shards.check_shards(folder, name, split)
    stored = {name: open_stored(dataset, name) for name in manifest.splits}
    check = _SampleCheck if manifest.samples else _CellCheck
    without_id = sum(check(dataset, name, stored[name], seen, series).run() for name in stored)
    if isinstance(manifest.layout, SampleLayout):
        _check_passages(manifest, manifest.layout, stored, series)
    inserted, dropped = manifest.rows.inserted, manifest.rows.dropped
    _require(
        max(inserted - dropped, 0) <= without_id <= inserted,
        f"{folder}: {without_id} written rows have no id, but {inserted} were inserted.",
    )
    return manifest


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise DataError(problem)


def _check_file(path: str, sha256: str) -> None:
    _require(storage.stat(path), f"{path} is missing.")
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
            rows.written + rows.rejected + rows.filtered + rows.dropped,
        ),
    }
    for what, (claimed, found) in sums.items():
        _require(
            claimed == found,
            f"{folder}: the manifest has {claimed} {what}, but they add up to {found}.",
        )


def _check_series_ids(series_ids: np.ndarray, count: int, where: str) -> None:
    is_known = (series_ids >= 0) & (series_ids < count)
    _require(is_known.all(), f"{where} has a series_id that is not in the table of series.")


def _check_passages(
    manifest: Manifest, layout: SampleLayout, stored: dict[str, Any], series: int
) -> None:
    samplers = layout.samplers({name: rows.pieces for name, rows in stored.items()})
    for name, split in manifest.splits.items():
        rows, where, count = stored[name], f"The table {split.passages}", len(samplers[name])
        _check_series_ids(rows.series_ids, series, where)
        _require((np.diff(rows.pieces.segments) > 0).all(), f"{where} has series out of order.")
        _require(
            count == split.samples,
            f"{name} gives {count} samples, but the manifest has {split.samples}.",
        )


class _IdSet:
    def __init__(self, manifest: Manifest) -> None:
        self._start, self._count = manifest.ids.start, manifest.rows.read
        self._bits = np.zeros(self._count // 8 + 1, np.uint8)

    def add_new(self, ids: np.ndarray, where: str) -> None:
        numbers = np.sort(ids) - self._start
        if not len(numbers):
            return
        _require(numbers[0] >= 0 and numbers[-1] < self._count, f"{where} has an id out of range.")
        bits = (1 << (numbers & 7)).astype(np.uint8)
        is_repeat = (self._bits[numbers >> 3] & bits > 0) | (np.diff(numbers, prepend=-1) == 0)
        for number in numbers[is_repeat][:1]:
            raise DataError(f"{where} repeats the id {number + self._start} at another position.")
        np.bitwise_or.at(self._bits, numbers >> 3, bits)


@dataclass
class _SplitCheck(abc.ABC):
    dataset: Dataset
    name: str
    rows: Any  # what `open_stored` gives
    seen: _IdSet
    series: int

    def __post_init__(self) -> None:
        self.manifest, self.split = self.dataset.manifest, self.dataset.manifest.splits[self.name]
        self.grid = self.manifest.grid(self.name)
        self.fingerprint = 0  # of the ids in cells that repeat a position

    def run(self) -> int:
        """Gives the number of written rows that have no id."""
        _require(
            self.grid.windows == self.split.records,
            f"{self.name} has {self.split.records} records; its layout has {self.grid.windows}.",
        )
        first = rows = 0
        for shard in self.split.shards:
            rows += self._check_shard(shard, first)
            first += shard.records
        expected = self.split.written
        _require(
            0 <= expected - rows <= self.manifest.rows.inserted,
            f"{self.name} holds {rows} rows, not {expected}.",
        )
        are_equal = self.fingerprint % 2**64 == 0
        _require(are_equal, f"In {self.name}, lanes that overlap disagree on their ids.")
        return expected - rows

    def _check_shard(self, shard: Shard, first: int) -> int:
        grid, path = self.grid, self.dataset.path(shard.path)
        index = read_index(self.dataset.path(shard.index))
        layout, owned_steps, rows = self.manifest.layout, grid.owned_steps(), 0
        size = layout.record_bytes(self.manifest.features, {}) + shard.bytes // shard.records
        step = max(1, _BATCH_BYTES // (size + _WORKING_BYTES_PER_CELL * layout.cells_per_record))
        for start in range(first, first + shard.records, step):
            stop = min(start + step, first + shard.records)
            positions = grid.positions(start, stop).reshape(-1, grid.batch_size)
            steps = np.arange(start * grid.time_depth, stop * grid.time_depth)[:, None]
            is_owned = steps < owned_steps
            ids = self.check_records(np.arange(start, stop), positions, is_owned, path)
            is_listed = is_owned & (ids != -1)
            self.seen.add_new(ids[is_listed], path)
            cells = steps + (np.arange(grid.batch_size) * shard.records - first) * grid.time_depth
            agrees = (index.cells_of(ids[is_listed]) == cells[is_listed]).all()
            _require(agrees, f"{path} does not hold its ids where they were written.")
            rows += int(is_listed.sum())
        _check_file(path, shard.sha256)
        return rows

    @abc.abstractmethod
    def check_records(
        self, numbers: np.ndarray, positions: np.ndarray, is_owned: np.ndarray, path: str
    ) -> np.ndarray:
        """Gives the ids of their cells. These, and the two other arrays, are `[steps, lanes]`."""


class _CellCheck(_SplitCheck):
    def check_records(
        self, numbers: np.ndarray, positions: np.ndarray, is_owned: np.ndarray, path: str
    ) -> np.ndarray:
        manifest, layout = self.manifest, self.manifest.layout
        parsed = self.rows.stored(numbers)
        cells = {name: parsed[name].reshape(positions.shape) for name in layout.companions}
        ids = cells["example_id"]
        has_id, is_inside = ids != -1, positions >= 0
        may_lack_ids = manifest.rows.inserted or layout.settings.get("align_series")
        _require(
            (has_id <= is_inside if may_lack_ids else has_id == is_inside).all(),
            f"{path} has padding where the layout has none, or rows where it has padding.",
        )
        for name in layout.counters:
            _require(
                (parsed[name] == numbers).all(),
                f"{path} breaks its lanes: its windows do not count on from {numbers[0]}.",
            )
        is_sound = (cells.get("valid", 0) > 0) <= has_id
        if "reset" in cells:
            must_reset, reset = positions == 0, cells["reset"] > 0
            must_reset[: 0 if numbers[0] else 1] = True
            may_reset = is_inside if manifest.rows.inserted else has_id
            is_sound &= (reset <= may_reset) & (reset >= (must_reset & has_id))
        _require(is_sound.all(), f"{path} has a wrong reset or valid.")
        if "series_id" in cells:
            _check_series_ids(cells["series_id"][has_id], self.series, path)
        if self.grid.repeated:
            # A position's first cell counts against all its others: they cancel if the ids agree.
            weights = np.where(is_owned, 1 - self.grid.times_held(positions), 1)[is_inside]
            marks = hashing.mix(hashing.mix(positions[is_inside]) ^ ids[is_inside].view(np.uint64))
            self.fingerprint += int((marks * weights.view(np.uint64)).sum())
        return ids


class _SampleCheck(_SplitCheck):
    def check_records(
        self, numbers: np.ndarray, positions: np.ndarray, is_owned: np.ndarray, path: str
    ) -> np.ndarray:
        ids = np.full(positions.shape, -1)
        ids[is_owned] = self.rows.at(positions[is_owned]).ids()[:].ravel()
        return ids
