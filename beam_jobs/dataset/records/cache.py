"""Local copies of a remote dataset's files, shared by processes and bounded in size."""

import contextlib
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.errors import DataError, JobError, RunError

GB = 10**9

# Nothing else in the folder is ours to count or delete.
_COPY = re.compile(r"[0-9a-f]{64}\.copy")
_PARTIAL = "download.partial"
_LOCK = "download.lock"
_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class Cache:
    """A folder of local copies of remote files, bounded in size.

    A copy is named after its checksum, so it is never stale, and datasets can share a folder.
    """

    folder: str
    most_bytes: int

    def open(self, path: str, sha256: str) -> IO[bytes]:
        """The copy of `path`. It stays readable even if another process then evicts it."""
        copy = self._copy(sha256)
        with contextlib.suppress(FileNotFoundError):
            return _use(copy)
        with storage.open_file(path) as original:
            try:
                with self._lock():
                    if not os.path.exists(copy):
                        self._download(original, path, sha256)
                    return _use(copy)
            except OSError as error:
                raise RunError(
                    f"The cache {self.folder} cannot take {path}: {error.strerror}. Free some "
                    "space there, lower `cache_gb`, or give another folder as `cache`."
                ) from None

    def discard(self, sha256: str) -> None:
        storage.delete([self._copy(sha256)])

    def _copy(self, sha256: str) -> str:
        if not _COPY.fullmatch(name := f"{sha256}.copy"):
            raise DataError(f"The manifest is damaged: {sha256!r:.80} is no checksum.")
        return os.path.join(self.folder, name)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Allows one download at a time, so that none is made twice and the bound always holds."""
        os.makedirs(self.folder, exist_ok=True)
        with open(os.path.join(self.folder, _LOCK), "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:  # closing would not do, if a fork has copied the descriptor
                fcntl.flock(file, fcntl.LOCK_UN)

    def _download(self, original: IO[bytes], path: str, sha256: str) -> None:
        size = original.seek(0, os.SEEK_END)
        if size > self.most_bytes:
            raise JobError(
                f"{path} has {size / GB:.3g} GB, which is more than the whole cache. "
                "Raise `cache_gb`, or leave out `cache`."
            )
        self._make_room(size)
        original.seek(0)
        partial, digest = os.path.join(self.folder, _PARTIAL), hashlib.sha256()
        try:
            with open(partial, "wb") as file:
                while chunk := original.read(_CHUNK_BYTES):
                    file.write(chunk)
                    digest.update(chunk)
            damage.check_sha256(path, digest.hexdigest(), sha256)
            os.replace(partial, self._copy(sha256))
        finally:
            storage.delete([partial])

    def _make_room(self, size: int) -> None:
        """Evicts the copies that were opened longest ago."""
        copies = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                if _COPY.fullmatch(entry.name):
                    copies.append((entry.stat().st_atime_ns, entry.stat().st_size, entry.path))
        for _, held, path in sorted(copies, reverse=True):
            size += held
            if size > self.most_bytes:
                storage.delete([path])


def _use(copy: str) -> IO[bytes]:
    with contextlib.suppress(PermissionError):  # it is another user's
        os.utime(copy, ns=(time.time_ns(), os.stat(copy).st_mtime_ns))
    return open(copy, "rb")


def open_file(path: str, sha256: str, cache: Cache | None) -> IO[bytes]:
    """A file of a dataset, or its copy if there is a cache."""
    with damage.reading(path):
        return (
            cache.open(path, sha256)
            if cache and not storage.is_local(path)
            else storage.open_file(path)
        )
