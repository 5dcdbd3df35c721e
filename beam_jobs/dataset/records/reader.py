"""Any records of a split, each checked against its checksum, from any store."""

import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

import google_crc32c
import numpy as np

from beam_jobs import limits, storage, tfrecord
from beam_jobs.dataset import damage
from beam_jobs.dataset.index import read_seek_ranges
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.dataset.records.cache import Cache, open_file
from beam_jobs.dataset.records.memory import WATCHED_PER_BATCH, Fetched, Mapped
from beam_jobs.dataset.records.parsing import Held, gather
from beam_jobs.dataset.records.seeking import MARKS, MOST_RANGES, SeekRanges
from beam_jobs.errors import DataError
from beam_jobs.tfrecord import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, words
from beam_jobs.transforms.arrays.ranges import offsets

_READ_AHEAD_BYTES = 4 * limits.MIB
_FEW, _SMALL_BYTES = 4, 4096
_ONES = 0xFFFFFFFF
_LENGTH_BYTES = 8
_CHECKED_BITS = np.append(1 << np.arange(MARKS), 0).astype(np.uint16)


Parsed = TypeVar("Parsed")

_readers = weakref.WeakValueDictionary[int, "Records"]()


class Records:
    """The records of one or more splits, counted through. Safe in threads and after a fork."""

    def __init__(self, splits: Sequence[tuple["Dataset", str]]) -> None:
        self._shards: list[Shard] = []
        self._zipped, self._cache = set[str](), splits[0][0].cache
        for dataset, name in splits:
            for shard in dataset.manifest.split(name).shards:
                path, index = dataset.path(shard.path), dataset.path(shard.index)
                self._shards.append(dataclasses.replace(shard, path=path, index=index))
                if dataset.manifest.compression == "gzip":
                    self._zipped.add(path)
        self._is_in_order = splits[0][0].manifest.layout.has_lanes
        is_local = all(storage.is_local(dataset.folder) for dataset, _ in splits)
        self._cache = None if is_local else self._cache
        self.is_mapped = is_local and not self._zipped
        self._may_map = not self._zipped and (is_local or self._cache is not None)
        self.shard_lengths = np.array([shard.records for shard in self._shards], np.int64)
        self._bounds = offsets(self.shard_lengths)
        self._lock = threading.Lock()
        self._start_afresh()
        _readers[id(self)] = self

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def read(self, numbers: np.ndarray, parse: Callable[[np.ndarray, Held], Parsed]) -> Parsed:
        """What `parse` makes of these numbers and their records. Its ValueError names a shard."""
        with self._lock:
            held = self._hold(numbers)
        try:
            return parse(numbers, held)
        except ValueError as error:
            if len(numbers) > 1:  # to find the record at fault
                for half in np.array_split(numbers, 2):
                    self.read(half, parse)
            path = self._path(self._shards_of(numbers)[0])
            raise DataError(
                f"The shard {path} is not as the manifest describes it: {error}."
            ) from None

    def watcher(self) -> Callable[[np.ndarray], bool]:
        """Tells whether records that are held now can still be read where they were found."""
        memory = self._memory

        def is_current(numbers: np.ndarray) -> bool:
            with self._lock:
                if self._memory.is_spent(self._shards_of(numbers[:WATCHED_PER_BATCH])):
                    self._forget()
                return self._memory is memory

        return is_current

    def _hold(self, numbers: np.ndarray) -> Held:
        shards = self._shards_of(numbers)
        if self._ranges.count > MOST_RANGES:
            self._start_afresh()
        if self._memory.is_spent(shards):
            self._forget()
        try:
            return self._find_and_check(numbers, shards)
        except DataError:
            if not self._cache:
                raise
        # The copies may be all that is damaged.
        for shard in (self._shards[number] for number in _distinct(shards)):
            self._cache.discard(shard.sha256)
            self._cache.discard(shard.index_sha256)
        self._forget()
        return self._find_and_check(numbers, shards)

    def _find_and_check(self, numbers: np.ndarray, shards: np.ndarray) -> Held:
        ranges = self._ranges
        if not (is_listed := ranges.is_listed[shards]).all():
            for number in _distinct(shards[~is_listed]):
                shard = self._shards[number]
                with open_file(shard.index, shard.index_sha256, self._cache) as file:
                    ranges.list_shard(number, *read_seek_ranges(file, shard.index, shard))
        rows, places = ranges.find(numbers, shards)
        if (is_absent := ranges.rows["address"][rows] < 0).any():
            self._bring(_distinct(rows[is_absent]))
            for wrong in np.flatnonzero(ranges.rows["address"][rows] < 0)[:1]:
                raise self._damage(numbers[wrong], shards[wrong])
        data = self._memory.data
        frames = ranges.frames(data, rows, places)
        lengths = words(data, "<u4")[frames].astype(np.int64)

        # Large records are read again and again for samples, but checked only once.
        bits, checked = _CHECKED_BITS.take(places, mode="clip"), ranges.rows["checked"]
        if len(fresh := (checked[rows] & bits == 0).nonzero()[0]):
            if (wrong := _find_damaged(data, frames[fresh], lengths[fresh])) is not None:
                raise self._damage(numbers[fresh[wrong]], shards[fresh[wrong]])
            checked[rows] |= bits
        starts = frames + HEADER_BYTES
        return Held(data, starts, starts + lengths)

    def _bring(self, rows: np.ndarray) -> None:
        ahead = self._ranges.ahead_of(rows, _READ_AHEAD_BYTES)
        rows = _distinct(np.concatenate([rows, ahead]))
        wanted = self._ranges.rows.take(rows)
        bounds = self._memory.add(wanted["shard"], wanted["offset"], wanted["size"])
        self._ranges.walk(self._memory.data, rows, *bounds)
        self._make_room()

    def _make_room(self) -> None:
        """Frees memory, which each of a year's datasets would otherwise hold once it is read."""
        alike = [each for each in _all_readers() if type(each._memory) is type(self._memory)]
        if sum(each._memory.share for each in alike) > 1:
            for other in alike:
                if other._memory.share and other._lock.acquire(blocking=False):  # so not our own
                    other._start_afresh()
                    other._lock.release()

    def _shards_of(self, numbers: np.ndarray) -> np.ndarray:
        return self._bounds[1:].searchsorted(numbers, "right")

    def _path(self, shard: int) -> str:
        return self._shards[shard].path

    def _damage(self, number: int, shard: int) -> DataError:
        return DataError(
            f"The shard {self._path(shard)} is damaged at or near its record "
            f"{number - self._bounds[shard]}: a checksum or a length is wrong."
        )

    def _start_afresh(self) -> None:
        self._ranges = SeekRanges(self._bounds, sum(shard.bytes for shard in self._shards))
        self._memory = self._new_memory()

    def _forget(self) -> None:
        self._ranges.forget_addresses()
        self._memory = self._new_memory()

    def _new_memory(self) -> Mapped | Fetched:
        cache = self._cache

        def open_shard(shard: Shard) -> IO[bytes]:
            return open_file(shard.path, shard.sha256, cache)

        if self._may_map:
            return Mapped(self._shards, open_shard, cache)
        return Fetched(self._shards, open_shard, self._zipped, self._is_in_order)


