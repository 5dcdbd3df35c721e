"""The layout that a job asks for, and the sizes that follow from it."""

import dataclasses
from collections.abc import Mapping, Sequence

from beam_jobs import limits
from beam_jobs.config import Job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.index import MAX_CELLS
from beam_jobs.dataset.layouts import (
    PackLayout,
    RecordLayout,
    RowLayout,
    SampleLayout,
    WindowLayout,
)
from beam_jobs.dataset.layouts.samples.layout import MADE_UP
from beam_jobs.dataset.manifest import Feature, Samples, Windows
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import Column, feature_column
from beam_jobs.inputs.values.times import EPOCH_UNITS
from beam_jobs.job import thresholds
from beam_jobs.transforms.sequence.cursors import RecordGrid, ceil_div

_MOST_CELLS = 1 << 23  # in one record; the writer needs 70 bytes for each, and more for padding
_MOST_PASSES, _MOST_CELLS_IN_MORE_PASSES = 1000, 10**10  # of `end: wrap` over a stream

# A sample costs a whole record where that has to be inflated, and else only at the first touch.
_SAMPLE_RECORD_BYTES = {"none": 256 << 10, "gzip": 64 << 10}
_SAMPLE_ENTRY_BYTES = 8 << 10  # the least per feature, so that wide tables fill their records
_NOTABLE_OUTPUT_BYTES = 100_000
_NOTABLE_GROWTH = 20


def of_job(
    job: Job,
    features: Mapping[str, Feature],
    text_bytes: Mapping[str, float] | None = None,
    columns: Sequence[Column] = (),
    next_id: int = 2**63,
) -> RecordLayout:
    """The layout that a job asks for. Refuses records that are too large.

    What is not known yet of the input can be left out. `text_bytes` gives the mean length of a
    row's plain text.
    """
    has_series_ids = any(feature.scale_by for feature in job.features.values())
    layout: RecordLayout = RowLayout(bool(job.targets or job.sequence.every), has_series_ids)
    if given := job.windows:
        keys = {key.name: getattr(given, key.name) for key in dataclasses.fields(Windows)}
        layout = WindowLayout(
            Windows(**keys), given.inter_cursor_space, given.count, has_series_ids
        )
    elif job.samples:
        samples = _samples(job, features, columns, next_id)
        layout = _with_full_records(job, samples, features, text_bytes or {})
    check_record(layout, layout.record_bytes(features, text_bytes or {}))
    return layout


def _samples(
    job: Job, features: Mapping[str, Feature], columns: Sequence[Column], next_id: int
) -> Samples:
    assert job.samples
    own = [name for name, feature in features.items() if not feature.target_of]
    known = dict.fromkeys(job.samples.known)
    future = (
        [n for n in own if n not in known] if job.samples.future is None else job.samples.future
    )
    calendar, every = _calendar(job, columns) if columns and job.sequence.every else ((), None)
    return Samples(
        **job.samples.model_dump(exclude={"future", "known"}),
        known=tuple(known),
        future=tuple(dict.fromkeys(future)),
        record_rows=1,
        id_dtype="int32" if next_id <= 2**31 else "int64",
        made_up=made_up_names(job, features),
        time_order=_time_order(job, columns) if columns else (),
        order=thresholds.order_kinds(columns),
        calendar=calendar,
        every=every,
    )


def made_up_names(job: Job, features: Mapping[str, Feature]) -> tuple[str, ...]:
    """What a record of samples has a bit for: all that a fill or an inserted row can make up.

    With `every` that is all features, so that a later day may add a `fill` and keep the bits.
    """
    inserts = job.sequence.every is not None
    sources = {name for name, each in job.features.items() if inserts or each.makes_up_values}
    names = [n for n, each in features.items() if sources.intersection(each.computed_from or [n])]
    return (*names, MADE_UP) if inserts and names else tuple(names)


