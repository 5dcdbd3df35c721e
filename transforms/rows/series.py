"""How a job's rows form series: which columns say so, and how each row follows the one before.

`before` is the row ahead of a table, or None. So a cut between tables needs no code of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.arrays import exact, zones
from beam_jobs.transforms.arrays.exact import DAY
from beam_jobs.transforms.rows import grid, tables
from beam_jobs.transforms.rows.operation import RowError
from beam_jobs.transforms.rows.tables import ID, INSERTED, ORIGIN, SPLIT

_SHOWN = 200  # bytes of a key, in a message


@dataclass(frozen=True)
class Ordering:
    """One column of `order_by`."""

    name: str
    source: str
    kind: str  # "time", "clock" (a time of day), "number" or "string"
    is_float32: bool = False


@dataclass(frozen=True)
class Series:
    key_sources: tuple[str, ...] = ()
    order: tuple[Ordering, ...] = ()
    has_clock: bool = False  # whether a time of day, second in `order`, completes a date
    zone: str | None = None
    max_gap: grid.Grid | None = None

    @property
    def keys(self) -> list[str]:
        return [f"key/{number}" for number in range(len(self.key_sources))]

    @property
    def time_columns(self) -> tuple[Ordering, ...]:
        """The columns that make up a row's time. There are none if rows are ordered by text."""
        return (
            ()
            if self.order and self.order[0].kind == "string"
            else self.order[: 1 + self.has_clock]
        )

    def labels(self, table: pa.Table) -> list[str]:
        """The columns that tell series apart, within one split of the input."""
        return [ORIGIN] * tables.has(table, ORIGIN) + self.keys

    def opens(self, table: pa.Table, before: pa.Table | None) -> bool:
        """Whether the table's first row starts a series."""
        names = [SPLIT, *self.labels(table)]
        return before is None or any(table[n][0].as_py() != before[n][0].as_py() for n in names)

    def firsts(self, table: pa.Table) -> np.ndarray:
        """The first row that the table has of each series."""
        found = (
            tables.changes(tables.column(table, name)) for name in (SPLIT, *self.labels(table))
        )
        return _union(np.zeros(1, np.int64), *found)

    def starts(self, table: pa.Table, before: pa.Table | None) -> np.ndarray:
        """The rows at which a series starts."""
        return self.firsts(table)[0 if self.opens(table, before) else 1 :]

    def breaks(self, table: pa.Table, before: pa.Table | None) -> np.ndarray:
        """The rows at which a series starts, or goes on after a step beyond `max_gap`."""
        starts = self.starts(table, before)
        if not self.max_gap:
            return starts
        is_real = ~np.append(tables.find_inserted(before or table[:1]), tables.find_inserted(table))
        is_gap = self.max_gap.is_exceeded(self.times_from(table, before))
        return _union(starts, np.flatnonzero(is_gap & is_real[:-1] & is_real[1:]))

    def times(self, table: pa.Table) -> np.ndarray:
        """The exact time of each row."""
        first, *clock = (exact.from_arrow(tables.column(table, c.name)) for c in self.time_columns)
        return exact.add(first, since_midnight(clock[0])) if clock else first

    def times_from(self, table: pa.Table, before: pa.Table | None) -> np.ndarray:
        """`times`, after that of the row before. Without such a row, the first stands in."""
        return np.concatenate([self.times(before or table[:1]), self.times(table)])

    def steps(self, table: pa.Table, before: pa.Table | None) -> np.ndarray:
        """The time from the row before to each row; 0 where a series starts."""
        times, steps = self.times(table), np.empty(table.num_rows)
        steps[0] = (times[0] - self.times(before or table[:1])[0]).sum()
        np.subtract(times[1:, 0], times[:-1, 0], out=steps[1:])
        if times[:, 1].any():
            steps[1:] += np.diff(times[:, 1])
        steps[self.starts(table, before)] = 0
        return steps

    def span(self, table: pa.Table, firsts: np.ndarray) -> tuple[float | None, float | None]:
        """The table's earliest and latest time, if it has times: microseconds, or plain numbers."""
        if not self.time_columns:
            return None, None
        times = self.times(table)
        outer = times[firsts], times[np.append(firsts[1:], table.num_rows) - 1]
        low, high = (own[np.lexsort(own.T[::-1])[n]] for own, n in zip(outer, (0, -1), strict=True))
        is_whole = self.order[0].kind != "number" or not (low[0] % 1 or high[0] % 1)
        first, last = (int(t[0]) + int(t[1]) if is_whole else float(t[0]) for t in (low, high))
        return first, last

    def time_parts(self, times: np.ndarray) -> list[np.ndarray]:
        """The values of the `time_columns` that make up `times`."""
        if not self.has_clock:
            return [times]
        moments = grid.micros(times)
        days = (zones.to_local(moments, self.zone) if self.zone else moments) // DAY * DAY
        days = zones.to_utc(days, self.zone)[0] if self.zone else days
        return [exact.from_integers(days), exact.add(times, -days.astype(float))]

    def order_values(self, table: pa.Table) -> list[np.ndarray]:
        """Arrays that compare as `order_by` does, the first one first."""
        found: list[np.ndarray] = []
        for each in self.order:
            array = tables.column(table, each.name)
            is_text = each.kind == "string"
            found += (
                [array.to_numpy(zero_copy_only=False)]
                if is_text
                else list(exact.from_arrow(array).T)
            )
        return found

    def pair(self, table: pa.Table, before: pa.Table | None, row: int) -> pa.Table:
        """A row below the one before it, for a message."""
        names = [ID, *self.keys, *(each.name for each in self.order)]
        names += [INSERTED] * tables.has(table, INSERTED)
        if before is None or row:
            rows = np.array([row - 1, row])
            return pa.table({n: tables.plain(tables.column(table, n), rows) for n in names})
        return tables.concat([before.select(names), tables.row(table.select(names), 0)])

    def error(self, problem: str, rows: pa.Table, advice: str) -> RowError:
        """An error that gives `problem`, the series of `rows`, and their places in the input."""
        named = zip(self.key_sources, self.keys, strict=True)
        key = ", ".join(f"{source} = {quote(rows[name][0].as_py())}" for source, name in named)
        return RowError(problem + (key and f" in the series {key}"), advice, rows[ID].to_pylist())

    def describe(self, rows: pa.Table, row: int = 0) -> str:
        """A row's values of `order_by`, as a user would write them."""
        own = tables.row(rows, row)
        return " ".join(self._describe(each, tables.column(own, each.name)) for each in self.order)

    def _describe(self, column: Ordering, value: pa.Array) -> str:
        if column.kind == "string":
            return quote(value[0].as_py())
        pair = exact.from_arrow(value)
        if column.kind == "number":
            number = np.float32(pair[0, 0]) if column.is_float32 else pair[0, 0]
            return str(number if number % 1 else int(pair[0, 0]) + int(pair[0, 1]))
        moment = grid.micros(pair)
        if self.zone and column.kind == "time":
            moment = zones.to_local(moment, self.zone)
        date, _, clock = str(moment.view("M8[us]")[0]).removesuffix(".000000").partition("T")
        return clock if column.kind == "clock" else f"{date} {clock}" if moment[0] % DAY else date


