"""Reads a whole dataset again, and checks it against its manifest and the window formula."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from tfx_bsl.coders import example_coder

from beam_jobs import storage
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.index import ShardIndex, read_index
from beam_jobs.dataset.manifest import Manifest, Shard, Split
from beam_jobs.dataset.read import shards
from beam_jobs.dataset.sources import read_sources, sha256_of
from beam_jobs.dataset.statistics import read_statistics
from beam_jobs.errors import DataError
from transforms.arrays import hashing
from transforms.arrays.text import flat_bytes
from transforms.sequence import cursors
from transforms.sequence.cursors import Layout

_BATCH_BYTES = 8 << 20


def verify(folder: str) -> Manifest:
    """Raises `DataError` at the first fault. It holds one bit per id, and one shard's index."""
    manifest = manifests.find(folder)
    if manifest is None:
        raise DataError(f"{folder} holds no dataset: it has no {manifests.FILE_NAME}.")
    _check_files(folder, manifest)
    _check_sums(folder, manifest)
    seen = _IdSet(manifest)
    for name, split in manifest.splits.items():
        shards.check_shards(folder, name, split)
        _SplitCheck(folder, manifest, name, seen).run()
    return manifest


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise DataError(problem)


def _check_files(folder: str, manifest: Manifest) -> None:
    listed = (shard for split in manifest.splits.values() for shard in split.shards)
    indices = {shard.index: shard.index_sha256 for shard in listed}
    for name, sha256 in (manifest.files | indices).items():
        path = storage.join(folder, name)
        _require(storage.stat(path), f"{path} is missing.")
        _require(sha256_of(path) == sha256, f"{path} is damaged: its checksum is wrong.")
    read_statistics(storage.join(folder, manifest.statistics))


