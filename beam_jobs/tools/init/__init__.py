"""From data to a job that runs as it is."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import inputs
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.config.rows import TEXT
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.inputs.formats.arrays import ArrayReader
from beam_jobs.inputs.formats.hdf5 import episode_groups
from beam_jobs.inputs.formats.registry import reader_of
from beam_jobs.tools.init.binary import guess_image_files
from beam_jobs.tools.init.columns import guess_columns
from beam_jobs.tools.init.dialect import guess_dialect
from beam_jobs.tools.init.draft import Draft
from beam_jobs.tools.init.guess import InputKeys, words_of
from beam_jobs.tools.init.job_file import write_job_file
from beam_jobs.tools.init.series import SERIES_WORDS, Arrangement, find_arrangement
from beam_jobs.tools.init.stacks import with_stacks
from beam_jobs.tools.init.steps import Reading, characters, find_steps, last_range
from beam_jobs.tools.init.trial import job_of, try_out

_SAMPLE_ROWS = 100_000
_SPARSE_SAMPLE_ROWS = 1_000_000
_SAMPLE_IMAGES = 1000
_DIALECT_FILES = 20


def init(data: Any) -> dict[str, Any]:
    """A job that fits the data, as `beam-jobs init` would write it; its output is `out`.

    Args:
        data: A file, folder or glob, or a list of these. Or whatever `run` takes as `data`, which
            must then be given to `run` too.

    Raises:
        JobError: There is no such input.
        DataError: It cannot be read.
    """
    if not inputs.is_data(data):
        job = _draft_of_paths(data if isinstance(data, list | tuple) else [data]).job()
    else:
        with inputs.spilled(data) as files:
            job = _draft(InputKeys({"path": files[0].path}), files).job()
        del job["input"]["path"]
    return {key: section for key, section in job.items() if section} | {"output": "out"}


def infer_job(paths: Sequence[str]) -> str:
    return write_job_file(_draft_of_paths(paths))


def _draft_of_paths(paths: Sequence[str | os.PathLike[str]]) -> Draft:
    options = job_of({"input": list(paths), "features": ["any"]}).input
    files, absolute = inputs.find_files(options), options.path[TRAIN]
    given = {"path": absolute[0] if len(absolute) == 1 else list(absolute)}
    try:
        return _draft(InputKeys(dict(given)), files)
    except DataError as error:
        # A CSV that cannot be read as it seems may have plain quotes, or rows that end early.
        with contextlib.suppress(DataError, JobError):
            keys = InputKeys(given)
            if "input.quoting: false" not in str(error):
                return _draft(keys, files, is_ragged=True)
            keys.set("quoting", False, "a quote here is plain text, as some are never closed")
            draft = _draft(keys, files)
            if not draft.has_bad_rows and not any('"' in name for name in draft.guesses):
                return draft
        raise error from None


def _draft(keys: InputKeys, files: Sequence[InputFile], is_ragged: bool = False) -> Draft:
    some = files[:: -(-len(files) // _DIALECT_FILES)]
    names = guess_dialect(keys, [f for f in some if "header" in reader_of(keys.options(), f).keys])
    if keys.options().is_prose:
        sample = inputs.sample_input(keys.options(document="line"), files, _SAMPLE_ROWS)
        found = characters(sample.table[TEXT].combine_chunks(), None)
    else:
        sample = _sample_table(keys, files, names, is_ragged)
        found = _guess_table(keys.options(), files, sample, is_ragged)
    keys.values |= found.keys
    draft = Draft(keys, sample, found.arrangement)
    for guess in found.guesses:
        draft.add(guess)
    try_out(draft, files)
    return draft


def _guess_table(
    options: Input, files: Sequence[InputFile], sample: Sample, is_ragged: bool
) -> Reading:
    columns = [
        guess_image_files(guess, sample, options, files[0].path) or guess
        for guess in guess_columns(sample)
    ]
    guesses = with_stacks(columns, sample.is_whole)
    are_steps_already = find_arrangement(guesses, sample.files, are_episodes=False).has_series
    if not are_steps_already and (steps := find_steps(columns, sample, is_ragged)):
        return steps._replace(guesses=with_stacks(steps.guesses, sample.is_whole))
    if sample.has_own_series:
        return Reading({}, guesses, Arrangement({}, np.bincount(sample.files)))
    arrangement = find_arrangement(guesses, sample.files, _are_episodes(sample, files))
    return Reading({}, guesses, arrangement)


def _are_episodes(sample: Sample, files: Sequence[InputFile]) -> bool:
    """Whether each file seems to be one: by its name, or as arrays are seldom cut at random."""
    words = set(words_of(re.sub(r"\d+", " ", os.path.basename(files[-1].path))))
    is_named = bool(words & {*SERIES_WORDS, "ep", "demo", "traj", "rollout"})
    return len(files) > 1 and (is_named or isinstance(sample.reader, ArrayReader))


def _sample_table(
    keys: InputKeys, files: Sequence[InputFile], names: Sequence[str], is_ragged: bool
) -> Sample:
    """Of arrays, also finds groups that are episodes, and arrays with a step more or less."""
    steps = last_range(names) if is_ragged else []
    if is_ragged and not steps:
        raise DataError("A row can end early only among numbered columns.")
    sample = _sample(keys.options(steps=steps), files, names)
    arrays = [*sample.table.column_names, *sample.detected.get("other_arrays", ())]
    if "groups" in sample.reader.keys and (pattern := episode_groups(arrays)):
        keys.set("groups", pattern, "each is a series")
        sample = _sample(keys.options(), files, ())
    if sample.detected.get("other_arrays"):
        trimmed = _sample(keys.options(trim=True), files, ())
        if trimmed.table.num_columns > sample.table.num_columns:
            keys.set("trim", True, "the arrays differ by a step")
            sample = trimmed
    if not sample.table.num_rows or not any(sample.table.column_names):
        raise DataError(f"{files[0].path} has no row that can be read, or no named column.")
    return sample


def _sample(options: Input, files: Sequence[InputFile], names: Sequence[str]) -> Sample:
    if len(files) > _SAMPLE_IMAGES and reader_of(options, files[0]).is_row_per_file:
        # From all folders. One row less than is offered marks the sample as a part.
        spread = files[:: len(files) // _SAMPLE_IMAGES + 1]
        return inputs.sample_input(options, spread, len(spread) - 1)
    sample = inputs.sample_input(options, files, _SAMPLE_ROWS, names)
    starts_blank = any(column.null_count == len(column) for column in sample.table.columns)
    if starts_blank and sample.table.num_rows == _SAMPLE_ROWS:
        return inputs.sample_input(options, files, _SPARSE_SAMPLE_ROWS, names)
    return sample
