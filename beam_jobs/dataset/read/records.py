"""Any records of a split, each checked against its checksum, from any store."""

import os
import threading
from collections.abc import Collection
from typing import IO, NamedTuple

import numpy as np

from beam_jobs import limits, storage, tfrecord
from beam_jobs.dataset.index import read_stretches
from beam_jobs.dataset.manifest import Manifest, Shard
from beam_jobs.dataset.read.cache import Cache, open_file
from beam_jobs.dataset.read.memory import Fetched, Mapped, Memory
from beam_jobs.dataset.read.parsing import Parser, words
from beam_jobs.dataset.read.stretches import MARKS, Stretches
from beam_jobs.errors import DataError

_READ_AHEAD_BYTES = 4 * limits.MIB
_MOST_STRETCHES = 1 << 22
# Of compressed or remote shards. Windows are read in order, and gain nothing by being kept.
_KEPT_BYTES, _KEPT_BYTES_OF_WINDOWS = 256 * limits.MIB, 16 * limits.MIB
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
        # After a fork, the parent's reader may be locked and half changed by one of its threads.
        reader = self._readers.get(os.getpid()) or self._readers.setdefault(
            os.getpid(), _Reader(self._folder, self._manifest, self._shards, self._cache)
        )
        shards = self._bounds[1:].searchsorted(numbers, "right")
        with reader.lock:
            return reader.hold(numbers, shards)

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


class _Reader:
    """What one process knows of the shards."""

    def __init__(
        self, folder: str, manifest: Manifest, shards: tuple[Shard, ...], cache: Cache | None
    ) -> None:
        self._folder, self._manifest, self._shards, self._cache = folder, manifest, shards, cache
        self._starts = np.cumsum([0, *(shard.records for shard in shards)])
        self._stretches, self._memory = Stretches(self._starts), self._new_memory()
        self.lock = threading.Lock()

    def hold(self, numbers: np.ndarray, shards: np.ndarray) -> Held:
        if self._stretches.count > _MOST_STRETCHES:
            self._stretches = Stretches(self._starts)
        if self._memory.is_spent(shards):
            self._forget()
        try:
            return self._hold(numbers, shards)
        except DataError:
            if not self._cache:
                raise
        # The copies may be all that is damaged.
        for shard in (self._shards[number] for number in set(shards.tolist())):
            self._cache.discard(shard.sha256)
            self._cache.discard(shard.index_sha256)
        self._forget()
        return self._hold(numbers, shards)

    def _hold(self, numbers: np.ndarray, shards: np.ndarray) -> Held:
        stretches = self._stretches
        if not (is_listed := stretches.is_listed[shards]).all():
            for number in sorted(set(shards[~is_listed].tolist())):
                shard = self._shards[number]
                path = storage.join(self._folder, shard.index)
                with open_file(path, shard.index_sha256, self._cache) as file:
                    stretches.list_shard(number, *read_stretches(file, path, shard))
        rows, places = stretches.find(numbers, shards)
        if (is_absent := stretches.rows["address"][rows] < 0).any():
            self._bring(np.unique(rows[is_absent]))
            self._require(stretches.rows["address"][rows] >= 0, numbers, shards)
        data = self._memory.data
        frames = stretches.frames(data, rows, places)
        starts = frames + tfrecord.HEADER_BYTES
        held = Held(data, starts, starts + words(data, "<u4")[frames])

        # Large records are read again and again for samples, but checked only once.
        bits, checked = _CHECKED_BITS.take(places, mode="clip"), stretches.rows["checked"]
        if len(fresh := np.flatnonzero(checked[rows] & bits == 0)):
            fresh = fresh[np.unique(frames[fresh], return_index=True)[1]]
            is_intact = _are_intact(data, starts[fresh], held.stops[fresh])
            self._require(is_intact, numbers[fresh], shards[fresh])
            checked[rows] |= bits
        return held

    def _bring(self, rows: np.ndarray) -> None:
        rows = np.union1d(rows, self._stretches.ahead_of(rows, _READ_AHEAD_BYTES))
        wanted = self._stretches.rows.take(rows)
        bounds = self._memory.add(wanted["shard"], wanted["offset"], wanted["size"])
        self._stretches.walk(self._memory.data, rows, *bounds)

    def _require(self, is_sound: np.ndarray, numbers: np.ndarray, shards: np.ndarray) -> None:
        if not is_sound.all():
            number, shard = numbers[is_sound.argmin()], shards[is_sound.argmin()]
            raise DataError(
                f"The shard {storage.join(self._folder, self._shards[shard].path)} is damaged at "
                f"or near its record {number - self._starts[shard]}: a checksum or length is wrong."
            )

    def _forget(self) -> None:
        self._memory = self._new_memory()
        self._stretches.forget_addresses()

    def _new_memory(self) -> Memory:
        folder, cache, manifest = self._folder, self._cache, self._manifest

        def open_shard(shard: Shard) -> IO[bytes]:
            return open_file(storage.join(folder, shard.path), shard.sha256, cache)

        is_gzip = manifest.compression == "gzip"
        if not is_gzip and (cache or storage.is_local(folder)):
            return Mapped(self._shards, open_shard, is_cached=cache is not None)
        most_bytes = _KEPT_BYTES_OF_WINDOWS if manifest.windows else _KEPT_BYTES
        return Fetched(self._shards, open_shard, is_gzip, most_bytes)


def _are_intact(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Whether the length and the data of each record pass their checksums."""
    headers = words(data, f"V{tfrecord.HEADER_BYTES}")[starts - tfrecord.HEADER_BYTES]
    records = list(map(data.__getitem__, map(slice, starts.tolist(), stops.tolist())))
    return (tfrecord.headers(stops - starts).view(headers.dtype)[:, 0] == headers) & (
        tfrecord.masked_crcs(records) == words(data, "<u4")[stops]
    )
