"""Refuses to take the order of the files for that of time where their head runs backwards."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.config import Job
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.formats.registry import read_files
from beam_jobs.inputs.raw import STEP_START, Raw, Request
from beam_jobs.inputs.values import lists, numbers, times
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import as_text, cells_of, is_present, mask, tidy, to_numpy

_BATCH_BYTES = 2 * limits.MIB
_FILES, _ROWS, _BYTES = 100, 30_000, 16 * limits.MIB  # that are read at most
_FALLING = 0.9


def check_file_order(
    job: Job, request: Request, reader: Reader, files: Sequence[InputFile]
) -> None:
    """Stops a job that needs an order and gives none, if any column of times runs backwards."""
    names: list[str] = []
    head: list[tuple[int, Raw]] = []  # with each batch's file number
    # A column that the job does not use may be unreadable, or absent from later files.
    with contextlib.suppress(DataError):
        # A text file needs the hints to find its header; other readers would skip all else.
        everything = replace(request, hints=request.hints if reader.is_text else ())
        first = next(raw for raw in read_files(everything, files) if raw.rows)
        if not (
            names := [name for name, cells in first.columns.items() if times.holds_times(cells)]
        ):
            return
        keys = filter(None, (*job.sequence.series_by, job.sequence.starts_when))
        wanted = dict.fromkeys((*names, *keys), "text")
        narrow = replace(request, wanted=wanted, times=frozenset(names), batch_bytes=_BATCH_BYTES)
        rows = size = 0
        for file, raw in ((f, raw) for f in files[:_FILES] for raw in read_files(narrow, [f])):
            head.append((file.number, raw))
            rows, size = rows + raw.rows, size + min(file.size, _BATCH_BYTES)
            if rows >= _ROWS or size >= _BYTES:
                break
    if not head:
        return
    raws, series = [raw for _, raw in head], _series(job, head)
    if name := next((name for name in names if _falls(raws, name, series)), None):
        raise JobError(
            f"The times in {name!r} fall from row to row, but the job takes the rows in the order "
            f"of the input. Set `sequence.order_by: [{name}]`, or `order_by: []` if that order is "
            "meant.",
            key="sequence.order_by",
            guess=[name],
        )


def _series(job: Job, head: list[tuple[int, Raw]]) -> np.ndarray:
    """A number for each row, which the rows of one series share."""
    sequence, rows = job.sequence, [raw.rows for _, raw in head]

    def column(name: str) -> list[pa.Array]:
        return [lists.single_values(raw, name, Findings(raw.rows, {}), "") for _, raw in head]

    if job.input.has_steps and not sequence.names_series:
        return np.arange(sum(rows))
    flag = sequence.starts_when or ("" if sequence.names_series else STEP_START)
    starts = (numbers.parse_flags(each, head[0][1].spelling).values for each in column(flag))
    parts = [np.cumsum(np.concatenate([mask(each) for each in starts]))]
    if sequence.series_per_file:
        parts.append(np.repeat([number for number, _ in head], rows))
    for name in sequence.series_by:
        text = pa.concat_arrays([as_text(each).cast(pa.large_binary()) for each in column(name)])
        parts.append(to_numpy(text.dictionary_encode().indices))
    return np.unique(np.stack(parts, axis=1), axis=0, return_inverse=True)[1].reshape(-1)


def _falls(raws: list[Raw], name: str, series: np.ndarray) -> bool:
    """Whether the times fall in nearly all steps within a series in which they change."""
    elements = [lists.elements_of(cells_of(raw, name)) for raw in raws]
    text = pa.concat_arrays([as_text(each.values).cast(pa.large_binary()) for each in elements])
    series = np.repeat(series, np.concatenate([each.counts for each in elements]))
    spelling = raws[0].spelling
    seen = times.Evidence(tidy(text.unique(), spelling).drop_null())
    is_open = seen.doubtful and not (seen.day_first or seen.month_first)
    for day_first in (True, False) if is_open else (seen.day_first >= seen.month_first,):
        how = times.TimeSpelling(None, day_first, 1950, is_clock=seen.clocks > seen.dates)
        parsed = times.parse_times(text, spelling, how)
        places = np.flatnonzero(is_present(parsed.values) & ~parsed.is_bad)
        places = places[np.argsort(series[places], kind="stable")]
        steps = np.diff(to_numpy(parsed.values)[places])[np.diff(series[places]) == 0]
        if (steps < 0).sum() > _FALLING * np.count_nonzero(steps):
            return True
    return False
