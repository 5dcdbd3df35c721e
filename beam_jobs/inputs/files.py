"""From the job's paths to numbered files. Only lists and stats, so that it is instant."""

import fnmatch
import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from beam_jobs import limits, storage
from beam_jobs.config.input import Input
from beam_jobs.errors import JobError
from beam_jobs.storage import FileInfo

TASK_BYTES = 24 * limits.MIB
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp")

_ANNOTATION_SUFFIXES = (".txt", ".csv", ".json", ".xml")
_FILES_PER_TASK = 2000
_MANIFEST = "manifest.json"
_RUN_FOLDER = re.compile(r"run-\d{8}T\d{6}-[0-9a-f]{8}")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_LITTER = re.compile(
    r"\..*|~\$.*|.*~|.*\.crc|.*_\$folder\$|thumbs\.db|desktop\.ini|__macosx|__pycache__"
    r"|_(success|temporary|metadata|common_metadata|spark_metadata|(started|committed)_\w+)",
    re.IGNORECASE | re.DOTALL,
)
_NOTES = re.compile(r"(readme|licen[sc]e)(\.(txt|rst))?|.*\.(md|ya?ml|py|ipynb)", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    number: int  # its place among all input files, which is the order of ids
    split: str
    path: str
    size: int
    stamp: str


def find_files(input: Input, exclude: Sequence[str] = ()) -> list[InputFile]:
    """The input in id order. Scans of folders and globs never take what is in `exclude`."""
    files: list[InputFile] = []
    matched_by: dict[str, str] = {}
    for split, paths in input.path.items():
        for path in map(storage.absolute, paths):
            for info in _match(path, exclude):
                if info.path in matched_by:
                    raise JobError(
                        f"input.path takes {info.path} twice, through {matched_by[info.path]} and "
                        f"through {path} ({split}). Its rows would be doubled; list it once."
                    )
                matched_by[info.path] = f"{path} ({split})"
                files.append(InputFile(len(files), split, info.path, info.size, info.stamp))
    return files


def group_files(
    files: Sequence[InputFile], task_bytes: int = TASK_BYTES
) -> list[tuple[InputFile, ...]]:
    """Packs consecutive small files of one split together, and leaves a large file alone."""
    groups: list[list[InputFile]] = []
    room = 0
    for file in files:
        last = groups[-1] if groups else None
        if not last or file.size > room or file.split != last[0].split or _is_full(last):
            groups.append([])
            room = task_bytes
        groups[-1].append(file)
        room -= file.size
    return [tuple(group) for group in groups]


def _is_full(group: list[InputFile]) -> bool:
    return len(group) >= _FILES_PER_TASK


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts part-2 before part-10, folder by folder."""
    names = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(p) if i % 2 else p for i, p in enumerate(name)] for name in names], path


def _match(path: str, exclude: Sequence[str]) -> list[FileInfo]:
    try:
        if info := storage.stat(path):
            return [info]
        root, pattern, found = path, ["**"], storage.walk(path)
        is_folder = bool(found) or os.path.isdir(path)
        if not is_folder and _WILDCARD.search(path):
            root, pattern = _split_glob(path)
            found = _expand(root, pattern)
        ours = _OwnFiles(root, exclude)
        named = [name for name in pattern if name.startswith((".", "_"))]
        kept = [
            info
            for info in found
            if not ours.holds(info.path)
            and not _is_litter(_below(root, info.path), named)
            and not (pattern[-1] in ("*", "**") and _NOTES.fullmatch(info.path.rpartition("/")[2]))
        ]
        if pattern[-1] in ("*", "**"):
            kept = _without_annotations(kept)
    except OSError as error:
        raise JobError(f"input.path: cannot list {path}: {error}") from None
    if kept:
        return sorted(kept, key=lambda info: natural_key(info.path))
    if found:
        raise JobError(
            f"input.path: {path} holds only hidden files, notes or the output of a job. "
            "To read such a file, name it in full."
        )
    raise JobError(
        f"input.path: the folder {path} is empty."
        if is_folder
        else f"input.path: no file matches {path}."
    )


def _without_annotations(found: list[FileInfo]) -> list[FileInfo]:
    """A folder of images often has a list of classes or of boxes beside them."""
    if 2 * sum(info.path.lower().endswith(IMAGE_SUFFIXES) for info in found) <= len(found):
        return found
    return [info for info in found if not info.path.lower().endswith(_ANNOTATION_SUFFIXES)]


def _below(root: str, path: str) -> list[str]:
    return path[len(root) :].lstrip("/").split("/")


def _is_litter(names: Iterable[str], asked_for: list[str]) -> bool:
    return any(
        _LITTER.fullmatch(name) and not any(fnmatch.fnmatchcase(name, p) for p in asked_for)
        for name in names
    )


def _split_glob(path: str) -> tuple[str, list[str]]:
    """The folder above the first wildcard, and the rest. A real folder `a[1]` is no wildcard."""
    names = path.split("/")
    for depth, name in enumerate(names[:-1]):
        if _WILDCARD.search(name) and not os.path.isdir("/".join(names[: depth + 1])):
            return "/".join(names[:depth]) or "/", names[depth:]
    return "/".join(names[:-1]) or "/", names[-1:]


def _expand(root: str, pattern: list[str]) -> list[FileInfo]:
    """The files that match, and those inside the folders that match."""
    if not storage.is_local(root) or "**" in pattern:
        return [info for info in storage.walk(root) if _fits(_below(root, info.path), pattern)]
    found = []
    for path in glob.glob(storage.join(glob.escape(root), *pattern)):
        info = storage.stat(path)
        found += [info] if info else storage.walk(path)
    return found


def _fits(names: list[str], pattern: list[str]) -> bool:
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return _fits(names, pattern[1:]) or _fits(names[1:], pattern)
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])


class _OwnFiles:
    """Tells what this job or an earlier one wrote below `root`."""

    def __init__(self, root: str, exclude: Sequence[str]) -> None:
        self._root = root.rstrip("/")
        self._excluded = {self._real(path) for path in exclude}
        self._folders: dict[str, bool] = {self._root: False}
        self._real_root = self._real(root)

    @staticmethod
    def _real(path: str) -> str:
        return os.path.realpath(path) if storage.is_local(path) else path.rstrip("/")

    def holds(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if self._real_root + path[len(self._root) :] in self._excluded:
            return True
        if name == _MANIFEST and (self._real(folder) in self._excluded or _is_manifest(path)):
            return True
        return self._holds_folder(folder)

    def _holds_folder(self, folder: str) -> bool:
        if folder not in self._folders:
            parent, _, name = folder.rpartition("/")
            self._folders[folder] = (
                self._holds_folder(parent)
                or _RUN_FOLDER.fullmatch(name) is not None
                or self._real(folder) in self._excluded
                or _is_manifest(storage.join(folder, _MANIFEST))
            )
        return self._folders[folder]


def _is_manifest(path: str) -> bool:
    info = storage.stat(path)
    if info is None or info.size > limits.INPUT_RECORD_BYTES:
        return False
    try:
        content = json.loads(storage.read(path))
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and {"format_version", "splits"} <= content.keys()
