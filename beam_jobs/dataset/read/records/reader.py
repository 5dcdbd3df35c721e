"""Any records of a split, each checked against its checksum, from any store."""

import os
import threading
import weakref
from collections.abc import Callable, Collection
from typing import IO, NamedTuple

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.dataset.index import read_stretches
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.dataset.read.records.cache import Cache, open_file
from beam_jobs.dataset.read.records.checksums import find_damaged
from beam_jobs.dataset.read.records.memory import WATCHED_PER_BATCH, Fetched, Mapped, Memory
from beam_jobs.dataset.read.records.parsing import Parser
from beam_jobs.dataset.read.records.stretches import MARKS, MOST_STRETCHES, Stretches
from beam_jobs.errors import DataError
from beam_jobs.tfrecord import HEADER_BYTES, words

_READ_AHEAD_BYTES = 4 * limits.MIB
_CHECKED_BITS = np.append(1 << np.arange(MARKS), 0).astype(np.uint16)


class Held(NamedTuple):
    """Record `n` is `data[starts[n]:stops[n]]`. Copy what is handed out: `data` is shared."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class Records:
    """It is safe in threads, and starts afresh in a forked process."""

    def __init__(
        self, folder: str, manifest: Manifest, split: str, cache: Cache | None = None
    ) -> None:
        self._folder, self._manifest = folder, manifest
        self._shards = manifest.split(split).shards
        self._cache = None if storage.is_local(folder) else cache
        self.shard_lengths = np.array([shard.records for shard in self._shards], np.int64)
        self._bounds = np.append(0, self.shard_lengths.cumsum())
        self._readers: dict[int, _Reader] = {}

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def shard_of(self, number: int) -> str:
        shard = self._shards[self._bounds[1:].searchsorted(number, "right")]
        return storage.join(self._folder, shard.path)

    def hold(self, numbers: np.ndarray) -> Held:
        """The data of these records, which count from 0 through the split."""
        reader, shards = self._reader(), self._bounds[1:].searchsorted(numbers, "right")
        with reader.lock:
            return reader.hold(numbers, shards)

    def watcher(self) -> Callable[[np.ndarray], bool]:
        """Tells whether records that are held now can still be read where they were found."""
        memory = self._reader().memory

        def is_current(numbers: np.ndarray) -> bool:
            shards = self._bounds[1:].searchsorted(numbers[:WATCHED_PER_BATCH], "right")
            reader = self._reader()
            with reader.lock:
                return reader.refresh(shards) is memory

        return is_current

    def read(
        self,
        numbers: np.ndarray,
        parser: Parser,
        names: Collection[str] | None = None,
        lanes: slice | None = None,
    ) -> dict[str, np.ndarray]:
        """The stored values of these records; see `Parser.parse`."""
        held = self.hold(numbers)
        try:
            return parser.parse(*held, names, lanes)
        except ValueError as error:
            if len(numbers) > 1:  # to name the right shard
                for half in np.array_split(numbers, 2):
                    self.read(half, parser, names, lanes)
            raise DataError(
                f"The shard {self.shard_of(numbers[0])} is not as the manifest describes it: "
                f"{error}."
            ) from None

    def _reader(self) -> "_Reader":
        """After a fork, the parent's may be locked and half changed by one of its threads."""
        return self._readers.get(os.getpid()) or self._readers.setdefault(
            os.getpid(), _Reader(self._folder, self._manifest, self._shards, self._cache)
        )


