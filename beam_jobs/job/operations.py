"""The row operations that a job asks for, in the order in which they run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from beam_jobs.config import Job
from beam_jobs.errors import JobError, option
from beam_jobs.inputs.columns import JOIN_KEY, Column, feature_column, length_column
from beam_jobs.inputs.joins import Side, joined_bytes
from beam_jobs.inputs.values.times import EPOCH_UNITS
from beam_jobs.job import thresholds
from beam_jobs.job.days import Earlier, saved_columns
from beam_jobs.transforms.rows import split
from beam_jobs.transforms.rows.aggregate import Aggregate
from beam_jobs.transforms.rows.carry import DropCarried, RestoreCarried
from beam_jobs.transforms.rows.checks import NoHoles, NoOverlap, NoTies, RequireValues
from beam_jobs.transforms.rows.empty_rows import EmptyRows, TimeCell
from beam_jobs.transforms.rows.fill import FillConstant, FillPrevious
from beam_jobs.transforms.rows.insert import Insert
from beam_jobs.transforms.rows.join import LeftJoin
from beam_jobs.transforms.rows.keys import MinRows, NumberKeys, NumberSeries
from beam_jobs.transforms.rows.measure_text import MeasureText
from beam_jobs.transforms.rows.operation import Operation
from beam_jobs.transforms.rows.segments import NumberSegments
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.until import Extend, Trim

# The rows that may be inserted for each real one, and those that may be in any case.
_MOST_INSERTED, _MOST_INSERTED_AMONG_EVENTS = (100, 10_000), (1_000, 100_000)
_YEAR_1900 = int(np.datetime64("1900-01-01", "us").astype(np.int64))  # the day of a bare clock time


def operations(
    job: Job,
    columns: Sequence[Column],
    sides: Sequence[Side] = (),
    has_segments: bool = True,
    has_series_ids: bool = True,
    must_match: bool = True,
    earlier: Earlier | None = None,
    added_fills: Mapping[str, object] | None = None,
) -> list[Operation]:
    """The job's row operations, in order. Raises if the job does not fit its columns.

    With `must_match`, a join must match some row. `added_fills` are those that the graph lacks.
    """
    make, sequence, features = _Maker(job, columns, sides), job.sequence, job.features.items()
    series, end = make.series, thresholds.until(job, columns)
    filled = tuple(name for name, feature in features if feature.fill == "previous")
    # With `every`, inserting checks the times itself.
    checks_times = sequence.order_by and not (sequence.irregular or sequence.every)
    load = earlier and earlier.last_rows and earlier.last_rows.last_rows
    joined = tuple(saved_columns(job, [column for side in sides for column in side.columns]))
    listed: list[Any] = [
        sequence.min_rows and [MinRows(series, sequence.min_rows)],
        end and [Trim(series, make.grid, end)],
        make.joins(is_aggregated=True, must_match=must_match),
        sequence.until and [Extend(make.empty_rows, make.grid, end)],
        job.aggregates and [make.aggregate()],
        sequence.every and [make.insert()],
        make.joins(is_aggregated=False, must_match=must_match),
        load and joined and [RestoreCarried(load, joined)],
        filled and [FillPrevious(series, filled, make.lengths)],
        added_fills and [FillConstant(added_fills)],
        (sequence.every or job.input.join) and [make.require_values()],
        checks_times and job.needs_order and [NoTies(series)],
        checks_times and job.joins_rows and not series.max_gap and [NoHoles(series)],
        not load and _may_overlap(job, series) and [NoOverlap(series, job.split_names)],
        has_segments and [NumberSegments(series)],
        series.keys
        and [NumberKeys(series, has_series_ids, earlier.keys.read if earlier else None)],
        has_series_ids and not series.keys and [NumberSeries(series)],
        load and [DropCarried()],
        job.split and [make.split()],
        not job.samples and (spread := make.spread_text()) and [MeasureText(spread)],
    ]
    chosen = [operation for wanted in listed if wanted for operation in wanted]
    if load:
        _check_crossing(chosen)
    return chosen


def _check_crossing(chosen: Sequence[Operation]) -> None:
    for operation in chosen:
        if operation.looks_back and not operation.crosses_days:
            raise JobError(
                f"{type(operation).__name__} needs more of the day before than each key's last "
                f"row, so series cannot go on through {option('after')}."
            )


def _may_overlap(job: Job, series: Series) -> bool:
    """Whether files name the splits, and a key and a time say which row one of theirs is.

    Plain numbers do not, as they often count from 0 in each recording.
    """
    sequence = job.sequence
    is_dated = (
        bool(series.order)
        and series.order[0].kind == "time"
        and series.order == series.time_columns
    )
    is_keyed = not (
        sequence.series_per_file
        or sequence.starts_when
        or sequence.ends_when
        or job.input.has_steps
    )
    has_splits = len(job.input.split_names) > 1
    return has_splits and job.needs_order and is_dated and is_keyed and not sequence.irregular


class _Maker:
    """Works out the operations' arguments from a job and its columns."""

    def __init__(self, job: Job, columns: Sequence[Column], sides: Sequence[Side]) -> None:
        self._job, self._columns, self._sides = job, columns, sides
        self._features = {feature_column(name): each for name, each in job.features.items()}
        self._side_of = {column.name: side for side in sides for column in side.columns}
        self._time_columns = thresholds.time_columns(columns)
        self.series = thresholds.series_of(job, columns)
        self.lengths = {
            feature_column(name): length_column(name)
            for name, feature in job.features.items()
            if feature.max_length
        }
        if job.sequence.every:
            self.grid = thresholds.grid_of(job, columns)
            self.empty_rows = self._empty_rows()

    def aggregate(self) -> Aggregate:
        functions = {n: each.aggregate for n, each in self._features.items() if each.aggregate}
        lengths = {name: length for name, length in self.lengths.items() if name in functions}
        return Aggregate(self.empty_rows, self.grid, functions, lengths)

    def check_aggregates(self) -> None:
        """Refuses features that have no one value in a step."""
        known = {cell.column for cell in self.empty_rows.from_time} | self._side_of.keys()
        keys = set(self._job.sequence.series_by)
        lacking = [
            column.setting
            for column in self._columns
            if column.name in self._features
            and not self._features[column.name].aggregate
            and column.name not in known
            and not keys >= set(column.source_names)
        ]
        if lacking:
            raise JobError(
                f"{', '.join(lacking[:20])}: the rows of each step are merged, so this needs an "
                "`aggregate` too, such as `last`. Only what follows from the time, the key or a "
                "join needs none."
            )

    def insert(self) -> Insert:
        job = self._job
        is_sparse = job.aggregates or job.sequence.until
        most = _MOST_INSERTED_AMONG_EVENTS if is_sparse else _MOST_INSERTED
        every, joined = job.sequence.every or "", joined_bytes(self._sides)
        return Insert(self.empty_rows, self.grid, every, *most, joined)

    def joins(self, is_aggregated: bool, must_match: bool) -> Iterator[LeftJoin]:
        """The joins that come before aggregating, or those that come after.

        What is to be aggregated is joined to the source rows, and the rest to the final ones.
        """
        for side in self._sides:
            if own := [c for c in side.columns if self._is_aggregated(c) == is_aggregated]:
                yield LeftJoin(
                    self.series,
                    side.name + " (before aggregating)" * is_aggregated,
                    side.load,
                    side.ours,
                    tuple(column.name for column in own),
                    is_as_of=side.as_of is not None,
                    must_match=must_match,
                    added_bytes=sum(column.working_bytes for column in own),
                )

    def require_values(self) -> RequireValues:
        causes = {}
        for name, feature in self._job.features.items():
            if feature.fill is None and feature.value_dtype != "string":
                side = self._side_of.get(feature_column(name))
                causes[name] = "`sequence.every` inserts a row"
                if feature.aggregate:
                    causes[name] = f"a step has nothing to take the {feature.aggregate} of"
                elif side:
                    causes[name] = f"{side.name} has none to give"
        features = self._job.features.items()
        logged = [n for n, each in features if each.aggregate and each.log]
        return RequireValues(self.series, causes, logged)

    def spread_text(self) -> tuple[str, ...]:
        """The features of plain text that a join or a fill puts into rows after they are read."""
        return tuple(
            name
            for name, feature in self._job.features.items()
            if (feature.fill == "previous" or feature_column(name) in self._side_of)
            and feature.encoding.loaded_dtype == "string"
        )

    def split(self) -> Operation:
        rule, series = self._job.split, self.series
        assert rule
        fractions = tuple(Fraction(share) for share in (rule.fractions or {}).values())
        if rule.by == "row":
            return split.SplitByRow(fractions)
        if rule.by == "series":
            return split.SplitSeries(series, fractions)
        if rule.starts:
            return split.SplitAtStarts(series, thresholds.split_starts(self._job, self._columns))
        if rule.last or rule.per_series or not series.order:
            return split.SplitByLength(series, fractions, tuple((rule.last or {}).values()))
        return split.SplitAtOneTime(series, fractions)

    def _is_aggregated(self, column: Column) -> bool:
        feature = self._features.get(feature_column(column.name.partition("/")[2]))
        return bool(feature and feature.aggregate and not column.name.startswith(JOIN_KEY))

    def _empty_rows(self) -> EmptyRows:
        job, from_key, from_time = self._job, {}, list[TimeCell]()
        for column in self._columns:
            if not column.name.startswith((feature_column(""), length_column(""), JOIN_KEY)):
                continue
            is_free = not self._is_aggregated(column) and column.name not in self._side_of
            sources = _source_of_each_element(column) if is_free else []
            keys = job.sequence.series_by
            from_key[column.name] = tuple(n for n, name in enumerate(sources) if name in keys)
            from_time += self._time_cells(column, sources)
        totals = [n for n, each in self._features.items() if each.aggregate in ("sum", "count")]
        zeroed = frozenset((*totals, *self.lengths.values()))
        has_draws = bool(job.shuffle or (job.split and job.split.by == "row"))
        return EmptyRows(self.series, from_key, tuple(from_time), zeroed, has_draws)

    def _time_cells(self, column: Column, sources: Sequence[str]) -> Iterator[TimeCell]:
        if column.dtype in ("string", "bool") or column.decode or column.max_length:
            return
        for part, order in enumerate(self._time_columns):
            if order.source_names[0] in sources and (reading := _time_reading(column, order)):
                places = (n for n, name in enumerate(sources) if name == order.source_names[0])
                yield from (TimeCell(column.name, n, part, *reading) for n in places)


