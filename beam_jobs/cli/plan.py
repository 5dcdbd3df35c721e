"""`beam-jobs plan`."""

import argparse
from collections.abc import Iterator

import numpy as np

from beam_jobs import storage
from beam_jobs.cli.grid import grid
from beam_jobs.cli.overrides import overrides_of
from beam_jobs.cli.tables import feature_table
from beam_jobs.cli.text import byte_size, counted, print_lines, print_warnings, table
from beam_jobs.config import Job, read_job
from beam_jobs.errors import JobError
from beam_jobs.inputs import InputFile
from beam_jobs.job import preparation
from beam_jobs.tools.preview import NO_OUTPUT, Forecast, SplitForecast, forecast

_WINDOWS_SHOWN = 2
_STEPS_SHOWN = 10


def execute(arguments: argparse.Namespace) -> None:
    request = preparation.make_request(_read_job(arguments))
    files = preparation.find_input(request.job, storage.absolute(arguments.job))
    foreseen = forecast(request, files)
    print_lines(_lines(foreseen, files))
    print_warnings(foreseen.warnings)


def _read_job(arguments: argparse.Namespace) -> Job:
    overrides = overrides_of(arguments)
    try:
        return read_job(arguments.job, overrides)
    except JobError:  # any fault but a missing output is raised again
        return read_job(arguments.job, [*overrides, ("output.path", NO_OUTPUT)])


def _lines(foreseen: Forecast, files: list[InputFile]) -> Iterator[str]:
    job, splits = foreseen.run.job, foreseen.splits
    yield "Plan (nothing is written)"
    yield from (*table(list(_facts(foreseen, files)), "<<"), "")
    yield from (*_split_table(foreseen), "")
    cell_shape = (job.windows.time_depth, job.windows.batch_size) if job.windows else ()
    yield from feature_table(foreseen.features, cell_shape)
    if job.preprocessing_fn and not job.transform.reuse:
        yield "  What preprocessing_fn adds is known only to `run`; no shape or size here has it."
    if job.windows:
        for name, split in splits.items():
            yield from _first_windows(name, split)
        yield ""
        yield "  Cell [t, b] of window k is position b*S + k*T + t.   * reset   . padding"


def _facts(foreseen: Forecast, files: list[InputFile]) -> Iterator[tuple[str, str]]:
    job, reading, splits = foreseen.run.job, foreseen.reading, foreseen.splits.values()
    others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    yield "input", f"{files[0].path}{others} ({byte_size(sum(file.size for file in files))})"
    rejected = reading.rejected.total()
    if reading.is_whole:
        dropped = sum(split.dropped for split in splits)
        written = reading.rows - rejected - dropped
        parts = f"{written:,} written + {rejected:,} rejected + {dropped:,} dropped"
        yield "rows", f"{reading.rows:,} read = {parts}"
    else:
        sample = f"a sample, the first {reading.rows:,} rows ({rejected:,} rejected)"
        yield "rows", f"about {sum(split.rows for split in splits):,}, estimated from {sample}"
        yield "", "All counts are estimates, and vocabularies may turn out wider."
        if job.split and job.split.starts:
            yield "", "The splits have the sample's shares: far off if the input is in time order."
    if job.windows:
        shape = f"T = {counted(job.windows.time_depth, 'step')}"
        yield (
            "windows",
            f"{shape}, B = {counted(job.windows.batch_size, 'lane')}, end: {job.windows.end}",
        )
    size = byte_size(sum(split.bytes for split in splits))
    gzip = " before gzip" if job.output.compression == "gzip" else ""
    place = "" if job.output.path == NO_OUTPUT else f", in {job.output.path}"
    yield "output", f"about {size}{gzip}{place}"


def _split_table(foreseen: Forecast) -> list[str]:
    job, is_exact = foreseen.run.job, foreseen.reading.is_whole
    has_series = is_exact and (foreseen.run.has_series or job.sequence.max_gap is not None)
    described = []
    for name, split in foreseen.splits.items():
        cells = {"split": name, "rows": f"{'' if is_exact else '~'}{split.rows:,}"}
        if has_series:
            cells["series"] = f"{split.series:,}"
        if job.windows:
            layout = split.layout
            share = split.padding / max(layout.windows * layout.time_depth * layout.batch_size, 1)
            cells |= {
                "windows": f"{layout.windows:,}",
                "spacing": f"{layout.spacing:,}",
                "padding": f"{split.padding:,} ({share:.1%})",
                "dropped": f"{split.dropped:,}",
                "repeated": f"{split.repeated:,}",
            }
        record = byte_size(split.record_bytes) if split.layout.windows else "-"
        sizes = {"record": record, "shards": f"{split.shards:,}", "size": byte_size(split.bytes)}
        described.append(cells | sizes)
    rows = [list(described[0]), *(list(cells.values()) for cells in described)]
    return table(rows, "<" + ">" * (len(rows[0]) - 1))


def _first_windows(name: str, split: SplitForecast) -> Iterator[str]:
    for number in range(min(split.layout.windows, _WINDOWS_SHOWN)):
        positions = split.layout.positions(number, number + 1)[0]
        reset = positions == 0
        if split.stream:
            reset = split.stream.starts_series[positions]
            positions = np.where(split.stream.ids[positions] < 0, -1, positions)
        reset[0] |= number == 0
        yield from ("", f"  Positions in window {number} of {name}")
        yield from grid(positions, reset, np.ones_like(reset), _STEPS_SHOWN)
