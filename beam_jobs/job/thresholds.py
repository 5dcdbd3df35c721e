"""`max_gap` and `split.starts`, in the units that the `order_by` column turned out to have."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from beam_jobs.config import Job
from beam_jobs.config.scalars import parse_duration, parse_number, parse_time
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from transforms.arrays import exact

ORDER_COLUMN = "order/0"


def max_gap(job: Job, columns: Sequence[Column]) -> float | None:
    text = job.sequence.max_gap
    if text is None:
        return None
    column, duration = _order_column(columns), parse_duration(text)
    if column.dtype == "time" and duration is None:
        raise JobError(
            f"sequence.max_gap: `order_by` holds times; give {text} a unit, such as {text}s."
        )
    if column.dtype == "number" and duration is not None:
        raise JobError(
            f"sequence.max_gap: `order_by` holds plain numbers, whose unit is unknown. Give the "
            f"gap as a number too; if they are seconds, {text} is {duration / 10**6}."
        )
    return float(Decimal(text) if duration is None else duration)


def split_starts(job: Job, columns: Sequence[Column]) -> pa.Table | None:
    """The starts of the splits after train, as written, typed as the order column is."""
    if not job.split or not job.split.starts:
        return None
    column, starts = _order_column(columns), job.split.starts
    if column.dtype == "string":
        values = pa.array(starts.values(), pa.large_string()).cast(pa.large_binary())
    else:
        values = exact.to_arrow(np.stack([_parse(n, text, column) for n, text in starts.items()]))
    if len(set(map(str, values.to_pylist()))) < len(values):
        raise JobError("split.starts: two splits start at the same value.")
    return pa.table({ORDER_COLUMN: values})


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
    return exact.from_decimal(value)


def _order_column(columns: Sequence[Column]) -> Column:
    return next(column for column in columns if column.name == ORDER_COLUMN)
