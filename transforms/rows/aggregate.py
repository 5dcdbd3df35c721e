"""`aggregate`: the rows of a series within one step become one row, at the step's start."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_jobs.errors import DataError
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.empty_rows import EmptyRows
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.operation import Applied, Operation

_STEP = "step"  # the number of a row's step
_COUNT = "count/"  # beside a mean, the number of values in its sum


@dataclass(frozen=True)
class _Open:
    """The last step so far, to which the next table may add."""

    row: pa.Table  # with sums in full width, and means not yet divided
    types: dict[str, pa.DataType]  # that the sums are stored in
    coded: list[str]  # the columns that `row` has taken out of their dictionaries


@dataclass(frozen=True)
class Aggregate(Operation):
    """Merges the rows of a series within one step into one row.

    Columns that have no function keep the value of the step's first row.

    A column that is counted has been read as 1 for each value, so its count is its sum.
    """

    empty: EmptyRows
    grid: Grid
    functions: Mapping[str, str]  # by column
    lengths: Mapping[str, str] = field(default_factory=dict)  # the column of a list's length

    counted_as = "merged"
    crosses_days = True  # as a row in a step that was written is a bad row

    def apply(self, table: pa.Table, carry: _Open | None) -> Applied:
        summed = [name for name, how in self.functions.items() if how in ("sum", "count", "mean")]
        types = {name: tables.elements(tables.column(table, name)).type for name in summed}
        rows = tables.with_columns(table, dict(self._widened(table, summed)))
        steps = self._merged(tables.concat([carry.row, rows]) if carry else rows)
        done = [self._finished(steps[:-1], types)] if steps.num_rows > 1 else []
        coded = [name for name, array in tables.columns(table).items() if tables.is_coded(array)]
        return done, _Open(tables.row(steps, -1), types, coded)

    def finish(self, carry: _Open | None) -> list[pa.Table]:
        if not carry:
            return []
        codes = {name: tables.coded(tables.column(carry.row, name)) for name in carry.coded}
        return [self._finished(tables.with_columns(carry.row, codes), carry.types)]

    def _widened(self, table: pa.Table, summed: list[str]) -> Iterator[tuple[str, pa.Array]]:
        yield _STEP, pa.array(self.grid.numbers(self.empty.series.times(table)))
        for name in summed:
            array = tables.column(table, name)
            flat = tables.elements(array)
            wide = pa.float64() if pa.types.is_floating(flat.type) else pa.int64()
            yield name, tables.shaped_like(array, flat.cast(wide).fill_null(0))
            if self.functions[name] == "mean":
                yield _COUNT + name, tables.shaped_like(array, flat.is_valid().cast(pa.float64()))

    def _merged(self, rows: pa.Table) -> pa.Table:
        numbers = tables.values(rows, _STEP)
        is_first = np.append(True, numbers[1:] != numbers[:-1])
        is_first[self.empty.series.firsts(rows)] = True
        firsts = np.flatnonzero(is_first)
        groups = np.arange(len(firsts)).repeat(np.diff(firsts, append=len(is_first)))
        arrays, merged = tables.columns(rows), dict[str, pa.Array]()
        for name, array in arrays.items():
            how = "sum" if name.startswith(_COUNT) else self.functions.get(name)
            if name in self.lengths:  # a list is taken whole, with its length
                length = self.lengths[name]
                chosen = _choose(arrays[length].to_numpy()[:, None] > 0, firsts, how)[:, 0]
                merged |= {own: tables.pick(arrays[own], chosen) for own in (name, length)}
            elif how in ("first", "last"):
                merged[name] = _first_or_last(array, firsts, how)
            elif how in ("min", "max"):
                merged[name] = _extreme(array, firsts, how)
            elif how:
                merged[name] = _sum(name, array, firsts, groups)
            elif name not in merged:
                merged[name] = tables.pick(array, firsts)
        return pa.table({name: merged[name] for name in arrays})

    def _finished(self, steps: pa.Table, types: Mapping[str, pa.DataType]) -> pa.Table:
        arrays = tables.columns(steps)
        for name, kind in types.items():
            sums, is_missing = tables.elements(arrays[name]).to_numpy(), None
            if self.functions[name] == "mean":
                counts = tables.elements(arrays.pop(_COUNT + name)).to_numpy()
                sums, is_missing = sums / np.maximum(counts, 1), counts == 0
            stored = pa.array(sums, mask=is_missing).cast(kind, safe=False)
            limits = (np.finfo if sums.dtype.kind == "f" else np.iinfo)(kind.to_pandas_dtype())
            if (((sums < limits.min) | (sums > limits.max)) & np.isfinite(sums)).any():
                raise _overflow(name, np.dtype(kind.to_pandas_dtype()).name)
            arrays[name] = tables.shaped_like(arrays[name], stored)
        starts = self.grid.starts(arrays.pop(_STEP).to_numpy())
        return self.empty.with_times(pa.table(arrays), starts, np.ones(len(starts), bool))


def _sum(name: str, array: pa.Array, firsts: np.ndarray, groups: np.ndarray) -> pa.Array:
    values = tables.elements(array).to_numpy().reshape(len(array), -1)
    width = values.shape[1]
    # bincount adds in the order of the rows, so the rounding is the same wherever tables are cut.
    bins = groups if width == 1 else (groups[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(bins, values.ravel())
    if values.dtype.kind != "f":
        if (np.abs(sums) >= 2.0**63).any():
            raise _overflow(name, "int64")
        sums = np.add.reduceat(values, firsts).ravel()
    return tables.shaped_like(array, pa.array(sums))


def _overflow(name: str, dtype: str) -> DataError:
    return DataError(
        f"features.{name.partition('/')[2]}: the sum of a step does not fit into {dtype}. Give "
        "the feature a wider `dtype`, such as float64."
    )


def _extreme(array: pa.Array, firsts: np.ndarray, how: str) -> pa.Array:
    present = tables.present(array)
    # A missing value is replaced by another of its step, which leaves the extreme as it is.
    stand_ins = _choose(present, firsts, "first").repeat(np.diff(firsts, append=len(array)), axis=0)
    rows = np.where(present, np.arange(len(array))[:, None], stand_ins)
    flat = tables.elements(tables.pick_elements(array, rows))
    values = flat.fill_null(pa.scalar(0).cast(flat.type)).to_numpy(zero_copy_only=False)
    found = (np.minimum if how == "min" else np.maximum).reduceat(
        values.reshape(rows.shape), firsts
    )
    is_missing = ~np.logical_or.reduceat(present, firsts)
    return tables.shaped_like(array, pa.array(found.ravel(), mask=is_missing.ravel()))


def _first_or_last(array: pa.Array, firsts: np.ndarray, how: str) -> pa.Array:
    present = tables.present(array)
    if (present == present[:, :1]).all():
        return tables.pick(array, _choose(present[:, :1], firsts, how)[:, 0])
    return tables.pick_elements(array, _choose(present, firsts, how))


def _choose(present: np.ndarray, firsts: np.ndarray, how: str | None) -> np.ndarray:
    """`[steps, elements]`: the first or last row that has a value, or else the step's first row."""
    rows = np.arange(len(present))[:, None]
    if how == "last":
        return np.maximum(np.maximum.reduceat(rows * present, firsts), firsts[:, None])
    found = np.minimum.reduceat(np.where(present, rows, len(present)), firsts)
    return np.where(found < len(present), found, firsts[:, None])