class _Reader:
    """What one process knows of the shards."""

    _all = weakref.WeakValueDictionary[int, "_Reader"]()

    def __init__(
        self, folder: str, manifest: Manifest, shards: tuple[Shard, ...], cache: Cache | None
    ) -> None:
        self._folder, self._manifest, self._shards, self._cache = folder, manifest, shards, cache
        self._starts = np.cumsum([0, *(shard.records for shard in shards)])
        self._stretches, self.memory = self._new_stretches(), self._new_memory()
        self.lock = threading.Lock()
        self._all[id(self)] = self

    def refresh(self, shards: np.ndarray) -> Memory:
        if self.memory.is_spent(shards):
            self._forget()
        return self.memory

    def hold(self, numbers: np.ndarray, shards: np.ndarray) -> Held:
        if self._stretches.count > MOST_STRETCHES:
            self._stretches = self._new_stretches()
        self.refresh(shards)
        try:
            return self._hold(numbers, shards)
        except DataError:
            if not self._cache:
                raise
        # The copies may be all that is damaged.
        for shard in (self._shards[number] for number in _distinct(shards)):
            self._cache.discard(shard.sha256)
            self._cache.discard(shard.index_sha256)
        self._forget()
        return self._hold(numbers, shards)

    def _hold(self, numbers: np.ndarray, shards: np.ndarray) -> Held:
        stretches = self._stretches
        if not (is_listed := stretches.is_listed[shards]).all():
            for number in _distinct(shards[~is_listed]):
                shard = self._shards[number]
                path = storage.join(self._folder, shard.index)
                with open_file(path, shard.index_sha256, self._cache) as file:
                    stretches.list_shard(number, *read_stretches(file, path, shard))
        rows, places = stretches.find(numbers, shards)
        if (is_absent := stretches.rows["address"][rows] < 0).any():
            self._bring(_distinct(rows[is_absent]))
            for wrong in np.flatnonzero(stretches.rows["address"][rows] < 0)[:1]:
                raise self._damage(numbers[wrong], shards[wrong])
        data = self.memory.data
        frames = stretches.frames(data, rows, places)
        lengths = words(data, "<u4")[frames].astype(np.int64)

        # Large records are read again and again for samples, but checked only once.
        bits, checked = _CHECKED_BITS.take(places, mode="clip"), stretches.rows["checked"]
        if len(fresh := (checked[rows] & bits == 0).nonzero()[0]):
            if (wrong := find_damaged(data, frames[fresh], lengths[fresh])) is not None:
                raise self._damage(numbers[fresh[wrong]], shards[fresh[wrong]])
            checked[rows] |= bits
        starts = frames + HEADER_BYTES
        return Held(data, starts, starts + lengths)

    def _bring(self, rows: np.ndarray) -> None:
        ahead = self._stretches.ahead_of(rows, _READ_AHEAD_BYTES)
        rows = _distinct(np.concatenate([rows, ahead]))
        wanted = self._stretches.rows.take(rows)
        bounds = self.memory.add(wanted["shard"], wanted["offset"], wanted["size"])
        self._stretches.walk(self.memory.data, rows, *bounds)
        self._make_room()

    def _make_room(self) -> None:
        """Of a year's datasets, those that have been read would else hold their memory for ever."""
        readers = filter(None, (reference() for reference in self._all.valuerefs()))
        alike = [each for each in readers if type(each.memory) is type(self.memory)]
        if sum(each.memory.share for each in alike) > 1:
            for other in alike:
                if other.memory.share and other.lock.acquire(blocking=False):  # so not our own
                    other._stretches, other.memory = other._new_stretches(), other._new_memory()
                    other.lock.release()

    def _damage(self, number: int, shard: int) -> DataError:
        return DataError(
            f"The shard {storage.join(self._folder, self._shards[shard].path)} is damaged at or "
            f"near its record {number - self._starts[shard]}: a checksum or a length is wrong."
        )

    def _forget(self) -> None:
        self.memory = self._new_memory()
        self._stretches.forget_addresses()

    def _new_stretches(self) -> Stretches:
        return Stretches(self._starts, sum(shard.bytes for shard in self._shards))

    def _new_memory(self) -> Memory:
        folder, cache, manifest = self._folder, self._cache, self._manifest

        def open_shard(shard: Shard) -> IO[bytes]:
            return open_file(storage.join(folder, shard.path), shard.sha256, cache)

        is_gzip = manifest.compression == "gzip"
        if not is_gzip and (cache or storage.is_local(folder)):
            return Mapped(self._shards, open_shard, cache)
        return Fetched(self._shards, open_shard, is_gzip, is_in_order=manifest.windows is not None)


def _distinct(values: np.ndarray) -> np.ndarray:
    """The first call of `np.unique` imports for longer than a first batch takes."""
    return np.array(sorted(set(values.tolist())))
