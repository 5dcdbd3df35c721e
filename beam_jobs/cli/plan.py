"""`beam-jobs plan`, and `beam_jobs.plan`, which gives the same as a value."""

import html
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from beam_jobs import inputs, storage
from beam_jobs.cli.text import feature_table, grid, print_lines, print_warnings, split_table, table
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.errors import JobError
from beam_jobs.job import preparation
from beam_jobs.tools import wording
from beam_jobs.tools.plan import Forecast, forecast
from beam_jobs.tools.plan.splits import Split
from beam_jobs.tools.wording import byte_size, counted, printable

_NO_OUTPUT = "/beam-jobs-has-no-output"  # a job must have one, even if nothing is to be written
_WINDOWS_SHOWN = 2
_STEPS_SHOWN = 10
_TEXT_SHOWN = 70


class Plan(dict[str, Any]):
    """`exact`, `rows`, `splits`, `features`, `scratch_bytes` and `warnings`; shown as a page."""

    def __init__(self, foreseen: Forecast) -> None:
        element = foreseen.layout.element(foreseen.features)
        super().__init__(
            exact=foreseen.is_exact,
            rows=_rows(foreseen),
            splits=foreseen.counts,
            features={n: {"dtype": f.dtype, "shape": list(f.shape)} for n, f in element.items()},
            scratch_bytes=foreseen.scratch_bytes,
            warnings=list(foreseen.warnings),
        )
        self._lines = [*_lines(foreseen), *(f"warning: {text}" for text in foreseen.warnings)]

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'


def plan(job: JobSource, *, data: Any = None) -> Plan:
    """What `run` would write of a job, which needs no `output`. Large input is estimated.

    Args:
        data: Rows in memory in place of `input.path`, as `run` takes them.

    Raises:
        JobError: The job is wrong.
        DataError: The input is bad.
    """
    if data is None:
        return Plan(_forecast(job, []))
    run = preparation.declare(preparation.read_job_for_data(job, {"output": _NO_OUTPUT}))
    with inputs.spilled(data, names=run.source_names) as files:
        return Plan(forecast(run, files))


def execute(job: str, overrides: Sequence[tuple[str, Any]]) -> None:
    foreseen = _forecast(job, overrides)
    print_lines(_lines(foreseen))
    print_warnings(foreseen.warnings)


def _forecast(source: JobSource, overrides: Sequence[tuple[str, Any]]) -> Forecast:
    try:
        job = read_job(source, overrides)
    except JobError:  # any fault but a missing output is raised again
        job = read_job(source, [*overrides, ("output.path", _NO_OUTPUT)])
    job_file = storage.absolute(source) if isinstance(source, str | os.PathLike) else None
    return forecast(preparation.declare(job), preparation.find_input(job, job_file))


def _rows(foreseen: Forecast) -> dict[str, int]:
    """Of the rows that were read, but for `written` and `dropped`, which may be estimates."""
    census, job, splits = foreseen.census, foreseen.run.job, foreseen.splits.values()
    return {
        "read": sum(census.file_rows),
        **({"inserted": foreseen.inserted} if job.sequence.every else {}),
        "written": sum(split.rows - split.dropped for split in splits),
        "rejected": census.rejected,
        **({"filtered": census.filtered} if job.input.where else {}),
        "dropped": sum(split.dropped for split in splits),
    }


def _lines(foreseen: Forecast) -> Iterator[str]:
    job = foreseen.run.job
    yield "Plan (nothing is written)"
    yield from (*table(list(_facts(foreseen)), "<<"), "")
    yield from (*_split_table(foreseen), "")
    yield from feature_table(foreseen.layout.element(foreseen.features))
    if job.preprocessing_fn and not job.transform.reuse:
        yield "  What preprocessing_fn adds is known only to `run`; no shape or size here has it."
    if job.windows:
        for name, split in foreseen.splits.items():
            yield from _first_windows(name, split)
        start = "start[b]" if job.windows.whole_series else "b*S"
        yield ""
        yield f"  Cell [t, b] of window k is position {start} + k*T + t.   * reset   . padding"