def _source_of_each_element(column: Column) -> list[str]:
    if not isinstance(names := column.sources, tuple):
        return []
    widths = column.widths or [column.size // len(names)] * len(names)
    if sum(widths) != column.size:  # several columns of tokens, joined into one text
        return []
    return [name for name, width in zip(names, widths, strict=True) for _ in range(width)]


def _time_reading(column: Column, order: Column) -> tuple[float, int, str | None] | None:
    """The scale, shift and digits by which a column follows from the time, if it does."""
    is_time, spelling = column.dtype == "timestamp", order.time_format or ""
    if order.dtype in ("number", "order"):
        unit = EPOCH_UNITS.get(column.time_format or "") if is_time else 1000
        return (unit / 1000, 0, None) if unit else None
    if is_time:
        return 1, _YEAR_1900 * order.is_clock, None
    if spelling in EPOCH_UNITS:
        return 1000 / EPOCH_UNITS[spelling], 0, None
    return (1, 0, spelling) if re.fullmatch("(%[YymdjHMS])+", spelling) else None


def check(
    job: Job, columns: Sequence[Column], sides: Sequence[Side], earlier: Earlier | None = None
) -> None:
    """Raises if the job's operations do not fit the columns that its input turned out to have."""
    operations(job, columns, sides, earlier=earlier)
    if job.aggregates and all(column.dtype != "order" for column in columns):
        _Maker(job, columns, sides).check_aggregates()
