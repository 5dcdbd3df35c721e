"""From a path, a list or a glob to the folders of datasets, on any store."""

import fnmatch
import os
import re
from collections.abc import Iterable
from typing import Any

from beam_jobs import storage
from beam_jobs.dataset import manifest
from beam_jobs.errors import JobError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_WILDCARD = re.compile(r"[*?[]")


def find_folders(path: Paths) -> list[str]:
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not given:
        raise JobError("The list of datasets is empty.")
    return [folder for each in given for folder in _folders(storage.absolute(each))]


def _folders(pattern: str) -> list[str]:
    if not _WILDCARD.search(pattern) or storage.stat(storage.join(pattern, manifest.FILE_NAME)):
        return [pattern]
    folders = [path for path in _matches(pattern) if _is_folder(path)]
    if not folders:
        raise JobError(f"{pattern} holds no dataset, and as a glob it matches no folder.")
    return folders


def _matches(pattern: str) -> list[str]:
    """As a shell has it, on any store, but `day-2` comes before `day-10`."""
    if not _WILDCARD.search(pattern) or _is_folder(pattern):
        return [pattern]
    above, _, last = pattern.rpartition("/")
    return [
        storage.join(folder, name)
        for folder in _matches(above)
        for name in sorted(storage.list_names(folder or "/"), key=_natural)
        if fnmatch.fnmatchcase(name, last) and name.startswith(".") == last.startswith(".")
    ]


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) if storage.is_local(path) else bool(storage.list_names(path))


def _natural(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]