def _facts(foreseen: Forecast) -> Iterator[tuple[str, str]]:
    job, census, files = foreseen.run.job, foreseen.census, foreseen.census.files
    yield "input", wording.files(files[0].path, len(files), sum(file.size for file in files))
    rows = _rows(foreseen)
    if foreseen.is_exact:
        yield "rows", wording.row_sums(rows)
    else:
        kinds = ("rejected", "filtered", "inserted")
        fates = ", ".join(f"{rows[kind]:,} {kind}" for kind in kinds if kind in rows)
        sample = f"a sample, the first {sum(census.file_rows):,} rows ({fates})"
        total = sum(split.rows for split in foreseen.splits.values())
        yield "rows", f"about {total:,}, estimated from {sample}"
        yield "", "All counts are estimates, and vocabularies may turn out wider."
        if job.split and job.split.starts:
            yield "", "The splits have the sample's shares: far off if the input is in time order."
        if foreseen.inserted:
            yield "", "Unread rows look like skipped steps: far off unless the input is in order."
    if job.input.has_steps:
        step, source = ("token", "document") if job.input.tokenize else ("step", "source row")
        sources = counted(sum(census.file_source_rows), source)
        yield "steps", f"{counted(sum(census.file_rows), step)} read from {sources}; each is a row"
    if foreseen.first_tokens is not None:
        yield "tokens", f"the first read as {foreseen.first_tokens[:_TEXT_SHOWN]!r}"
    if job.windows:
        shape = f"T = {counted(job.windows.time_depth, 'step')}"
        lanes = counted(job.windows.batch_size, "lane")
        yield "windows", f"{shape}, B = {lanes}, end: {job.windows.end}"
    if job.samples:
        yield "samples", ", ".join(f"{k}: {v}".lower() for k, v in foreseen.layout.settings.items())
    size = byte_size(sum(counts["bytes"] for counts in foreseen.counts.values()))
    gzip = " before gzip" if job.output.compression == "gzip" else ""
    place = "" if job.output.path == _NO_OUTPUT else f", in {job.output.path}"
    yield "output", f"about {size}{gzip}{place}"
    yield "scratch", f"about {byte_size(foreseen.scratch_bytes)} more while the job runs"


def _split_table(foreseen: Forecast) -> list[str]:
    job, about = foreseen.run.job, "" if foreseen.is_exact else "~"
    has_series = not about and (foreseen.run.has_series or job.sequence.max_gap is not None)
    described = []
    for name, split in foreseen.splits.items():
        counts, records = foreseen.counts[name], split.grid.windows
        cells = {"split": name, "rows": f"{about}{split.rows:,}"}
        if has_series:
            cells["series"] = f"{split.series:,}"
        if job.samples:
            cells["samples"] = f"{about}{counts['samples']:,}"
        if job.windows:
            share = split.padding / max(split.padding + split.filled, 1)
            cells |= {
                "windows": f"{records:,}",
                "spacing": "-" if job.windows.whole_series else f"{split.grid.spacing:,}",
                "padding": f"{split.padding:,} ({share:.1%})",
                "dropped": f"{split.dropped:,}",
                "repeated": f"{split.repeated:,}",
            }
        cells["record"] = byte_size(counts["bytes"] / records) if records else "-"
        cells |= {"shards": f"{counts['shards']:,}", "size": byte_size(counts["bytes"])}
        described.append(cells)
    return split_table(described)


def _first_windows(name: str, split: Split) -> Iterator[str]:
    for number in range(min(split.grid.windows, _WINDOWS_SHOWN)):
        positions = split.grid.positions(number, number + 1)[0]
        reset = positions == 0
        if split.is_row is not None and split.starts_series is not None:
            reset = split.starts_series[positions]
            positions = np.where(split.is_row[positions], positions, -1)
        reset[0] |= number == 0
        yield from ("", f"  Positions in window {number} of {name}")
        yield from grid(positions, reset, np.ones_like(reset), _STEPS_SHOWN)