def _calendar(job: Job, columns: Sequence[Column]) -> tuple[tuple[str, ...], int | None]:
    """The calendar features that follow from the time, and the microseconds of a step."""
    order, *clock = thresholds.time_columns(columns)
    by_name = {column.name: column for column in columns}
    steps = {}
    for name, feature in job.features.items():
        column = by_name[feature_column(name)]
        source = clock[0] if clock and feature.calendar in ("hour", "minute") else order
        unit = EPOCH_UNITS.get(column.time_format or "") if order.dtype == "number" else 1000
        if feature.calendar and unit and column.source_names == source.source_names:
            steps[name] = round(thresholds.grid_of(job, columns).usual_length * unit / 1000)
    return tuple(steps), next(iter(steps.values()), None)


def _time_order(job: Job, columns: Sequence[Column]) -> tuple[str, ...]:
    if not job.split or job.split.by != "time":
        return ()
    if not (starts := thresholds.split_starts(job, columns)):
        return job.split_names
    later = zip(starts, job.split_names[1:], strict=True)
    return (TRAIN, *(name for _, name in sorted(later)))


def _with_full_records(
    job: Job, samples: Samples, features: Mapping[str, Feature], text_bytes: Mapping[str, float]
) -> RecordLayout:
    kind, unit = (PackLayout, samples.context) if samples.pack else (SampleLayout, 1)
    usual = max(_SAMPLE_RECORD_BYTES[job.output.compression], _SAMPLE_ENTRY_BYTES * len(features))
    rows = min(usual, job.output.shard_mb * 2**20) / kind(samples).row_bytes(features, text_bytes)
    return kind(dataclasses.replace(samples, record_rows=max(1, int(rows) // unit) * unit))


def check_record(layout: RecordLayout, size: int) -> None:
    cells = layout.cells_per_record
    if size > limits.OUTPUT_RECORD_BYTES:
        raise JobError(
            f"One record of {cells:,} rows would be {size / 1e9:.1f} GB "
            f"({size:,} bytes), but a tf.train.Example has a limit of 2 GB. Lower batch_size or "
            "time_depth, or store images as `dtype: uint8` without `scale`."
        )
    if cells > _MOST_CELLS:
        raise JobError(
            f"batch_size x time_depth is {cells:,}, and the limit on the rows of one window is "
            f"{_MOST_CELLS:,}. Lower either."
        )


def check_split(
    layout: RecordLayout, split: str, grid: RecordGrid, may_be_empty: bool
) -> list[str]:
    """Raises if the split would be empty, and returns warnings about what is legal but suspect."""
    cells = grid.windows * layout.cells_per_record
    if grid.wraps and cells > max(_MOST_CELLS_IN_MORE_PASSES, _MOST_PASSES * grid.length):
        raise JobError(
            f"windows.count: {grid.windows:,} windows would write each of the {grid.length:,} rows "
            f"of {split!r} {cells // grid.length:,} times. Past {_MOST_CELLS_IN_MORE_PASSES:,} "
            f"cells the limit is {_MOST_PASSES:,} times. To train longer, read the dataset again."
        )
    remarks = layout.remarks(split, grid) if grid.length else [f"The split {split!r} has no rows."]
    if not grid.windows and not may_be_empty:
        advice = "" if grid.length else " Check `split`, `input.where` and the split's files."
        raise DataError(
            f"{remarks[0]}{advice} For a split without records, run with --allow-empty "
            "(allow_empty=True in Python)."
        )
    return remarks


def shard_count(job: Job, layout: RecordLayout, records: int, size: int) -> int:
    fitting = min(int(job.output.shard_mb * 2**20 / size), MAX_CELLS // layout.cells_per_record)
    count = ceil_div(records, max(fitting, 1))
    # Workers take equal numbers of shards, and come in even numbers.
    return count if count <= 2 else min(count + count % 2, records)


def check_growth(input_bytes: int, output_bytes: int) -> list[str]:
    if not input_bytes or output_bytes < max(_NOTABLE_OUTPUT_BYTES, _NOTABLE_GROWTH * input_bytes):
        return []
    return [
        f"The output is about {output_bytes // input_bytes:,} times larger than the input. Look "
        "for dense one-hots, overlapping lanes or padding; or use `compression: gzip`."
    ]
