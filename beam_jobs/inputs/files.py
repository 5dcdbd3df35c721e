"""From the job's paths to numbered files. Only lists and stats, so that it is instant."""

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from beam_jobs import limits, storage
from beam_jobs.config.input import Input
from beam_jobs.errors import JobError
from beam_jobs.storage import FileInfo, names_below

TASK_BYTES = 24 * limits.MIB
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp")

_ANNOTATION_SUFFIXES = (".txt", ".csv", ".json", ".xml")
_FILES_PER_TASK = 2000
_MANIFEST = "manifest.json"
_RUN_FOLDER = re.compile(r"run-\d{8}T\d{6}-[0-9a-f]{8}")
_NO_FILE = re.compile(r"\w+://<\w+>")
_LITTER = re.compile(
    r"\..*|~\$.*|.*~|.*\.crc|.*_\$folder\$|thumbs\.db|desktop\.ini|__macosx|__pycache__"
    r"|_(success|temporary|metadata|common_metadata|spark_metadata|(started|committed)_\w+)",
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = re.compile(r"_tmp\..*|.*\._COPYING_")
_SPARK_FOLDER = re.compile(r"_[^=]*")
_TFDS_SHARD = re.compile(r"\.tfrecord[^/]*$")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_ABOUT = re.compile(r"(readme|licen[sc]e)(\.(txt|rst|md))?", re.IGNORECASE)
_NOTES = re.compile(rf"{_ABOUT.pattern}|.*\.(md|ya?ml|py|ipynb)", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    number: int  # its place among all input files, which is the order of ids
    split: str
    path: str
    size: int
    stamp: str


class Listing(list[InputFile]):
    """Input files, with warnings about those that were left out."""

    warnings: tuple[str, ...] = ()


def find_files(input: Input, exclude: Sequence[str] = (), skips_images: bool = False) -> Listing:
    """The input in id order. Scans of folders and globs never take what is in `exclude`."""
    files = Listing()
    notes = _ABOUT if input.is_prose else _NOTES
    matched_by: dict[str, str] = {}
    for split, paths in input.path.items():
        for path in map(storage.absolute, paths):
            try:
                info = storage.stat(path)
                found, unfinished = (
                    ([info], []) if info else _scan(path, exclude, skips_images, notes)
                )
            except OSError as error:
                raise JobError(f"input.path: cannot list {path}: {error}") from None
            if unfinished:
                others = f" and {len(unfinished) - 1:,} more" * (len(unfinished) > 1)
                files.warnings += (
                    f"Skipped {min(unfinished)}{others}: Spark and Hadoop name unfinished output "
                    "so. To read it, name it in `input.path`.",
                )
            for info in found:
                if info.path in matched_by:
                    raise JobError(
                        f"input.path takes {info.path} twice, through {matched_by[info.path]} and "
                        f"through {path} ({split}). Its rows would be doubled; list it once."
                    )
                matched_by[info.path] = f"{path} ({split})"
                files.append(InputFile(len(files), split, info.path, info.size, info.stamp))
    return files


def has_files(input: Input) -> bool:
    """Whether the rows are in files of the user's, and not handed over in Python."""
    return not any(_NO_FILE.fullmatch(path) for paths in input.path.values() for path in paths)


def input_folders(input: Input) -> tuple[str, ...]:
    """For each path: the folder itself, that of a file, or the one above a glob's wildcards."""
    if not has_files(input):
        return (os.getcwd(),)

    def folder_of(path: str) -> str:
        if storage.stat(path):
            return path.rpartition("/")[0] or "/"
        return storage.split_glob(path)[0]

    paths = (storage.absolute(path) for paths in input.path.values() for path in paths)
    return tuple(dict.fromkeys(map(folder_of, paths)))


def group_files(
    files: Sequence[InputFile], task_bytes: int = TASK_BYTES
) -> list[tuple[InputFile, ...]]:
    """Packs consecutive small files of one split together, and leaves a large file alone."""
    groups: list[list[InputFile]] = []
    room = 0
    for file in files:
        is_open = groups and groups[-1][0].split == file.split and len(groups[-1]) < _FILES_PER_TASK
        if not is_open or file.size > room:
            groups.append([])
            room = task_bytes
        groups[-1].append(file)
        room -= file.size
    return [tuple(group) for group in groups]


def _scan(
    path: str, exclude: Sequence[str], skips_images: bool, notes: re.Pattern[str]
) -> tuple[list[FileInfo], list[str]]:
    """The data in a folder or glob, and the paths that look like unfinished output."""
    root, pattern = storage.split_glob(path)
    found = [info for files in storage.glob(root, pattern).values() for info in files]
    found.sort(key=lambda info: storage.natural_key(info.path))
    if not found:
        problem = (
            f"the folder {path} is empty" if os.path.isdir(path) else f"no file matches {path}"
        )
        raise JobError(f"input.path: {problem}.")
    ours = _OwnFiles(root, exclude)
    named = [name for name in pattern if name.startswith((".", "_"))]
    kept = [
        info
        for info in found
        if not ours.holds(info.path)
        and not _has_name(_LITTER, names_below(root, info.path), named)
        and not (skips_images and _is_image(info))
    ]
    if pattern[-1:] in ([], ["*"], ["**"]):
        kept = _without_notes([info for info in kept if not notes.fullmatch(basename(info.path))])
    if not kept:
        raise JobError(
            f"input.path: {path} holds only hidden files, notes or the output of a job. "
            "To read such a file, name it in full."
        )
    _refuse_logged_tables(kept)
    unfinished = {
        info.path
        for info in kept
        if _has_name(_UNFINISHED, names_below(root, info.path), named)
        or (
            _has_name(_SPARK_FOLDER, names_below(root, info.path)[:-1], named)
            and not _is_image(info)
        )
    }
    finished = [info for info in kept if info.path not in unfinished]
    data = finished or kept
    return data, list(unfinished) if finished else []


def _is_image(info: FileInfo) -> bool:
    return info.path.lower().endswith(IMAGE_SUFFIXES)


def _without_notes(found: list[FileInfo]) -> list[FileInfo]:
    """Without what TFDS keeps beside its shards, and lists of classes among images."""
    described = {dirname(info.path) for info in found if info.path.endswith("/dataset_info.json")}
    tfds = described & {dirname(info.path) for info in found if _TFDS_SHARD.search(info.path)}
    found = [i for i in found if dirname(i.path) not in tfds or _TFDS_SHARD.search(i.path)]
    if 2 * sum(map(_is_image, found)) <= len(found):
        return found
    return [info for info in found if not info.path.lower().endswith(_ANNOTATION_SUFFIXES)]


def _refuse_logged_tables(found: list[FileInfo]) -> None:
    """Such a table's files also hold the rows that its log has deleted or replaced."""
    folders = {dirname(info.path) for info in found if info.path.endswith(".parquet")}
    for folder in sorted({re.sub(r"(/[^/]*=[^/]*)+$", "", folder) for folder in folders}):
        for log in _TABLE_LOGS.keys() & storage.list_names(folder):
            raise JobError(
                f"input.path: {folder} is a {_TABLE_LOGS[log]} table, whose files also hold "
                "deleted rows. Export its current version as plain Parquet."
            )


def _has_name(kind: re.Pattern[str], names: Iterable[str], asked_for: list[str]) -> bool:
    return any(
        kind.fullmatch(name) and not any(fnmatch.fnmatchcase(name, p) for p in asked_for)
        for name in names
    )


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