def _union(*rows: np.ndarray) -> np.ndarray:
    """`np.union1d`, which is slow for rows that are already in order."""
    merged = np.concatenate(rows)
    if len(merged) < 2:
        return merged
    merged.sort(kind="stable")
    return merged[np.append(True, merged[1:] > merged[:-1])]


def row_times(series: Series, table: pa.Table) -> np.ndarray:
    """One number for each row: microseconds, or its number in `order_by`, or else 0."""
    if not series.time_columns:
        return np.zeros(table.num_rows, np.int8)
    times = series.times(table)
    is_real = series.order[0].kind == "number" and (
        (times[:, 0] % 1).any() or abs(times).max() >= 2**63
    )
    return times[:, 0] if is_real else grid.micros(times)


def since_midnight(clock: np.ndarray) -> np.ndarray:
    """Times of day as time since midnight. Those with a `format` were read as of 1900-01-01."""
    total = clock.sum(axis=1)
    return np.where(total < 0, total % DAY, total)


def quote(text: bytes) -> str:
    return repr(text[:_SHOWN].decode(errors="backslashreplace") + "..." * (len(text) > _SHOWN))


def reached(
    values: Sequence[np.ndarray], limit: Sequence[object], strictly: bool = False
) -> np.ndarray:
    """Whether each row's `values`, compared first one first, are at `limit` or beyond.

    >>> reached([np.array([1, 2, 2, 3]), np.array([9, 0, 5, 0])], (2, 5)).tolist()
    [False, False, True, True]
    """
    result, rows = np.zeros(len(values[0]), bool), None  # the rows that tie with the limit so far
    for own, given in zip(values, limit, strict=True):
        own, bound = own if rows is None else own[rows], np.array(given, own.dtype)
        result[slice(None) if rows is None else rows] = own > bound
        ties = np.flatnonzero(own == bound)
        rows = ties if rows is None else rows[ties]
    result[rows] = not strictly
    return result
