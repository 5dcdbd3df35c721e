"""From the job's paths to numbered files. Only lists and stats, so that it is instant."""

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any

from beam_jobs import limits, storage
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.errors import JobError
from beam_jobs.inputs import file_checks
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
    r"|_(success|temporary|metadata|common_metadata|spark_metadata|(started|committed)_\w+)"
    # Unfinished output of Hive, Hadoop, Impala and browsers.
    r"|_(task_)?tmp\..*|_impala_insert_staging|.*\.(_copying_|crdownload|inprogress)",
    re.IGNORECASE | re.DOTALL,
)
_TFDS_SHARD = re.compile(r"\.tfrecord[^/]*$")
_LEROBOT_INFO = "/meta/info.json"
_ABOUT = re.compile(r"(readme|licen[sc]e)(\.(txt|rst|md))?", re.IGNORECASE)
_NOTES = re.compile(rf"{_ABOUT.pattern}|.*\.(md|ya?ml|py|ipynb)", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    number: int  # its place among all input files, which is the order of ids
    split: str
    path: str
    size: int
    stamp: str


def find_files(
    input: Input, exclude: Sequence[str] = (), skips_images: bool = False
) -> list[InputFile]:
    """The input in id order. Scans of folders and globs never take what is in `exclude`."""
    found: list[tuple[str, FileInfo]] = []
    matched_by: dict[str, str] = {}
    for split, paths in input.path.items():
        for path in map(storage.absolute, paths):
            try:
                info = storage.stat(path)
                infos = [info] if info else _scan(path, split, input, exclude, skips_images)
            except OSError as error:
                raise JobError(f"input.path: cannot list {path}: {error}") from None
            for info in infos:
                # Links among images are how people repeat the rare ones.
                target = info.path if _is_image(info) or not info.size else _real(info.path)
                if target in matched_by:
                    raise JobError(
                        f"input.path takes {target} twice, through {matched_by[target]} and as "
                        f"{info.path} ({split}). Its rows would be doubled; list it once."
                    )
                matched_by[target] = f"{path} ({split})"
                found.append((split, info))
    if isinstance(input.groups, dict):  # each split has its own groups of every file
        found = [(split, info) for split in input.groups for _, info in found]
    return [
        InputFile(number, split, info.path, info.size, info.stamp)
        for number, (split, info) in enumerate(found)
    ]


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
    path: str, split: str, input: Input, exclude: Sequence[str], skips_images: bool
) -> list[FileInfo]:
    """The data files in a folder or glob."""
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
        and not _is_litter(names_below(root, info.path), named)
        and not (skips_images and _is_image(info))
    ]
    if pattern[-1:] in ([], ["*"], ["**"]):
        notes = _ABOUT if input.is_prose else _NOTES
        kept = _without_notes([info for info in kept if not notes.fullmatch(basename(info.path))])
        kept = _only_lerobot_frames(kept)
    if not kept:
        raise JobError(
            f"input.path: {path} holds only hidden files, notes or the output of a job. "
            "To read such a file, name it in full."
        )
    for broken in (info.path for info in kept if not info.stamp):
        raise JobError(f"input.path: {broken} is a link to a file that is not there.")
    file_checks.refuse_logged_tables(kept)
    file_checks.refuse_twins([info for info in kept if not _is_image(info)])
    file_checks.refuse_mixed_splits(kept, root, split, input.is_prose)
    return kept


def _real(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path.rstrip("/")


def _is_image(info: FileInfo) -> bool:
    return info.path.lower().endswith(IMAGE_SUFFIXES)


def _without_notes(found: list[FileInfo]) -> list[FileInfo]:
    """The files without what TFDS keeps beside its shards, or lists of classes among images."""
    described = {dirname(info.path) for info in found if info.path.endswith("/dataset_info.json")}
    tfds = described & {dirname(info.path) for info in found if _TFDS_SHARD.search(info.path)}
    found = [i for i in found if dirname(i.path) not in tfds or _TFDS_SHARD.search(i.path)]
    if 2 * sum(map(_is_image, found)) <= len(found):
        return found
    return [info for info in found if not info.path.lower().endswith(_ANNOTATION_SUFFIXES)]


def _only_lerobot_frames(found: list[FileInfo]) -> list[FileInfo]:
    """Keeps only the frames under data/ of a LeRobot dataset, not its metadata or its videos."""
    for path in [info.path for info in found if info.path.endswith(_LEROBOT_INFO)]:
        root = path.removesuffix(_LEROBOT_INFO)
        if not any(info.path.startswith(f"{root}/data/") for info in found):
            continue
        splits = _json_object(path).get("splits") or {}
        if len(splits) > 1 and TRAIN in splits:
            raise JobError(
                f"input.path: {root} keeps episodes apart as {splits}, and all would be read as "
                f"one split. Give `input.path` the files of each, or name {root}/data to read all."
            )
        found = [
            info
            for info in found
            if info.path.startswith(f"{root}/data/") or not info.path.startswith(f"{root}/")
        ]
    return found


def _is_litter(names: Iterable[str], asked_for: list[str]) -> bool:
    return any(
        _LITTER.fullmatch(name) and not any(fnmatch.fnmatchcase(name, p) for p in asked_for)
        for name in names
    )


class _OwnFiles:
    """Tells what this job or an earlier one wrote below `root`."""

    def __init__(self, root: str, exclude: Sequence[str]) -> None:
        self._root = root.rstrip("/")
        self._excluded = {_real(path) for path in exclude}
        self._folders: dict[str, bool] = {self._root: False}
        self._real_root = _real(root)

    def holds(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if self._real_root + path[len(self._root) :] in self._excluded:
            return True
        if name == _MANIFEST and (_real(folder) in self._excluded or _is_manifest(path)):
            return True
        return self._holds_folder(folder)

    def _holds_folder(self, folder: str) -> bool:
        if folder not in self._folders:
            parent, _, name = folder.rpartition("/")
            self._folders[folder] = (
                self._holds_folder(parent)
                or _RUN_FOLDER.fullmatch(name) is not None
                or _real(folder) in self._excluded
                or _is_manifest(storage.join(folder, _MANIFEST))
            )
        return self._folders[folder]


def _is_manifest(path: str) -> bool:
    return {"format_version", "splits"} <= _json_object(path).keys()


def _json_object(path: str) -> dict[str, Any]:
    """The JSON object in a file; empty if the file is missing, too large or holds anything else."""
    info = storage.stat(path)
    if info is None or info.size > limits.INPUT_RECORD_BYTES:
        return {}
    try:
        content = json.loads(storage.read(path))
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
