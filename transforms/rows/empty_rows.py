"""Rows whose cells are empty, except for what follows from their series and their time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays import exact, hashing, zones
from beam_jobs.transforms.rows import grid, tables
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.tables import DRAW, ID, INSERTED, NO_ID


@dataclass(frozen=True)
class TimeCell:
    """An element of a column that reads the row's time."""

    column: str
    element: int = 0
    part: int = 0  # 1 for the time of day that completes a date
    scale: float = 1  # the column's value for one unit of the time
    shift: int = 0  # added to the time first
    digits: str | None = None  # the strftime format of a number that spells the time, as %Y does


@dataclass(frozen=True)
class EmptyRows:
    series: Series
    # Each column that reads the input, and which of its elements read the series' key.
    from_key: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    from_time: tuple[TimeCell, ...] = ()
    zeroed: frozenset[str] = frozenset()  # sums, counts and lengths, which are 0 without a value
    has_draws: bool = False

    def spread(
        self, table: pa.Table, rows: np.ndarray, steps: np.ndarray, times: np.ndarray
    ) -> pa.Table:
        """The table's ascending `rows`. Where `steps` is not 0, an empty row of the same series.

        The empty rows have `times`. Those that come from one row differ in `steps`.
        """
        is_new = steps != 0
        made = {
            name: self._emptied(name, array, rows, is_new)
            for name, array in tables.columns(self.marked(table)).items()
        }
        made[ID] = pa.array(np.where(is_new, NO_ID, made[ID].to_numpy()))
        made[INSERTED] = pc.or_(made[INSERTED], pa.array(is_new))
        if self.has_draws:
            draws = made[DRAW].to_numpy()
            made[DRAW] = pa.array(
                np.where(is_new, hashing.mix(draws).view(np.int64) ^ steps, draws)
            )
        return self.with_times(pa.table(made), times, is_new)

    def marked(self, table: pa.Table) -> pa.Table:
        """The table with the columns that tell real rows from empty ones."""
        marks = {INSERTED: pa.array(np.zeros(table.num_rows, bool))}
        marks |= {DRAW: tables.column(table, ID)} if self.has_draws else {}
        absent = {name: array for name, array in marks.items() if not tables.has(table, name)}
        return tables.with_columns(table, absent) if absent else table

    def with_times(self, table: pa.Table, times: np.ndarray, is_set: np.ndarray) -> pa.Table:
        """Gives `times` to the rows where `is_set`, and to the features that read them."""
        made, parts = tables.columns(table), self.series.time_parts(times)
        for column, part in zip(self.series.time_columns, parts, strict=True):
            made[column.name] = _replaced(made[column.name], is_set, slice(None), part.reshape(-1))
        for cell in self.from_time:
            array = made[cell.column]
            kind = tables.elements(array).type.to_pandas_dtype()
            numbers = self._numbers(cell, parts[cell.part], np.dtype(kind))
            made[cell.column] = _replaced(array, is_set, cell.element, numbers)
        return pa.table(made)

    def _emptied(
        self, name: str, array: pa.Array, rows: np.ndarray, is_new: np.ndarray
    ) -> pa.Array:
        kept, width = self.from_key.get(name), len(tables.elements(array)) // len(array)
        if kept is None or len(kept) == width:
            return tables.pick(array, rows)
        if kept:
            is_absent = is_new[:, None] & ~np.isin(np.arange(width), kept)
            places = np.arange(is_absent.size)
            flat = tables.pick(tables.elements(tables.pick(array, rows)), places, is_absent.ravel())
        else:
            flat = tables.elements(tables.pick(array, rows, is_new))
        return tables.shaped_like(array, flat.fill_null(0) if name in self.zeroed else flat)

    def _numbers(self, cell: TimeCell, times: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if cell.digits:
            moments, zone = grid.micros(times), self.series.zone
            local = pa.array(zones.to_local(moments, zone) if zone else moments, pa.timestamp("us"))
            spelled = pc.strftime(local.cast(pa.timestamp("s"), safe=False), cell.digits)
            return spelled.cast(pa.int64()).to_numpy().astype(dtype)
        if dtype.kind == "f" or cell.scale != 1:
            numbers = (times.sum(axis=1) + cell.shift) * cell.scale
            return (numbers if dtype.kind == "f" else numbers.round()).astype(dtype)
        return (grid.micros(exact.add(times, np.array(0.5))) + cell.shift).astype(dtype)


def _replaced(
    array: pa.Array, is_set: np.ndarray, elements: int | slice, numbers: np.ndarray
) -> pa.Array:
    flat = tables.elements(array)
    if len(numbers) == len(flat):
        return tables.shaped_like(array, pa.array(numbers))
    chosen = np.zeros((len(array), len(flat) // len(array)), bool)
    chosen[:, elements] = is_set[:, None] if isinstance(elements, slice) else is_set
    return tables.shaped_like(
        array, pc.replace_with_mask(flat, pa.array(chosen.ravel()), pa.array(numbers))
    )
