"""`every`, `max_gap`, `until` and `split.starts`, in the units that `order_by` turns out to have.

Until the input's head has settled the columns, any unit passes.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from beam_jobs.config import Job
from beam_jobs.config.scalars import parse_number, parse_step, parse_time
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.series import Ordering, Series
from beam_jobs.transforms.rows.split import Limit
from beam_jobs.transforms.rows.until import Time


def time_columns(columns: Sequence[Column]) -> list[Column]:
    """The first column of `order_by`, and a time of day that completes it."""
    order = [column for column in columns if column.name.startswith("order/")]
    return order[: 2 if len(order) > 1 and order[0].dtype == "time" and order[1].is_clock else 1]


def order_kinds(columns: Sequence[Column]) -> tuple[str, ...]:
    """What each column of `order_by` holds; nothing if no row has shown that."""
    kinds = tuple(
        "clock" if c.is_clock else c.dtype for c in columns if c.name.startswith("order/")
    )
    return () if "order" in kinds else kinds


def with_order(columns: Sequence[Column], kinds: Sequence[str]) -> tuple[Column, ...]:
    """The columns, with the `order_kinds` that an earlier input has shown."""
    dtypes = {f"order/{number}": kind for number, kind in enumerate(kinds)}
    return tuple(replace(column, dtype=dtypes.get(column.name, column.dtype)) for column in columns)


def check_order(columns: Sequence[Column], kinds: Sequence[str], ours: str, theirs: str) -> None:
    """Raises unless `order_by` holds in `ours` the `kinds` that it held in `theirs`."""
    for own, other in zip(order_kinds(columns), kinds, strict=False):
        if own != other:
            raise JobError(
                f"sequence.order_by holds {own}s in {ours}, but {other}s in {theirs}. Spell the "
                "column alike in both, or give its `format`."
            )


def series_of(job: Job, columns: Sequence[Column]) -> Series:
    order = (
        Ordering(c.name, c.source_names[0], "clock" if c.is_clock else c.dtype, c.is_float32)
        for c in columns
        if c.name.startswith("order/")
    )
    gap = _grid("max_gap", job, columns) if job.sequence.max_gap else None
    has_clock = len(time_columns(columns)) == 2
    return Series(job.sequence.series_by, tuple(order), has_clock, job.input.timezone, gap)


def grid_of(job: Job, columns: Sequence[Column]) -> Grid:
    """The steps of `every`."""
    grid = replace(_grid("every", job, columns), is_aligned=job.aggregates)
    gap = job.sequence.max_gap
    if gap and grid.usual_length > _grid("max_gap", job, columns).usual_length:
        raise JobError(
            f"sequence.max_gap is {gap}, less than the step of {job.sequence.every} in `every`, so "
            "each row would be a series of its own."
        )
    return grid


def _grid(key: str, job: Job, columns: Sequence[Column]) -> Grid:
    column, text = time_columns(columns)[0], getattr(job.sequence, key)
    step = parse_step(text)
    assert step
    amount, unit = step
    if column.dtype in ("time", "clock") and not unit:
        raise JobError(
            f"sequence.{key}: `order_by` holds times; give {text} a unit, such as {text}s."
        )
    zone = None if column.is_clock else job.input.timezone
    grid = Grid(Fraction(amount), unit, zone, is_float32=column.is_float32)
    if column.dtype == "number" and unit:
        name = column.source_names[0]
        seconds = f"; if they are seconds, {text} is {grid.usual_length / 10**6:.12g}"
        spelling = {"y": "'%Y'", "q": "'%Y%m'", "mo": "'%Y%m'"}.get(unit)
        raise JobError(
            f"sequence.{key}: `order_by` holds plain numbers, whose unit is unknown. Give `{key}` "
            f"as a number too{'' if spelling else seconds}. If they are times, give their "
            f"`format`, as in {{column: {name}, format: {spelling or 's'}}}."
            + " A time that is spread over several columns must first be put into one."
            * (len(job.sequence.order_by) > 1)
        )
    if unit and grid.usual_length > 2**62:
        raise JobError(f"sequence.{key}: {text} is longer than any span of times.")
    return grid


def until(job: Job, columns: Sequence[Column]) -> Time | None:
    """The time that `until` names, unless that is the end."""
    text = job.sequence.until
    if text is None or text == "end":
        return None
    nearest, rest = _parse("sequence.until", text, time_columns(columns)[0]).tolist()
    return nearest, rest


def split_starts(job: Job, columns: Sequence[Column]) -> tuple[Limit, ...]:
    """The starts of the splits after train, as they are written."""
    starts = job.split and job.split.starts or {}
    limits = tuple(_start(job, columns, name, text) for name, text in starts.items())
    if len(set(limits)) < len(limits):
        raise JobError("split.starts: two splits start at the same value.")
    return limits


def _start(job: Job, columns: Sequence[Column], split: str, text: str) -> Limit:
    column, key = time_columns(columns)[0], f"split.starts.{split}"
    if column.dtype == "string":
        return (text.encode(),)
    time = _parse(key, text, column)[None]
    if job.aggregates and column.dtype != "order":
        grid = grid_of(job, columns)
        if (grid.starts(grid.numbers(time)) != time).any():
            raise JobError(
                f"{key}: {text} lies inside a step of {job.sequence.every}, whose rows "
                "`aggregate` would merge across two splits. Give the start of a step."
            )
    if column.is_float32:  # the row that was meant to be at 0.7 is a hair below it
        time = exact.add(time, -exact.rounding(time, True))
    return tuple(time[0].tolist())


def _parse(key: str, text: str, column: Column) -> np.ndarray:
    number = None if column.dtype == "time" else parse_number(text)
    time = (
        None if column.dtype == "number" else parse_time(text, column.time_format, column.timezone)
    )
    value = time if number is None else number
    if value is None:
        example = "a time such as 2015-01-31 or 2015-01-31T12:00"
        raise JobError(
            f"{key}: to compare with `order_by`, {text!r} must be "
            f"{'a number' if column.dtype == 'number' else example}."
        )
    return exact.from_decimal(value)
