"""`max_gap`, `every` and `split.starts`, in the units that `order_by` turned out to have."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from beam_jobs.config import Job
from beam_jobs.config.scalars import parse_duration, parse_number, parse_time
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.transforms.arrays import exact


def time_columns(columns: Sequence[Column]) -> list[Column]:
    """The first column of `order_by`, and a time of day that completes it."""
    first, *rest = (column for column in columns if column.name.startswith("order/"))
    has_clock = first.dtype == "time" and rest and _is_clock(rest[0])
    return [first, rest[0]] if has_clock else [first]


def _is_clock(column: Column) -> bool:
    fields = set(re.findall("%(.)", column.time_format or ""))
    return column.dtype == "clock" or (bool(fields) and fields <= set("HIMSfpRT"))


def since_midnight(clock: np.ndarray) -> np.ndarray:
    """Of exact times of day. Those with a `format` were read as times of 1900-01-01."""
    total = clock.sum(axis=1)
    return np.where(total < 0, total % exact.DAY, total)


def max_gap(job: Job, columns: Sequence[Column]) -> float | None:
    text = job.sequence.max_gap
    return None if text is None else _distance("max_gap", text, columns)


def every(job: Job, columns: Sequence[Column]) -> float:
    assert job.sequence.every
    return _distance("every", job.sequence.every, columns)


def check(job: Job, columns: Sequence[Column]) -> None:
    gap = max_gap(job, columns)
    split_starts(job, columns)
    if job.sequence.every and every(job, columns) > (math.inf if gap is None else gap):
        raise JobError(
            f"sequence.max_gap is {job.sequence.max_gap}, less than the step of "
            f"{job.sequence.every} in `every`, so each row would be a series of its own."
        )


def _distance(key: str, text: str, columns: Sequence[Column]) -> float:
    column, duration = time_columns(columns)[0], parse_duration(text)
    if column.dtype in ("time", "clock") and duration is None:
        raise JobError(
            f"sequence.{key}: `order_by` holds times; give {text} a unit, such as {text}s."
        )
    if column.dtype == "number" and duration is not None:
        raise JobError(
            f"sequence.{key}: `order_by` holds plain numbers, whose unit is unknown. Give `{key}` "
            f"as a number too; if they are seconds, {text} is {duration / 10**6}."
        )
    return float(Decimal(text) if duration is None else duration)


def split_starts(job: Job, columns: Sequence[Column]) -> pa.Table | None:
    """The starts of the splits after train, as written, typed as the order column is."""
    if not job.split or not job.split.starts:
        return None
    column, starts = time_columns(columns)[0], job.split.starts
    if column.dtype == "string":
        values = pa.array(starts.values(), pa.large_string()).cast(pa.large_binary())
    else:
        values = exact.to_arrow(np.stack([_parse(n, text, column) for n, text in starts.items()]))
    if len(set(map(str, values.to_pylist()))) < len(values):
        raise JobError("split.starts: two splits start at the same value.")
    return pa.table({column.name: values})


def _parse(split: str, text: str, column: Column) -> np.ndarray:
    number = None if column.dtype == "time" else parse_number(text)
    time = None if column.dtype == "number" else parse_time(text, column.time_format)
    value = time if number is None else number
    if value is None:
        example = (
            "a number"
            if column.dtype == "number"
            else "a time such as 2015-01-31 or 2015-01-31T12:00"
        )
        raise JobError(
            f"split.starts.{split}: to compare with `order_by`, {text!r} must be {example}."
        )
    pair = exact.from_decimal(value)
    # In float32, the row that was meant to be at 0.7 is a hair below it.
    return (
        exact.add(pair[None], -exact.rounding(pair[None], True))[0] if column.is_float32 else pair
    )
