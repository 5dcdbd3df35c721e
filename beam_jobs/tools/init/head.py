"""The `input` section for some files, and the first rows that it gives."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import inputs
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.inputs.formats.hdf5 import episode_groups
from beam_jobs.inputs.formats.registry import reader_of
from beam_jobs.tools.init import dialect
from beam_jobs.tools.init.guess import Keys, words_of
from beam_jobs.tools.init.sequences import last_range

ROWS = 1_000_000
_IMAGES = 1000
_DIALECT_FILES = 20
_SPLITS = {"train": TRAIN, "training": TRAIN, "test": "test", "testing": "test"}
_SPLITS |= {word: word for word in ("eval", "val", "valid", "validation", "dev", "holdout")}


@dataclass(frozen=True)
class Head:
    keys: Keys  # of `input`
    files: Sequence[InputFile]
    sample: Sample  # of all splits, one after another
    splits: np.ndarray  # the number of each row's split


def options_of(keys: Keys, **others: Any) -> Input:
    return Input.model_validate(keys.values | others)


def name_splits(keys: Keys, files: Sequence[InputFile]) -> Sequence[InputFile]:
    """Splits by path, if the names of files or folders say `train` and another split."""
    root = os.path.dirname(os.path.commonprefix([file.path for file in files]))
    by_split: dict[str | None, list[InputFile]] = {TRAIN: []}
    for file in files:
        words = words_of(re.sub(r"\d+", " ", file.path[len(root) :]))
        by_split.setdefault(next(filter(None, map(_SPLITS.get, words)), None), []).append(file)
    others = by_split.pop(None, [])
    if not by_split[TRAIN] or len(by_split) == 1:
        return files
    paths = {name: _paths(own, files) for name, own in by_split.items()}
    keys.set("path", paths, _without(others, "name no split"))
    return inputs.find_files(options_of(keys))


def _paths(own: Sequence[InputFile], files: Sequence[InputFile]) -> str | list[str]:
    """A file, folder or glob that stands for exactly `own`, or else their list."""
    paths = [file.path for file in own]
    prefix = os.path.commonprefix(paths)
    if len(own) == 1:
        return prefix
    for start in (os.path.dirname(prefix) + "/", prefix.rstrip("0123456789")):
        if sum(file.path.startswith(start) for file in files) == len(own):
            return start[:-1] if start.endswith("/") else f"{start}*"
    return paths


def _without(files: Sequence[InputFile], reason: str) -> str:
    more = f" and {len(files) - 1:,} more" * (len(files) > 1)
    return f"without files that {reason}: {os.path.basename(files[0].path)}{more}" if files else ""


def read_head(keys: Keys, files: Sequence[InputFile], is_ragged: bool) -> Head:
    """Adds to `keys` what it takes to read the files. `is_ragged` lets a CSV's rows end early."""
    train = [file for file in files if file.split == TRAIN]
    some = train[:: -(-len(train) // _DIALECT_FILES)]
    names = dialect.write_dialect(
        keys, [f for f in some if "header" in reader_of(options_of(keys), f).keys]
    )
    reading: dict[str, Any] = {"document": "line"} if options_of(keys).is_prose else {}
    if is_ragged:
        reading["steps"] = last_range(names)
        if not reading["steps"]:
            raise DataError("A row can end early only among numbered columns.")
    samples = [_sample_arrays(keys, train, names, reading)]
    first = samples[0]
    for fault in first.faults:
        # One stray quote is a bad row, and no reason to read all others as text.
        is_rare = fault.key == "input.quoting" and 10 * len(first.faults) < first.table.num_rows
        if fault.key and not is_rare:
            raise DataError(f"{files[0].path}: {fault.reason}.", key=fault.key, guess=fault.guess)
    if not first.table.num_rows or not any(first.table.column_names):
        raise DataError(f"{files[0].path} has no row that can be read, or no named column.")
    for split in dict.fromkeys(file.split for file in files if file.split != TRAIN):
        own = [file for file in files if file.split == split]
        sample = _sample(options_of(keys, **reading), own, names)
        if set(first.table.column_names) <= set(sample.table.column_names):
            samples.append(sample)
        else:  # as the test file of a competition lacks the label
            del keys.values["path"][split]
            remarks = keys.remarks["path"], _without(own, "lack columns")
            keys.remarks["path"] = "; ".join(filter(None, remarks))
            files = inputs.find_files(options_of(keys))
    tables = (sample.table.select(first.table.column_names) for sample in samples)
    splits = np.repeat(np.arange(len(samples)), [len(sample.files) for sample in samples])
    numbers = np.concatenate([sample.files for sample in samples])
    joined = replace(
        first,
        table=pa.concat_tables(tables, promote_options="permissive"),
        files=np.cumsum(np.diff(numbers, prepend=0) | np.diff(splits, prepend=0) != 0),
        is_whole=all(sample.is_whole for sample in samples),
    )
    is_csv = "header" in first.reader.keys
    return Head(keys, files, dialect.with_decimal(keys, joined) if is_csv else joined, splits)


def _sample_arrays(
    keys: Keys, files: Sequence[InputFile], names: Sequence[str], reading: dict[str, Any]
) -> Sample:
    """Of arrays, also finds groups that are episodes, and arrays with a step more or less."""
    sample = _sample(options_of(keys, **reading), files, names)
    arrays = [*sample.table.column_names, *sample.detected.get("other_arrays", ())]
    if "groups" in sample.reader.keys and (pattern := episode_groups(arrays)):
        keys.set("groups", pattern, "each is a series")
        sample = _sample(options_of(keys), files, ())
        lists = (name.removeprefix("mask/") for name in arrays if name.startswith("mask/"))
        masks = {_SPLITS[name]: f"mask/{name}" for name in lists if name in _SPLITS}
        if TRAIN in masks and len(masks) > 1 and not isinstance(keys.values["path"], dict):
            keys.set("groups", masks, "the file's own lists of groups; each group is a series")
    if sample.detected.get("other_arrays"):
        trimmed = _sample(options_of(keys, trim=True), files, ())
        if trimmed.table.num_columns > sample.table.num_columns:
            keys.set("trim", True, "the arrays differ by a step")
            sample = trimmed
    return sample


def _sample(options: Input, files: Sequence[InputFile], names: Sequence[str]) -> Sample:
    if len(files) > _IMAGES and reader_of(options, files[0]).is_row_per_file:
        # From all folders. One row less than is offered marks the sample as a part.
        spread = files[:: len(files) // _IMAGES + 1]
        return inputs.sample_input(options, spread, len(spread) - 1)
    return inputs.sample_input(options, files, ROWS, names)
