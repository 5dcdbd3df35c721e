"""Files by path or URL, with one promise on every store: a file appears whole or not at all."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import IO

from beam_jobs.storage.local import LocalStore
from beam_jobs.storage.store import FileInfo, Store

__all__ = ["FileInfo"]

_SCHEME = re.compile(r"([a-zA-Z][-+.\w]*)://")
_BEAM_STORE_FLAGS = ("--hdfs_", "--azure_", "--blob_")


def is_known_to_tensorflow(path: str) -> bool:
    """Whether TensorFlow can read and write `path` by itself."""
    return scheme(path) in ("", "gs")


def scheme(path: str) -> str:
    """The URL scheme of `path`; empty for a local one."""
    match = _SCHEME.match(path)
    return match.group(1).lower() if match else ""


def is_local(path: str) -> bool:
    return not scheme(path)


def absolute(path: "str | os.PathLike[str]", base: str = "") -> str:
    """`path` as an absolute local path or a URL. A relative one is taken from `base`."""
    text = os.fspath(path).removeprefix("file://")
    if not is_local(text):
        return text.rstrip("/")
    if not is_local(base) and not os.path.isabs(text):
        return join(base, text).rstrip("/")
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def use_beam_options(arguments: Sequence[str]) -> None:
    """Gives Beam's own file systems their options, such as `--hdfs_host`, before any pipeline."""
    if any(argument.startswith(_BEAM_STORE_FLAGS) for argument in arguments):
        from beam_jobs.storage import beam

        beam.configure(arguments)


@functools.cache
def _store_of(url_scheme: str) -> Store:
    # Each remote store brings a heavy library that local users should not wait for.
    if not url_scheme:
        return LocalStore()
    if url_scheme == "s3":
        from beam_jobs.storage.s3 import S3Store

        return S3Store()
    if url_scheme == "gs":
        from beam_jobs.storage.gfile import GFileStore

        return GFileStore()
    from beam_jobs.storage.beam import BeamStore

    return BeamStore(url_scheme)


def _store(path: str) -> Store:
    return _store_of(scheme(path))


def stat(path: str) -> FileInfo | None:
    """The file at `path`; None if there is none, or a folder."""
    return _store(path).stat(path)


def walk(folder: str) -> list[FileInfo]:
    """Every file below `folder`, in no particular order; empty if there is no such folder."""
    return _store(folder).walk(folder)


def list_names(folder: str) -> list[str]:
    """The files and folders directly in `folder`."""
    return _store(folder).list_names(folder)


def open_file(path: str) -> IO[bytes]:
    """A buffered, seekable reader."""
    return _store(path).open(path)


def read(path: str, start: int = 0, size: int = -1) -> bytes:
    with open_file(path) as file:
        file.seek(start)
        return file.read(size)


def create(path: str, durable: bool = False) -> AbstractContextManager[IO[bytes]]:
    """A writer whose file replaces `path` only once the block ends without an error.

    Two writers of one path do not disturb each other. A `durable` file survives a power cut.
    """
    return _store(path).create(path, durable)


def write(path: str, content: bytes, durable: bool = False) -> None:
    with create(path, durable) as file:
        file.write(content)


def delete(paths: Iterable[str]) -> None:
    """Removes the files that still exist."""
    for path in paths:
        _store(path).delete(path)


def delete_folder(folder: str) -> None:
    _store(folder).delete_folder(folder)


def delete_empty_folders(folder: str) -> None:
    """Removes `folder` and those below it, as far as they hold no file."""
    if is_local(folder):
        for parent, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(parent)


def copy_folder(source: str, target: str, durable: bool = False) -> None:
    """Copies file by file, since object stores cannot rename a folder."""
    for info in walk(source):
        name = info.path[len(source) :].lstrip("/")
        with open_file(info.path) as original, create(join(target, name), durable) as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
