"""`beam-jobs plan`, and `beam_jobs.plan`, which gives the same as a value."""

import html
import os
from collections.abc import Iterator, Sequence
from typing import Any

from beam_jobs import inputs, storage
from beam_jobs.cli.terminal import (
    feature_table,
    figure_lines,
    print_lines,
    print_warnings,
    split_table,
    table,
)
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset import text
from beam_jobs.errors import JobError
from beam_jobs.job import preparation
from beam_jobs.tools import wording
from beam_jobs.tools.plan import Preview, SplitPreview, preview
from beam_jobs.tools.wording import byte_size, counted, printable

_NO_OUTPUT = "/beam-jobs-has-no-output"  # a job must have one, even if nothing is to be written
_STEPS_SHOWN = 10


class Plan(dict[str, Any]):
    """What a run would write, as a dict that is shown as a page.

    Its keys are `exact`, `rows`, `splits`, `features`, `scratch_bytes` and `warnings`.
    """

    def __init__(self, found: Preview) -> None:
        element = found.layout.element(found.features)
        super().__init__(
            exact=found.is_exact,
            rows=_rows(found),
            splits={name: _numbers(split) for name, split in found.splits.items()},
            features={n: {"dtype": f.dtype, "shape": list(f.shape)} for n, f in element.items()},
            scratch_bytes=found.scratch_bytes,
            warnings=list(found.warnings),
        )
        self._lines = [*_lines(found), *(f"warning: {warning}" for warning in found.warnings)]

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
        return Plan(_preview(job, []))
    run = preparation.declare(preparation.read_job_for_data(job, {"output": _NO_OUTPUT}))
    with inputs.spilled(data, names=run.source_names) as files:
        return Plan(preview(run, files))


def execute(job: str, overrides: Sequence[tuple[str, Any]]) -> None:
    found = _preview(job, overrides)
    print_lines(_lines(found))
    print_warnings(found.warnings)


def _preview(source: JobSource, overrides: Sequence[tuple[str, Any]]) -> Preview:
    try:
        job = read_job(source, overrides)
    except JobError:  # any fault but a missing output is raised again
        job = read_job(source, [*overrides, ("output.path", _NO_OUTPUT)])
    job_file = storage.absolute(source) if isinstance(source, str | os.PathLike) else None
    return preview(preparation.declare(job), preparation.find_input(job, job_file))


def _rows(found: Preview) -> dict[str, int]:
    return found.rows.counts(found.job.model_dump(exclude_defaults=True))


def _numbers(split: SplitPreview) -> dict[str, Any]:
    plan, extent = split.plan, split.extent
    return {
        "rows": split.rows,
        "series": extent.series,
        "first_time": extent.spelled(extent.first_time),
        "last_time": extent.spelled(extent.last_time),
        "records": plan.grid.windows,
        **{name: count for name, count in plan.counts.items() if name == "samples"},
        "dropped": plan.dropped,
        "shards": split.shards,
        "bytes": split.bytes,
    }


def _lines(found: Preview) -> Iterator[str]:
    yield "Plan (nothing is written)"
    yield from (*table(list(_facts(found)), "<<"), "")
    yield from (*split_table(_split_rows(found)), "")
    yield from feature_table(found.layout.element(found.features))
    if found.job.preprocessing_fn and not found.job.transform.reuse:
        yield "  What preprocessing_fn adds is known only to `run`; no shape or size here has it."
    yield ""
    yield from figure_lines(next(iter(found.splits.values())).plan.figures, _STEPS_SHOWN)


def _facts(found: Preview) -> Iterator[tuple[str, str]]:
    job, files, rows = found.job, found.read.files, _rows(found)
    total = sum(split.rows for split in found.splits.values())
    yield "input", wording.files(files[0].path, len(files), sum(file.size for file in files))
    if found.is_exact:
        yield "rows", wording.row_sums(rows)
    else:
        kinds = ("rejected", "filtered", "merged", "inserted")
        fates = ", ".join(f"{rows[kind]:,} {kind}" for kind in kinds if kind in rows)
        yield "rows", f"about {total:,}, estimated from the first {rows['read']:,} ({fates})"
        yield "", "Series and times are those of these rows, and vocabularies may turn out wider."
        if job.split and not job.split.fractions:
            yield "", "The splits have these rows' shares: far off if the input is in time order."
    if job.sequence.every:
        zone = f", in {job.input.timezone}" * bool(job.input.timezone)
        steps = counted(total, "step") if found.is_exact else f"about {total:,} steps"
        yield "steps", f"{steps} of {job.sequence.every}{zone}"
    for name, share in found.unmatched.items():
        yield "join", f"{name}: {share:.1%} of the rows have no match"
    if found.read.documents:
        yield from (
            ("" if n else "text", line) for n, line in enumerate(text.summary(found.read.documents))
        )
    elif job.input.has_steps:
        sources = counted(sum(found.read.file_source_rows), "source row")
        yield "source", f"{counted(rows['read'], 'step')} read from {sources}; each is a row"
    if found.layout.settings:
        yield found.layout.name, wording.settings(found.layout.settings)
    size = byte_size(sum(split.bytes for split in found.splits.values()))
    gzip = " before gzip" if job.output.compression == "gzip" else ""
    place = "" if job.output.path == _NO_OUTPUT else f", in {job.output.path}"
    yield "output", f"about {size}{gzip}{place}"
    yield "scratch", f"about {byte_size(found.scratch_bytes)} more while the job runs"


def _split_rows(found: Preview) -> list[dict[str, str]]:
    about, numbers = "" if found.is_exact else "~", [_numbers(s) for s in found.splits.values()]
    ends = [(own["first_time"], own["last_time"]) for own in numbers]
    spans, rows = wording.time_spans(ends, found.job.input.timezone), []
    for (name, split), span in zip(found.splits.items(), spans, strict=True):
        counts = {"rows": split.rows, "series": f"{split.extent.series:,}", **split.plan.counts}
        counts["shards"] = split.shards
        cells = {k: n if isinstance(n, str) else f"{about}{n:,}" for k, n in counts.items()}
        rows.append({"split": name, **span, **cells, "size": byte_size(split.bytes)})
    return wording.without_blank_columns(rows)
