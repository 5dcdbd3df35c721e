"""Files by path or URL, with one promise on every store: a file appears whole or not at all.

Object stores are reached through fsspec, which is imported only for a URL.
"""

import contextlib
import fnmatch
import gzip
import io
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from glob import escape, iglob
from stat import S_ISREG
from typing import IO, Any, cast

from beam_jobs.storage.object_stores import (
    GCS_ENDPOINT,
    AccessDenied,
    ObjectReader,
    create_object,
    file_system,
    scheme,
)
from beam_jobs.storage.object_stores import OPTION_NAMES as OPTION_NAMES
from beam_jobs.storage.object_stores import StoreError as StoreError
from beam_jobs.storage.object_stores import configure as configure

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_READ_AHEAD_BYTES = 1 << 17
_SAVED_AT_ONCE = 4 << 20
_FILES_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    stamp: str  # changes whenever the file is written: its times, its ETag or its generation


def is_local(path: str) -> bool:
    return not scheme(path)


def is_known_to_tensorflow(path: str) -> bool:
    """Whether TensorFlow can reach `path` by itself. It would not go to another GCS endpoint."""
    return is_local(path) or (scheme(path) == "gs" and not os.environ.get(GCS_ENDPOINT))


def absolute(path: Path, base: str = "") -> str:
    """`path` as an absolute local path or a URL. A relative one is taken from `base`."""
    text = os.fspath(path).removeprefix("file://")
    if not is_local(text):
        return text.rstrip("/")
    if not is_local(base) and not os.path.isabs(text):
        return join(base, text).rstrip("/")
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def stat(path: str) -> FileInfo | None:
    """The file at `path`; None if there is none, or a folder."""
    try:
        if is_local(path):
            status = os.stat(path)
            # A copy can keep the modification time, but nothing can keep the change time.
            stamp = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
            return FileInfo(path, status.st_size, stamp) if S_ISREG(status.st_mode) else None
        with file_system(path) as store:
            return _object_info(path, store.info(path))
    except AccessDenied:  # a policy for `folder/*` does not cover the key `folder`
        if list_names(path):
            return None
        raise
    except (FileNotFoundError, NotADirectoryError):
        return None


def walk(folder: str) -> list[FileInfo]:
    """Every file below `folder`, in no particular order; empty if there is no such folder."""
    if is_local(folder):
        return list(_walk_disk(folder, frozenset()))
    try:
        with file_system(folder) as store:
            entries = store.find(folder, detail=True)
    except AccessDenied:  # on finding nothing, it has tried the folder's own key
        if list_names(folder):
            raise
        return []
    infos = (_object_info(_url(folder, name), entry) for name, entry in entries.items())
    return [info for info in infos if info and info.path.startswith(join(folder, ""))]


