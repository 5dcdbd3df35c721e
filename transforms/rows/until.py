"""`sequence.until`: takes every series to one last step, and no further."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.empty_rows import EmptyRows
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.operation import Applied, Linked, Operation, SurveyedOperation
from beam_jobs.transforms.rows.series import Series

Time = tuple[float, float]  # exact


@dataclass(frozen=True)
class Trim(Operation):
    """Leaves out the rows after the step that holds `end`."""

    series: Series
    grid: Grid
    end: Time

    looks_back = False
    counted_as = "filtered"

    def apply(self, table: pa.Table, carry: None) -> Applied:
        steps, _ = self.grid.count(self.series.times(table), np.array([self.end]))
        return [
            tables.keep(table, (steps >= 0) | (tables.values(table, tables.ID) <= tables.CARRIED))
        ], None


@dataclass(frozen=True)
class Extend(SurveyedOperation):
    """Adds an empty row at the last step to each series that stops short. `Insert` does the rest.

    Without an `end`, that is the last step of any series. Splits that are files each have their
    own, or train would be filled through the time of eval.
    """

    empty: EmptyRows
    grid: Grid
    end: Time | None

    counted_as = "inserted"

    def survey(
        self, table: pa.Table, before: pa.Table | None, carry: None
    ) -> tuple[bool, dict[int, Time]]:
        """Whether the table starts a series, and the latest time of each split."""
        series = self.empty.series
        lasts = self._lasts(table)
        times, latest = series.times(table)[lasts], {}
        for split in np.unique(splits := self._splits(table, lasts)).tolist():
            own = times[splits == split]
            latest[split] = tuple(own[np.lexsort(own.T[::-1])[-1]])
        return series.opens(table, before), latest

    def link(self, surveys: Sequence[tuple[bool, dict[int, Time]]]) -> Linked:
        ends: dict[int, Time] = {}
        for _, latest in surveys:
            ends |= {n: self.end or max(time, ends.get(n, time)) for n, time in latest.items()}
        closes = [opens for opens, _ in surveys[1:]] + [True]
        return Linked([(each, ends) for each in closes])

    def apply(self, table: pa.Table, carry: tuple[bool, dict[int, Time]]) -> Applied:
        closes, ends = carry
        lasts = self._lasts(table)[: None if closes else -1]
        times, limits = self.empty.series.times(table)[lasts], np.zeros((len(lasts), 2))
        for split, end in ends.items():
            limits[self._splits(table, lasts) == split] = end
        steps, _ = self.grid.count(times, limits)
        if not (is_short := steps > 0).any():
            return [self.empty.marked(table)], None
        short = lasts[is_short]
        rows = np.insert(np.arange(table.num_rows), short + 1, short)
        marks = np.insert(np.zeros(table.num_rows, np.int64), short + 1, -1)
        added = self.grid.after(times[is_short], steps[is_short])
        return [self.empty.spread(table, rows, marks, added)], None

    def _lasts(self, table: pa.Table) -> np.ndarray:
        return np.append(self.empty.series.firsts(table)[1:], table.num_rows) - 1

    def _splits(self, table: pa.Table, rows: np.ndarray) -> np.ndarray:
        return tables.plain(tables.column(table, tables.SPLIT), rows).to_numpy()
