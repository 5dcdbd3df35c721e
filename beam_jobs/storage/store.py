"""What a store offers, and the parts that remote stores share."""

import contextlib
import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    stamp: str  # changes whenever the file is written: its times, or an ETag


class Store(ABC):
    """See the functions of the same names in `beam_jobs.storage`."""

    @abstractmethod
    def stat(self, path: str) -> FileInfo | None: ...

    @abstractmethod
    def walk(self, folder: str) -> list[FileInfo]: ...

    @abstractmethod
    def open(self, path: str) -> IO[bytes]: ...

    @abstractmethod
    def create(self, path: str, durable: bool) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    def list_names(self, folder: str) -> list[str]:
        below = (info.path[len(folder) :].lstrip("/") for info in self.walk(folder))
        return sorted({path.partition("/")[0] for path in below})

    def delete_folder(self, folder: str) -> None:
        for info in self.walk(folder):
            self.delete(info.path)


class RemoteStore(Store):
    """Writes to a local file first, because a streamed upload that fails leaves half an object."""

    @abstractmethod
    def upload(self, file: IO[bytes], path: str) -> None: ...

    @contextlib.contextmanager
    def create(self, path: str, durable: bool) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            self.upload(file, path)


class RangeReader(io.RawIOBase):
    """A seekable file over `fetch(start, stop)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        data = self._fetch(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data