def _all_readers() -> list[Records]:
    found = (reference() for reference in _readers.valuerefs())
    return [reader for reader in found if reader is not None]


def _after_fork() -> None:
    """Resets every reader in a forked process.

    One of the parent's threads may have left a reader locked and half changed.
    """
    for reader in _all_readers():
        reader._lock = threading.Lock()
        reader._start_afresh()


os.register_at_fork(after_in_child=_after_fork)


def _distinct(values: np.ndarray) -> np.ndarray:
    """The distinct values, in ascending order.

    The first call of `np.unique` imports for longer than a first batch takes.
    """
    return np.array(sorted(set(values.tolist())))


class Dataset:
    """One written dataset, open for reading."""

    def __init__(self, folder: str, manifest: Manifest, cache: Cache | None = None) -> None:
        self.folder, self.manifest, self.cache = folder, manifest, cache
        self._records: dict[str, Records] = {}

    def records(self, split: str) -> Records:
        if split not in self._records:
            self._records[split] = Records([(self, split)])
        return self._records[split]

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def file(self, name: str) -> bytes:
        """One of the manifest's `files`."""
        return damage.read_checked(self.path(name), self.manifest.files.get(name))


def _find_damaged(data: np.ndarray, frames: np.ndarray, lengths: np.ndarray) -> int | None:
    """The place of a frame whose length or data fails its checksum, if there is one."""
    are_small = len(frames) > _FEW and lengths.max() + FRAME_BYTES <= _SMALL_BYTES
    if are_small and _are_all_intact(data, frames, lengths):
        return None
    for frame in dict.fromkeys(frames.tolist()):
        try:
            tfrecord.record_at(data, frame)
        except tfrecord.FrameError:
            return int(np.argmax(frames == frame))
    return None


def _are_all_intact(data: np.ndarray, frames: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether all these records are intact, by one combined CRC.

    A CRC is the remainder of a division. A message with its first 32 bits inverted, followed by its
    inverted CRC, leaves none; nor does any row of those, with zeros between them. A damaged one
    leaves a remainder that the intact ones after it cannot cancel.
    """
    sizes = lengths + FRAME_BYTES
    narrowest, widest = int(sizes.min()), int(sizes.max())
    block = gather(data, frames, widest)
    if narrowest < widest:
        block[:, narrowest:] *= np.arange(narrowest, widest) < sizes[:, None]
    flat, starts = words(block.reshape(-1), "<u4"), np.arange(0, block.size, widest)
    crcs = np.concatenate([starts + _LENGTH_BYTES, starts + sizes - FOOTER_BYTES])
    flat[crcs] = ~tfrecord.unmask(flat[crcs])
    for first in (0, HEADER_BYTES):
        flat[first::widest] ^= np.uint32(_ONES)
    # The library inverts what it starts from, and what it gives.
    return google_crc32c.extend(_ONES, block.reshape(-1)) == _ONES