def list_names(folder: str) -> list[str]:
    """The files and folders directly in `folder`."""
    if is_local(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    try:
        with file_system(folder) as store:
            urls = (_url(folder, name) for name in store.ls(folder, detail=False))
            return sorted({url[len(folder) :].strip("/") for url in urls} - {""})
    except AccessDenied:  # as in `walk`, unless a listing that stays inside is denied too
        with file_system(folder) as store:
            store.find(folder, prefix=".")
        return []
    except FileNotFoundError:
        return []


def split_glob(path: str) -> tuple[str, list[str]]:
    """The folder above the first wildcard, and the names from there on; none if it is no glob.

    A real folder `a[1]` is no wildcard.
    """
    names = path.split("/")
    for depth, name in enumerate(names):
        if _WILDCARD.search(name) and not _is_folder("/".join(names[: depth + 1])):
            return "/".join(names[:depth]) or "/", names[depth:]
    return path, []


def glob(root: str, pattern: list[str]) -> dict[str, list[FileInfo]]:
    """Each file or folder below `root` that matches, with the files that it stands for."""
    if is_local(root) and "**" not in pattern:
        paths = iglob(join(escape(root), *pattern))
        return {path: [info] if (info := _stat_listed(path)) else walk(path) for path in paths}
    # A store lists all that is below a prefix sooner than it lists folder by folder.
    matches: dict[str, list[FileInfo]] = {}
    for info in walk(root):
        if _fits(names := names_below(root, info.path), pattern):
            matches.setdefault(join(root, *names[: len(pattern)]), []).append(info)
    return matches


def names_below(root: str, path: str) -> list[str]:
    return path[len(root) :].lstrip("/").split("/")


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts part-2 before part-10, folder by folder."""
    names = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(p) if i % 2 else p for i, p in enumerate(name)] for name in names], path


def open_file(path: str, as_stored: bool = False) -> IO[bytes]:
    """A buffered, seekable reader. It undoes GCS's `Content-Encoding: gzip`, unless `as_stored`."""
    if is_local(path):
        return open(path, "rb")
    stored = ObjectReader(path)
    file = io.BufferedReader(stored, _READ_AHEAD_BYTES)
    return cast(IO[bytes], gzip.open(file)) if stored.is_gzipped and not as_stored else file


def read(path: str, start: int = 0, size: int = -1) -> bytes:
    with open_file(path) as file:
        file.seek(start)
        return file.read(size)


def create(path: str, durable: bool = False) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A writer whose file replaces `path` only once the block ends without an error.

    Two writers of one path do not disturb each other. A `durable` file survives a power cut.
    """
    return _create_on_disk(path, durable) if is_local(path) else create_object(path)


def write_through(file: IO[bytes], data: bytes | memoryview) -> None:
    """Writes, and has a disk start saving every few MB, so that `make_durable` waits less."""
    count = file.write(data)
    if sys.platform == "linux" and isinstance(file, io.BufferedWriter):
        unsaved = (file.tell() - count) // _SAVED_AT_ONCE * _SAVED_AT_ONCE
        if file.tell() - unsaved >= _SAVED_AT_ONCE:
            os.posix_fadvise(file.fileno(), unsaved, 0, os.POSIX_FADV_DONTNEED)


def make_durable(paths: Sequence[str]) -> None:
    """Returns once those of the files that are on a disk would survive a power cut."""

    def flush(path: str) -> None:
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            os.fsync(file.fileno())

    local = list(filter(is_local, paths))
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        list(pool.map(flush, local))
        list(pool.map(_flush_folder, set(map(os.path.dirname, local))))


def write(path: str, content: bytes, durable: bool = False) -> None:
    with create(path, durable) as file:
        file.write(content)


def delete(paths: Iterable[str]) -> None:
    """Removes the files that still exist, in order."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if is_local(path):
                os.remove(path)
            else:
                with file_system(path) as store:
                    store.rm_file(path)


def delete_at_once(paths: Iterable[str]) -> None:
    """`delete` in any order. Freeing a large file's pages takes a while, as does a request."""
    # One by one, since fsspec's bulk removal would expand wildcards in the names.
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        list(pool.map(delete, ([path] for path in paths)))


def delete_folder(folder: str) -> None:
    if is_local(folder):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        delete_at_once(info.path for info in walk(folder))


def delete_empty_folders(folder: str) -> None:
    """Removes `folder` and those below it, as far as they hold no file."""
    if is_local(folder):
        for parent, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(parent)


def copy(source: str, target: str) -> None:
    if scheme(source) == scheme(target) != "":  # the store moves the bytes itself
        with file_system(source) as store:
            store.cp_file(source, target)
    else:
        with open_file(source) as original, create(target) as file:
            shutil.copyfileobj(original, file, 1 << 20)


def copy_folder(source: str, target: str) -> None:
    """Copies file by file, since object stores cannot rename a folder."""
    for info in walk(source):
        copy(info.path, join(target, info.path[len(source) :].lstrip("/")))


def _is_folder(path: str) -> bool:
    if is_local(path):
        return os.path.isdir(path)
    # To list `data*` would be denied under a grant on one prefix, so only brackets are tried.
    return not re.search(r"[*?]", path) and bool(list_names(path))


def _fits(names: list[str], pattern: list[str]) -> bool:
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return _fits(names, pattern[1:]) or _fits(names[1:], pattern)
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])


def _stat_listed(path: str) -> FileInfo | None:
    """The `stat` of a listed path, where a link that leads nowhere is a file without a stamp.

    In this way such a link is not passed over.
    """
    info = stat(path)
    is_broken = info is None and os.path.islink(path) and not os.path.exists(path)
    return FileInfo(path, 0, "") if is_broken else info


def _walk_disk(folder: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link that leads back up
        return
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk_disk(entry.path, ancestors | {real})
        elif info := _stat_listed(entry.path):
            yield info


@contextlib.contextmanager
def _create_on_disk(path: str, durable: bool) -> Iterator[IO[bytes]]:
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
        delete([partial])
        raise
    if durable:
        _flush_folder(folder)


def _flush_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _url(folder: str, name: str) -> str:
    return f"{scheme(folder)}://{name.lstrip('/')}"


def _object_info(path: str, entry: Mapping[str, Any]) -> FileInfo | None:
    # Consoles mark a folder with an empty object, and servers backed by a disk with a type.
    is_folder = path.endswith("/") or "directory" in (entry.get("ContentType") or "")
    if entry["type"] != "file" or is_folder:
        return None
    return FileInfo(path, entry["size"], str(entry.get("ETag") or entry["generation"]))
