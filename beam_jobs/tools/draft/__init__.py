"""From data to a job file that runs as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import inputs
from beam_jobs.config import read_job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.tools.draft.columns import guess_columns
from beam_jobs.tools.draft.draft import Draft
from beam_jobs.tools.draft.job_file import write_job_file
from beam_jobs.tools.preview import NO_OUTPUT

_PEEK_ROWS = 200
_SAMPLE_ROWS = 100_000
_SPARSE_SAMPLE_ROWS = 1_000_000
_SAMPLE_IMAGES = 1000


def infer_job(paths: Sequence[str]) -> str:
    options = read_job({"input": list(paths), "features": ["any"], "output": NO_OUTPUT}).input
    files = inputs.find_files(options)
    absolute = options.path[TRAIN]
    section: dict[str, Any] = {"path": absolute[0] if len(absolute) == 1 else list(absolute)}
    peek = inputs.sample_input(options, files, _PEEK_ROWS)
    if peek.format == "csv" and (peek.header_seems_absent or _header_recurs(options, files)):
        section["header"] = False
    draft = Draft(section, _sample(Input.model_validate(section), files, peek.format))
    if not draft.sample.table.num_rows or not any(draft.sample.table.column_names):
        raise DataError(f"{files[0].path} has no row that can be read, or no named column.")
    for guess in guess_columns(draft.sample):
        draft.add(guess)
    draft.try_out(files)
    return write_job_file(draft)


def _header_recurs(options: Input, files: Sequence[InputFile]) -> bool:
    """Whether most of the first row comes again in its own columns, as categories do."""
    headless = options.model_copy(update={"header": False})
    table = inputs.sample_input(headless, files, _PEEK_ROWS).table
    if table.num_rows < 2:
        return False
    cells = np.array([column.to_pylist() for column in table.columns], object)
    is_again = cells[:, 1:] == cells[:, :1]
    # A whole row may be the header once more, where two files were joined.
    is_partly = is_again[:, ~is_again.all(axis=0)] & cells[:, :1].astype(bool)
    return 2 * int(is_partly.any(axis=1).sum()) > len(cells)


def _sample(options: Input, files: Sequence[InputFile], format: str) -> Sample:
    if format != "images" or len(files) <= _SAMPLE_IMAGES:
        sample = inputs.sample_input(options, files, _SAMPLE_ROWS)
        starts_blank = any(column.null_count == len(column) for column in sample.table.columns)
        if starts_blank and sample.table.num_rows == _SAMPLE_ROWS:
            return inputs.sample_input(options, files, _SPARSE_SAMPLE_ROWS)
        return sample
    # From all folders. One row less than is offered marks the sample as a part.
    spread = files[:: len(files) // _SAMPLE_IMAGES + 1]
    return inputs.sample_input(options, spread, len(spread) - 1)
