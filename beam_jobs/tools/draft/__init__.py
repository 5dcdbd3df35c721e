"""From data to a job that runs as it is."""

import contextlib
import os
from collections.abc import Sequence

from beam_jobs import inputs
from beam_jobs.config import read_job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.inputs.readers.registry import reader_of
from beam_jobs.tools.draft.columns import guess_columns
from beam_jobs.tools.draft.dialect import guess_dialect
from beam_jobs.tools.draft.draft import Draft
from beam_jobs.tools.draft.guess import InputKeys
from beam_jobs.tools.draft.job_file import write_job_file
from beam_jobs.tools.preview import NO_OUTPUT

_SAMPLE_ROWS = 100_000
_SPARSE_SAMPLE_ROWS = 1_000_000
_SAMPLE_IMAGES = 1000
_DIALECT_FILES = 20


def infer_job(paths: Sequence[str]) -> str:
    return write_job_file(_draft_of_paths(paths))


def _draft_of_paths(paths: Sequence[str | os.PathLike[str]]) -> Draft:
    options = read_job({"input": list(paths), "features": ["any"], "output": NO_OUTPUT}).input
    files, absolute = inputs.find_files(options), options.path[TRAIN]
    keys = InputKeys({"path": absolute[0] if len(absolute) == 1 else list(absolute)})
    try:
        return _draft(keys.copy(), files)
    except DataError as error:
        if "input.quoting: false" not in str(error):
            raise
        keys.set("quoting", False, "a quote here is plain text, as some are never closed")
        with contextlib.suppress(DataError):
            draft = _draft(keys, files)
            if not draft.has_bad_rows and not any('"' in name for name in draft.guesses):
                return draft
        raise error from None


def _draft(keys: InputKeys, files: Sequence[InputFile]) -> Draft:
    some = files[:: -(-len(files) // _DIALECT_FILES)]
    tables = [f for f in some if "header" in reader_of(keys.options, f).keys]
    names = guess_dialect(keys, tables)
    sample = _sample(keys.options, files, names)
    if not sample.table.num_rows or not any(sample.table.column_names):
        raise DataError(f"{files[0].path} has no row that can be read, or no named column.")
    draft = Draft(keys, sample)
    for guess in guess_columns(sample):
        draft.add(guess)
    draft.try_out(files)
    return draft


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
