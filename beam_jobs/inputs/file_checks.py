"""Refuses a folder or glob whose files, read as one table, would double, leak or revive rows.

Each check looks only at what one entry of `input.path` finds, so naming the files settles it.
"""

import contextlib
import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename, dirname

from beam_jobs import limits, storage
from beam_jobs.config.arrangement import TRAIN, train_first
from beam_jobs.errors import JobError
from beam_jobs.storage import FileInfo

_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_FORMAT_SUFFIXES = re.compile(
    r"(\.(csv|tsv|jsonl?|ndjson|parquet|arrow|feather|npz|h5|hdf5|tfrecords?))?"
    r"(\.(gz|gzip|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)
_COPY_MARKS = re.compile(
    r"copy of | ?\(\d+\)|[-_ .]+(copy( \d+)?|backup|bak|old|orig)\b", re.IGNORECASE
)
# A whole word of a name, as in toy-test.tfrecord, X_train.npy and ClimateTest.csv.
_SPLIT_WORD = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|eval(?:uation)?|dev|holdout)(?:set)?)"
    r"(?![a-z])(?!(?<=[A-Z])[A-Z])"
)
_LISTED_IN_FULL = 3


def refuse_logged_tables(found: Sequence[FileInfo]) -> None:
    """Refuses Parquet files that belong to a table with a log.

    Such a table's files also hold the rows that its log has deleted or replaced.
    """
    folders = {dirname(info.path) for info in found if info.path.endswith(".parquet")}
    around = {outer for folder in folders for outer in _outwards(folder)}
    for folder in sorted(outer for outer in around if "=" not in basename(outer)):
        if kind := _table_kind(folder, holds_data=storage.join(folder, "data") in around):
            raise JobError(
                f"input.path: {folder} is {kind} table, whose files also hold deleted rows. "
                "Export its current version as plain Parquet."
            )


def _outwards(folder: str) -> Iterator[str]:
    while basename(folder) and not folder.endswith(":"):
        yield folder
        folder = dirname(folder)


def _table_kind(folder: str, holds_data: bool) -> str | None:
    # We may have no right to list the folders above the input.
    with contextlib.suppress(PermissionError, storage.AccessDenied):
        names = storage.list_names(folder)
        for log in _TABLE_LOGS.keys() & names:
            return _TABLE_LOGS[log]
        if holds_data and "metadata" in names:
            versions = storage.list_names(storage.join(folder, "metadata"))
            return "an Iceberg" if any(".metadata.json" in name for name in versions) else None
    return None


def refuse_twins(found: Sequence[FileInfo]) -> None:
    """Refuses a file beside its compressed or converted form, or beside a copy of it."""
    seen: dict[tuple[str, str], FileInfo] = {}
    for info in found:
        folder, name = dirname(info.path), basename(info.path)
        identities = {
            "stem": f"{folder}/{_FORMAT_SUFFIXES.sub('', name, 1)}",
            "original": f"{folder}/{_COPY_MARKS.sub('', name)}/{info.size}",
        }
        for kind, identity in identities.items():
            other = seen.setdefault((kind, identity), info)
            # Browsers also number downloads that differ.
            if other is not info and (kind != "original" or _start(other) == _start(info)):
                raise JobError(
                    f"input.path: {other.path} and {info.path} seem to be the same data, whose "
                    "rows would be doubled. Leave one out, as with a narrower glob. If they "
                    "differ, list each in `input.path`."
                )


def _start(info: FileInfo) -> bytes:
    return storage.read(info.path, size=limits.MIB)


def refuse_mixed_splits(found: Sequence[FileInfo], root: str, split: str, is_prose: bool) -> None:
    """Refuses files that are named as different splits, such as train.csv and test.csv."""
    members: dict[str, list[str]] = defaultdict(list)
    globs: dict[str, dict[str, None]] = defaultdict(dict)
    siblings: dict[tuple[str, str], set[str]] = defaultdict(set)
    unnamed: dict[str, None] = {}
    has_held_out = False
    for info in found:
        names = storage.names_below(root, info.path)
        words = ((depth, _SPLIT_WORD.search(name)) for depth, name in enumerate(names))
        depth, word = next((each for each in words if each[1]), (0, None))
        if word is None:
            unnamed[storage.join(root, names[0])] = None
            continue
        name = TRAIN if word[1].lower().startswith(TRAIN) else word[1].lower()
        before, after = word.string[: word.start()], word.string[word.end() :]
        is_folder = depth < len(names) - 1
        members[name].append(info.path)
        start = glob.escape(storage.join(root, *names[:depth], word.string[: word.end() + 1]))
        globs[name][storage.join(root, *names[: depth + 1]) if is_folder else f"{start}*"] = None
        # The folders of labels such as `bullet_train` and `test_tube` are no siblings.
        siblings[before.lower(), after if is_folder else ""].add(name)
        is_whole_name = not before and after[:1] in ("", ".") or before[-1:] == "." and not after
        has_held_out |= is_whole_name and name != TRAIN and not depth
    is_mixed = any(TRAIN in names and len(names) > 1 for names in siblings.values())
    has_rest = bool(unnamed) or len(members) > 1
    if not is_mixed and not (has_held_out and has_rest and split == TRAIN and not is_prose):
        return
    paths = {
        name: files if len(files) <= min(len(globs[name]), _LISTED_IN_FULL) else list(globs[name])
        for name, files in members.items()
    }
    paths = train_first(({TRAIN: list(unnamed)} if unnamed else {}) | paths)
    shown = {
        name: some[0] if len(some) == 1 else some[:_LISTED_IN_FULL] for name, some in paths.items()
    }
    raise JobError(
        f"input.path: {root} holds the splits {', '.join(paths)}, which would all be read as "
        f"{split}. Keep them apart, as in `input.path: {json.dumps(shown, ensure_ascii=False)}`. "
        "To read them as one, list each in `input.path`.",
        key="input.path",
        guess=paths,
    )
