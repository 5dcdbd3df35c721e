"""The local disk, and network file systems mounted on it."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from typing import IO

from beam_jobs.storage.store import FileInfo, Store


class LocalStore(Store):
    def stat(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        # A copy can keep the modification time, but nothing can keep the change time.
        return FileInfo(path, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")

    def walk(self, folder: str) -> list[FileInfo]:
        return list(self._walk(folder, frozenset()))

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link that leads back up
            return
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(entry.path, ancestors | {real})
            elif info := self.stat(entry.path):
                yield info

    def list_names(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    @contextlib.contextmanager
    def create(self, path: str, durable: bool) -> Iterator[IO[bytes]]:
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            self.delete(partial)
            raise
        if durable:
            _sync_folder(folder)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
