"""The bytes of a split's shards in one flat array, so that a batch is gathered in one step.

It makes no difference then from how many shards the batch comes. An array is only added to: when
it is spent, the reader starts another, and the old one lives until its last batch is done.

Both kinds have that array as `data`, and as `share` how much they hold of what a process allows all
of their kind.
"""

import ctypes
import itertools
import mmap
import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.records.cache import Cache
from beam_jobs.dataset.shards import TAIL_BYTES
from beam_jobs.errors import DataError, RunError

OpenShard = Callable[[Shard], IO[bytes]]

WATCHED_PER_BATCH = 16  # shards; a look at one costs as much as reading a row

_SLACK = mmap.PAGESIZE  # parsers read whole words, and so a little past the last record
_MAP_FIXED = 0x10
_MOST_MAPPED = 16_384  # Linux allows a process 65,530 mappings
_MOST_FETCHED_BYTES = 256 * limits.MIB
_MOST_FETCHED_IN_ORDER_BYTES = 16 * limits.MIB  # what is not read again gains nothing by being kept
_REQUESTS_AT_ONCE = 16

_map = ctypes.CDLL(None, use_errno=True).mmap
_map.restype = ctypes.c_void_p
_map.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)


class Mapped:
    """Uncompressed files on disk, mapped side by side. No file stays open."""

    def __init__(self, shards: Sequence[Shard], open_shard: OpenShard, cache: Cache | None) -> None:
        self._shards, self._open, self._cache = shards, open_shard, cache
        pages = [-(-shard.bytes // mmap.PAGESIZE) for shard in shards]
        self._starts = np.cumsum([0, *pages]) * mmap.PAGESIZE
        reserved = mmap.mmap(-1, int(self._starts[-1]) + _SLACK, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.data = np.frombuffer(reserved, np.uint8)
        self._files: dict[int, tuple[str, tuple[int, ...] | None]] = {}
        self._has_grown, self.share = False, 0.0

    def add(
        self, shards: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Brings in these ranges of these shards' files. Gives their starts and stops in `data`."""
        for number in sorted(set(shards.tolist()) - self._files.keys()):
            self._map(number)
        starts = self._starts[shards] + offsets
        return starts, starts + sizes

    def is_spent(self, shards: np.ndarray) -> bool:
        """Whether the mapping must be given up, as a file has changed or too many are mapped.

        A mapped file that is cut would kill the process, and an evicted one keeps its space.
        """
        watched = itertools.islice(dict.fromkeys(shards.tolist()), WATCHED_PER_BATCH)
        may_have_evicted, self._has_grown = self._cache and self._has_grown, False
        files = self._files.values() if may_have_evicted else map(self._files.get, watched)
        has_changed = any(_stamp(path) != stamp for path, stamp in filter(None, files))
        return has_changed or len(self._files) > _MOST_MAPPED

    def _map(self, number: int) -> None:
        shard = self._shards[number]
        with self._open(shard) as file:
            # Ending with the tail, and there, it is neither cut nor another shard.
            if os.pread(file.fileno(), 16, shard.bytes - TAIL_BYTES).hex() != shard.tail:
                raise DataError(f"The shard {file.name} is damaged: it does not end as written.")
            # Python's mmap can neither choose its address nor do without a file descriptor.
            address = self.data.ctypes.data + int(self._starts[number])
            flags = mmap.MAP_SHARED | _MAP_FIXED
            if _map(address, shard.bytes, mmap.PROT_READ, flags, file.fileno(), 0) != address:
                raise RunError(f"{file.name} cannot be mapped: {os.strerror(ctypes.get_errno())}.")
            self._files[number] = (file.name, _stamp(file.fileno()))
        self._has_grown = True
        self.share += max(
            1 / _MOST_MAPPED, shard.bytes / self._cache.most_bytes if self._cache else 0
        )


def _stamp(file: str | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


class Fetched:
    """Pieces of compressed or remote files, in the order in which they were asked for."""

    def __init__(
        self, shards: Sequence[Shard], open_shard: OpenShard, zipped: set[str], is_in_order: bool
    ) -> None:
        self._shards, self._open, self._zipped = shards, open_shard, zipped
        self._most_bytes = _MOST_FETCHED_IN_ORDER_BYTES if is_in_order else _MOST_FETCHED_BYTES
        self._used, self.share = 0, 0.0
        self.data = np.zeros(_SLACK, np.uint8)

    def add(
        self, shards: np.ndarray, offsets: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        is_apart = (np.diff(shards) != 0) | (np.diff(offsets) != sizes[:-1])
        cuts = np.flatnonzero(is_apart) + 1
        runs = [np.split(each, cuts) for each in (shards, offsets, sizes)]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            pieces = [piece for run in pool.map(self._fetch, *runs) for piece in run]
        bounds = np.cumsum([self._used, *map(len, pieces)])
        if (needed := int(bounds[-1]) + _SLACK) > len(self.data):
            grown = np.zeros(needed + self._most_bytes, np.uint8)  # costs nothing until it is used
            grown[: self._used] = self.data[: self._used]
            self.data = grown
        for start, piece in zip(bounds.tolist(), pieces, strict=False):
            self.data.data[start : start + len(piece)] = piece
        self._used = int(bounds[-1])
        self.share = self._used / _MOST_FETCHED_BYTES
        return bounds[:-1], bounds[1:]

    def is_spent(self, shards: np.ndarray) -> bool:
        return self._used > self._most_bytes

    def _fetch(self, shards: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[bytes]:
        """Reads neighbouring ranges of one shard in one request."""
        with self._open(shard := self._shards[shards[0]]) as file:
            file.seek(offsets[0])
            content = file.read(sizes.sum())
        bounds = itertools.pairwise(itertools.accumulate(sizes.tolist(), initial=0))
        pieces = [content[start:stop] for start, stop in bounds]
        return list(map(_inflate, pieces)) if shard.path in self._zipped else pieces


def _inflate(piece: bytes) -> bytes:
    """Decompresses the bytes from one full flush to the next.

    Damage gives no bytes, and so too few records.
    """
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(piece, 2 * limits.OUTPUT_RECORD_BYTES)
    except zlib.error:
        return b""