def _check_sums(folder: str, manifest: Manifest) -> None:
    rows, splits = manifest.rows, manifest.splits.values()
    with storage.open_file(storage.join(folder, manifest.rejected)) as file:
        rejected = sum(1 for _ in file)
    sums = {
        "rows read": (rows.read, sum(read_sources(folder, manifest).rows)),
        "ids": (manifest.ids.next - manifest.ids.start, rows.read),
        "rows rejected": (rows.rejected, rejected),
        "rows dropped": (rows.dropped, sum(split.dropped for split in splits)),
        "rows written": (rows.written, sum(split.rows - split.dropped for split in splits)),
        "rows in all": (rows.read, rows.written + rows.rejected + rows.dropped),
    }
    for what, (claimed, found) in sums.items():
        _require(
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
        _require(numbers[0] >= 0 and numbers[-1] < self._count, f"{where} has an id out of range.")
        bits = (1 << (numbers & 7)).astype(np.uint8)
        is_repeat = (self._bits[numbers >> 3] & bits > 0) | (np.diff(numbers, prepend=-1) == 0)
        for number in numbers[is_repeat][:1]:
            raise DataError(f"{where} repeats the id {number + self._start} at another position.")
        np.bitwise_or.at(self._bits, numbers >> 3, bits)


class _SplitCheck:
    def __init__(self, folder: str, manifest: Manifest, name: str, seen: _IdSet) -> None:
        self._folder, self._manifest, self._name, self._seen = folder, manifest, name, seen
        self._split = manifest.splits[name]
        self._layout = _layout_of(manifest, name, self._split)
        self._owned_steps = self._layout.owned_steps()
        self._rows = 0
        self._fingerprint = 0

    def run(self) -> None:
        first = 0
        for shard in self._split.shards:
            self._check_shard(shard, first)
            first += shard.records
        expected = self._split.rows - self._split.dropped
        _require(self._rows == expected, f"{self._name} holds {self._rows} rows, not {expected}.")
        _require(
            not self._fingerprint, f"In {self._name}, lanes that overlap disagree on their ids."
        )

    def _check_shard(self, shard: Shard, first: int) -> None:
        path = storage.join(self._folder, shard.path)
        index = read_index(storage.join(self._folder, shard.index))
        done = 0
        for batch in _batches(shards.read_records(self._folder, shard, self._manifest.compression)):
            columns = _decode(batch, self._manifest, path)
            self._check_records(columns, first + done, len(batch), path)
            self._check_index(columns["example_id"], index, shard, first, done, path)
            done += len(batch)
        _require(
            sha256_of(path) == shard.sha256, f"The shard {path} is damaged: its checksum is wrong."
        )

    def _check_records(
        self, columns: dict[str, np.ndarray], first: int, count: int, path: str
    ) -> None:
        layout, windows = self._layout, self._manifest.windows
        positions = layout.positions(first, first + count).reshape(-1, layout.batch_size)
        ids = columns["example_id"].reshape(positions.shape)
        is_real, is_inside = ids != -1, positions >= 0
        may_pad = windows and windows.align_series
        _require(
            (is_real == is_inside).all() or (may_pad and (is_real <= is_inside).all()),
            f"{path} has padding where the layout has none, or rows where it has padding.",
        )
        if windows:
            in_order = (columns["window"] == np.arange(first, first + count)).all()
            _require(
                in_order, f"{path} breaks its lanes: its windows do not count on from {first}."
            )
            reset, valid = (columns[name].reshape(ids.shape) > 0 for name in ("reset", "valid"))
            must_reset = positions == 0
            must_reset[: 0 if first else 1] = True
            is_sound = (reset | valid) <= is_real
            _require(
                (is_sound & (reset >= (must_reset & is_real))).all(),
                f"{path} has a wrong reset or valid.",
            )
        steps = np.arange(len(ids))[:, None] + first * layout.time_depth
        is_owned = steps < self._owned_steps
        self._seen.add_new(ids[is_owned & is_real], path)
        self._rows += int((is_owned & is_real).sum())
        if layout.repeated:
            # A position's first cell counts against all its others: they cancel if the ids agree.
            weights = np.where(is_owned, 1 - layout.times_held(positions), 1)[is_inside]
            marks = hashing.mix(hashing.mix(positions[is_inside]) ^ ids[is_inside].view(np.uint64))
            self._fingerprint = (
                self._fingerprint + int((marks * weights.view(np.uint64)).sum())
            ) % 2**64

    def _check_index(
        self,
        flat_ids: np.ndarray,
        index: ShardIndex,
        shard: Shard,
        first: int,
        done: int,
        path: str,
    ) -> None:
        layout = self._layout
        ids = flat_ids.reshape(-1, layout.batch_size)
        steps = np.arange(len(ids))[:, None] + done * layout.time_depth
        is_listed = (steps + first * layout.time_depth < self._owned_steps) & (ids >= 0)
        cells = steps + np.arange(layout.batch_size) * shard.records * layout.time_depth
        agrees = (index.cells_of(ids[is_listed]) == cells[is_listed]).all()
        _require(agrees, f"{path} does not hold its ids where they were written.")


def _layout_of(manifest: Manifest, name: str, split: Split) -> Layout:
    windows = manifest.windows
    layout = cursors.lay_out_rows(split.positions)
    if windows:
        given = manifest.job.get("windows", {})
        spacing, count = (
            value.get(name) if isinstance(value, dict) else value
            for value in (given.get("inter_cursor_space"), given.get("count"))
        )
        sizes = (split.positions, windows.batch_size, windows.time_depth)
        layout = cursors.lay_out(*sizes, spacing, windows.end, count, windows.align_series)
    _require(
        layout.windows == split.records,
        f"{name} has {split.records} records; its layout has {layout.windows}.",
    )
    return layout


def _batches(records: Iterator[bytes]) -> Iterator[list[bytes]]:
    for record in records:
        yield [record, *itertools.islice(records, _BATCH_BYTES // (len(record) + 64))]


def _decode(records: list[bytes], manifest: Manifest, path: str) -> dict[str, np.ndarray]:
    """The integer features. tfx-bsl's parser is used because it shares no code with our writer."""
    try:
        batch = example_coder.ExamplesToRecordBatchDecoder().DecodeBatch(records)
    except RuntimeError as error:
        raise DataError(f"{path} holds a record that is no tf.train.Example: {error}") from None
    cells = int(np.prod(manifest.cell_shape))
    sizes = {n: (f.stored.dtype, cells * f.stored.size) for n, f in manifest.cell_features.items()}
    sizes |= {"window": ("int64", 1)} if manifest.windows else {}
    _require(set(batch.schema.names) == set(sizes), f"{path} has other features than the manifest.")
    integers = {}
    for name, (dtype, size) in sizes.items():
        lists = batch.column(name)
        _require(pa.types.is_large_list(lists.type), f"{path} has no values of {name!r}.")
        lengths = np.diff(lists.offsets.to_numpy())
        if dtype in ("uint8", "float64") and (lengths == 1).all():
            lengths = np.diff(flat_bytes(lists.values)[1]) / np.dtype(dtype).itemsize
        _require((lengths == size).all(), f"{path} has a record without {size} values of {name!r}.")
        if dtype == "int64":
            integers[name] = lists.values.to_numpy()
    return integers
