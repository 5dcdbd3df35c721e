"""`--after`: lets series go on from the last row that each key had in the days before.

Those rows are sorted in with the new ones, so that an operation crosses from one day to the next
as it crosses any two rows. They are dropped again before the rows are split.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.join import SideTable
from beam_jobs.transforms.rows.operation import Applied, Operation
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.tables import CARRIED, ID, SEGMENT, SERIES_ID

CONTINUES = "continues"  # true where a row goes on from its key's last row of an earlier day


class LastRows:
    """The last row of each key so far. Row n is carried with the id `CARRIED - n`."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def carried(self, schema: pa.Schema, start: int, stop: int) -> pa.Table:
        """Some of the rows, with the columns of a day's input. What was not saved is missing."""
        ids = CARRIED - np.arange(start, min(stop, len(self)))
        own = tables.columns(self.table[start:stop]) | {ID: pa.array(ids)}
        columns = [
            _as_type(own[name], kind) if name in own else _missing(name, kind, len(ids))
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
        return pa.table(columns, schema.names)

    def find(self, table: pa.Table) -> np.ndarray:
        """For each row of a table, the number of its key's last row, or -1."""
        keys = [tables.column(table, name) for name in self._keys]
        return self._index.find(keys, None, table.num_rows)

    @property
    def _keys(self) -> list[str]:
        return [name for name in self.table.column_names if name.startswith("key/")]

    @functools.cached_property
    def _index(self) -> SideTable:
        return SideTable(self.table.select(self._keys), self._keys, None)


@dataclass(frozen=True)
class LateRows:
    """Finds the rows that belong to a time which an earlier day has written."""

    load: Callable[[], LastRows]
    series: Series
    grid: Grid | None
    allows_ties: bool

    def find(self, table: pa.Table) -> tuple[np.ndarray, pa.Table]:
        """The late rows, and for each the time of its key's last row."""
        series, saved = self.series, self.load()
        numbers, names = saved.find(table), [each.name for each in series.order]
        if not len(rows := np.flatnonzero(numbers >= 0)):
            return rows, table[:0]
        new, last = table.select(names).take(rows), saved.table.select(names).take(numbers[rows])
        if self.grid:
            is_later = self.grid.count(series.times(last), series.times(new))[0] >= 1
        else:
            is_later = np.full(len(rows), self.allows_ties)
            pairs = list(zip(series.order_values(new), series.order_values(last), strict=True))
            for own, other in reversed(pairs):
                is_later = (own > other) | ((own == other) & is_later)
        return rows[~is_later], last.filter(~is_later)


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A saved column in the type `kind`. Text is saved plain, and may be read as codes."""
    return array if array.type == kind else tables.coded(array)


def _missing(name: str, kind: pa.DataType, count: int) -> pa.Array:
    if pa.types.is_fixed_size_list(kind):
        flat = pa.nulls(count * kind.list_size, kind.value_type)
        return pa.FixedSizeListArray.from_arrays(flat, kind.list_size)
    is_required = name.startswith("length/") or name == tables.SOURCE_ROW
    return pa.array(np.zeros(count, np.int64)) if is_required else pa.nulls(count, kind)


def last_of_each(table: pa.Table) -> pa.Table:
    """The last row that an ordered table has of each `series_id`, in plain columns."""
    rows = np.append(tables.changes(tables.column(table, SERIES_ID)), table.num_rows) - 1
    return pa.table({name: tables.plain(own, rows) for name, own in tables.columns(table).items()})


@dataclass(frozen=True)
class RestoreCarried(Operation):
    """Gives carried rows their saved values again, where a join has given them today's."""

    load: Callable[[], LastRows]
    columns: tuple[str, ...]

    keeps_rows = True
    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        ids, saved = tables.values(table, ID), self.load().table
        carried, rows = np.flatnonzero(ids <= CARRIED), np.arange(table.num_rows)
        rows[carried] = table.num_rows + np.arange(len(carried))
        restored = {}
        for name in self.columns if len(carried) else ():
            own = tables.column(saved, name).take(CARRIED - ids[carried])
            restored[name] = tables.pick(
                tables.concat_values([tables.column(table, name), own]), rows
            )
        return [tables.with_columns(table, restored)], None


@dataclass(frozen=True)
class DropCarried(Operation):
    """Drops the carried rows, and marks each row that follows one within its segment."""

    crosses_days = True

    def apply(self, table: pa.Table, carry: int | None) -> Applied:
        """Drops the carried rows of a table, and marks those that follow one.

        The carry is the segment of the row before, if that is a carried one.
        """
        is_carried, segments = tables.values(table, ID) <= CARRIED, tables.values(table, SEGMENT)
        carried = np.append(-1 if carry is None else carry, np.where(is_carried, segments, -1))
        marked = table.append_column(CONTINUES, pa.array(carried[:-1] == segments))
        return [tables.keep(marked, ~is_carried)], int(carried[-1])
