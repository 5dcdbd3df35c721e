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
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.inputs.file_checks import refuse_mixed_splits
from beam_jobs.inputs.formats.hdf5 import episode_groups
from beam_jobs.inputs.formats.registry import reader_of
from beam_jobs.storage import FileInfo
from beam_jobs.tools.init import dialect
from beam_jobs.tools.init.guess import Keys
from beam_jobs.tools.init.sequences import last_range

ROWS = 1_000_000
_IMAGES = 1000
_DIALECT_FILES = 20
_MASKS = (TRAIN, "eval", "val", "valid", "validation", "test")  # that robomimic names splits by


@dataclass(frozen=True)
class Head:
    keys: Keys  # of `input`
    files: Sequence[InputFile]
    sample: Sample  # of all splits, one after another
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
            keys.remarks["path"] = f"without {split}, whose files lack some of the columns"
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
        masks = {name: f"mask/{name}" for name in _MASKS if f"mask/{name}" in arrays}
        if TRAIN in masks and len(masks) > 1 and not isinstance(keys.values["path"], dict):
            keys.set("groups", masks, "the file's own lists of groups; each group is a series")
            reading = {"groups": pattern}
    if sample.detected.get("other_arrays"):
        trimmed = _sample(options_of(keys, trim=True, **reading), files, ())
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
