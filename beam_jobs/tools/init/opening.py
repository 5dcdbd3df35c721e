"""The `input` section for some files, and the first rows that it gives."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import inputs
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import Head, InputFile
from beam_jobs.inputs.file_checks import refuse_mixed_splits
from beam_jobs.inputs.formats.hdf5 import episode_groups
from beam_jobs.inputs.formats.registry import reader_of
from beam_jobs.storage import FileInfo
from beam_jobs.tools.init import csv_keys
from beam_jobs.tools.init.guess import Keys
from beam_jobs.tools.init.sequences import last_range

ROWS = 1_000_000
_IMAGES = 1000
_DIALECT_FILES = 20
_MASKS = (TRAIN, "eval", "val", "valid", "validation", "test")  # that robomimic names splits by


@dataclass(frozen=True)
class Opened:
    keys: Keys  # of `input`
    files: Sequence[InputFile]
    head: Head  # of all splits, one after another
    splits: np.ndarray  # the number of each row's split


def options_of(keys: Keys, **others: Any) -> Input:
    return Input.model_validate(keys.values | others)


def find_files(keys: Keys) -> Sequence[InputFile]:
    """Makes splits of files whose names say `train` and `test`, even if they are listed singly."""
    try:
        files = inputs.find_files(options_of(keys))
        root = os.path.dirname(os.path.commonprefix([file.path for file in files]))
        found = [FileInfo(file.path, file.size, file.stamp) for file in files]
        if len(files) > 1:
            refuse_mixed_splits(found, root, TRAIN, is_prose=False)
        return files
    except JobError as question:
        if question.key != "input.path" or not isinstance(question.guess, dict):
            raise
        paths = {name: own if own[1:] else own[0] for name, own in question.guess.items()}
        keys.set("path", paths, "by the files' names; check that none is lacking")
        return inputs.find_files(options_of(keys))


def open_input(keys: Keys, files: Sequence[InputFile], is_ragged: bool) -> Opened:
    """Adds to `keys` what it takes to read the files. `is_ragged` lets a CSV's rows end early."""
    train = [file for file in files if file.split == TRAIN]
    some = train[:: -(-len(train) // _DIALECT_FILES)]
    names = csv_keys.write_dialect(
        keys, [f for f in some if "header" in reader_of(options_of(keys), f).keys]
    )
    reading: dict[str, Any] = {"document": "line"} if options_of(keys).is_prose else {}
    if is_ragged:
        reading["steps"] = last_range(names)
        if not reading["steps"]:
            raise DataError("A row can end early only among numbered columns.")
    heads = [_head_of_arrays(keys, train, names, reading)]
    first = heads[0]
    for fault in first.faults:
        # One stray quote is a bad row, and no reason to read all others as text.
        is_rare = fault.key == "input.quoting" and 10 * len(first.faults) < first.table.num_rows
        if fault.key and not is_rare:
            raise DataError(f"{files[0].path}: {fault.reason}.", key=fault.key, guess=fault.guess)
    if not first.table.num_rows or not any(first.table.column_names):
        raise DataError(f"{files[0].path} has no row that can be read, or no named column.")
    for split in dict.fromkeys(file.split for file in files if file.split != TRAIN):
        own = [file for file in files if file.split == split]
        head = _read_head(options_of(keys, **reading), own, names)
        if set(first.table.column_names) <= set(head.table.column_names):
            heads.append(head)
        else:  # as the test file of a competition lacks the label
            del keys.values["path"][split]
            keys.remarks["path"] = f"without {split}, whose files lack some of the columns"
            files = inputs.find_files(options_of(keys))
    tables = (head.table.select(first.table.column_names) for head in heads)
    splits = np.repeat(np.arange(len(heads)), [len(head.files) for head in heads])
    numbers = np.concatenate([head.files for head in heads])
    joined = replace(
        first,
        table=pa.concat_tables(tables, promote_options="permissive"),
        files=np.cumsum(np.diff(numbers, prepend=0) | np.diff(splits, prepend=0) != 0),
        is_whole=all(head.is_whole for head in heads),
    )
    is_csv = "header" in first.reader.keys
    return Opened(keys, files, csv_keys.with_decimal(keys, joined) if is_csv else joined, splits)


def _head_of_arrays(
    keys: Keys, files: Sequence[InputFile], names: Sequence[str], reading: dict[str, Any]
) -> Head:
    """Reads the head, and finds groups that are episodes and arrays with a step more or less."""
    head = _read_head(options_of(keys, **reading), files, names)
    arrays = [*head.table.column_names, *head.detected.get("other_arrays", ())]
    if "groups" in head.reader.keys and (pattern := episode_groups(arrays)):
        keys.set("groups", pattern, "each is a series")
        head = _read_head(options_of(keys), files, ())
        masks = {name: f"mask/{name}" for name in _MASKS if f"mask/{name}" in arrays}
        if TRAIN in masks and len(masks) > 1 and not isinstance(keys.values["path"], dict):
            keys.set("groups", masks, "the file's own lists of groups; each group is a series")
            reading = {"groups": pattern}
    if head.detected.get("other_arrays"):
        trimmed = _read_head(options_of(keys, trim=True, **reading), files, ())
        if trimmed.table.num_columns > head.table.num_columns:
            keys.set("trim", True, "the arrays differ by a step")
            head = trimmed
    return head


def _read_head(options: Input, files: Sequence[InputFile], names: Sequence[str]) -> Head:
    if len(files) > _IMAGES and reader_of(options, files[0]).is_row_per_file:
        # From all folders. One row less than is offered marks the head as a part.
        spread = files[:: len(files) // _IMAGES + 1]
        return inputs.read_head(options, spread, len(spread) - 1)
    return inputs.read_head(options, files, ROWS, names)
