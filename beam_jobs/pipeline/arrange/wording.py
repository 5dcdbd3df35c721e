"""What the user is told of series whose rows do not follow one another cleanly."""

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, keys, provenance
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.errors import DataError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.memory import is_unordered
from beam_jobs.inputs.values.batch import printable
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.inserting import MOST_PER_ROW
from beam_jobs.transforms.arrays import exact


def ties(run: Run, census: InputCounts, count: int, pair: pa.Table) -> str:
    """`pair` is the first two rows that tie."""
    columns = " and ".join(repr(key.column) for key in run.job.sequence.order_by)
    return (
        f"sequence.order_by: {count:,} row{' has' if count == 1 else 's have'} the same {columns} "
        f"as another of the series, so such ties stay in input order. The first: "
        f"{_values(run, pair, 1)}{_series(run, pair)}{_places(run, census, pair)}. "
        f"{_tie_advice(run)}"
    )


def misfit(run: Run, census: InputCounts, pair: pa.Table, is_tie: bool) -> DataError:
    every, where = run.job.sequence.every, f"{_series(run, pair)}{_places(run, census, pair)}"
    if is_tie:
        return DataError(
            f"sequence.every is {every}, but two rows stand on the step {_values(run, pair, 1)}"
            f"{where}. {_tie_advice(run)}"
        )
    return DataError(
        f"sequence.every is {every}, but {_values(run, pair, 1)} is off that grid: it is no whole "
        f"number of steps after {_values(run, pair, 0)}{where}. Mend the row, give a finer step, "
        "or leave out `every`."
    )


def too_many_inserted(
    run: Run, census: InputCounts, inserted: float, rows: int, pair: pa.Table
) -> DataError:
    """`pair` is the rows on either side of the widest gap."""
    return DataError(
        f"sequence.every: {run.job.sequence.every} would insert {inserted:,.0f} rows among "
        f"{rows:,}, and the limit is {MOST_PER_ROW} for each. The widest gap is from "
        f"{_values(run, pair, 0)} to {_values(run, pair, 1)}{_series(run, pair)}"
        f"{_places(run, census, pair)}. Set a `sequence.max_gap` below it, so that such a gap "
        "breaks the series and is not filled; or check that `every` is the data's own step."
    )


def unfilled(run: Run, names: list[str]) -> str:
    return (
        f"sequence.every: in inserted rows, {', '.join(map(repr, names))} will be 0 before "
        "scaling, which may lie far from the real values. Give `fill: previous` or `fill: mean`."
    )


def _tie_advice(run: Run) -> str:
    advice = "If they belong to different series, name the column that tells those apart in "
    advice += "`sequence.series_by`"
    if any(column.dtype == "time" for column in keys.order_columns(run)):
        advice += "; if a clock was put back, give the times with their UTC offset"
    return advice + ("." if run.job.sequence.every else "; else add a column to `order_by`.")


def _series(run: Run, rows: pa.Table) -> str:
    named = zip(run.job.sequence.series_by, run.columns_named("key/"), strict=True)
    key = ", ".join(f"{source} = {printable(rows[name][0])!r}" for source, name in named)
    return key and f" in the series {key}"


def _places(run: Run, census: InputCounts, rows: pa.Table) -> str:
    if is_unordered(run.job):
        return ""
    places = (provenance.place_of(run.work, each) for each in rows[ID].to_pylist())
    return f" ({' and '.join(places)})"


def _values(run: Run, rows: pa.Table, row: int) -> str:
    columns = keys.order_columns(run)
    return " ".join(_value(column, blocks.column(rows[row:], column.name)) for column in columns)


def _value(column: Column, values: pa.Array) -> str:
    if values.type != exact.TYPE:
        return repr(printable(values[0]))
    nearest, rest = exact.from_arrow(values)[0].tolist()
    if column.dtype not in ("time", "clock"):
        number = np.float32(nearest) if column.is_float32 else nearest
        return str(number if nearest % 1 else int(nearest) + int(rest))
    date, _, clock = str(np.datetime64(int(nearest) + int(rest), "us")).partition("T")
    clock = clock.removesuffix(".000000")
    return clock if column.dtype == "clock" else f"{date} {clock}" if nearest % exact.DAY else date
