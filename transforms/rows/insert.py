"""`sequence.every`: inserts an empty row for each step that a series skips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.checks import tie_advice
from beam_jobs.transforms.rows.empty_rows import EmptyRows
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.operation import Applied, Linked, SurveyedOperation


@dataclass(frozen=True)
class _Skips:
    """The steps that a table's series skip."""

    before: pa.Table | None
    rows: int  # that are not inserted
    total: float
    most: float
    widest: pa.Table | None  # the rows on either side of the most
    misfit: DataError | None  # about the first row that is off the grid, or on a taken step


@dataclass(frozen=True)
class Insert(SurveyedOperation):
    empty: EmptyRows
    grid: Grid
    every: str  # as the job spells it
    most_per_row: int  # a job that would insert more for each real row is refused
    always_allowed: int
    joined_bytes: int = 0  # what later joins add to each row
    table_bytes: int = 16 << 20  # a table that swells past this comes out in parts

    counted_as = "inserted"
    reads_ids = True

    def survey(self, table: pa.Table, before: pa.Table | None, carry: None) -> _Skips:
        steps, is_whole, _ = self._steps(table, before)
        series, widest, misfit = self.empty.series, int(steps.argmax()), None
        if len(misfits := np.flatnonzero(~is_whole | (steps < 1))):
            misfit = self._misfit(series.pair(table, before, misfits[0]), is_whole[misfits[0]])
        return _Skips(
            before,
            int((~tables.find_inserted(table)).sum()),
            steps.sum() - len(steps),
            steps[widest] - 1,
            series.pair(table, before, widest) if steps[widest] > 1 else None,
            misfit,
        )

    def link(self, surveys: Sequence[_Skips]) -> Linked:
        for each in surveys:
            if each.misfit:
                raise each.misfit
        inserted, rows = sum(each.total for each in surveys), sum(each.rows for each in surveys)
        if inserted > max(self.most_per_row * rows, self.always_allowed):
            raise self._too_many(inserted, rows, max(surveys, key=lambda each: each.most).widest)
        return Linked([(each.before, each.total) for each in surveys])

    def apply(self, table: pa.Table, carry: tuple[pa.Table | None, float]) -> Applied:
        before, skipped = carry
        return self._completed(table, before) if skipped else [self.empty.marked(table)], None

    def _completed(self, table: pa.Table, before: pa.Table | None) -> Iterator[pa.Table]:
        steps, _, times = self._steps(table, before)
        ends = offsets(steps.astype(np.int64))
        row_bytes = table.nbytes / table.num_rows + self.joined_bytes
        size = max(table.num_rows, int(self.table_bytes / row_bytes))
        for start in range(0, ends[-1], size):
            stop = min(start + size, ends[-1])
            # Each place belongs to the real row at it or after it.
            rows = np.arange(table.num_rows).repeat(np.diff(ends.clip(start, stop)))
            later = np.arange(start + 1, stop + 1) - ends[rows]
            later[later == steps[rows]] = 0
            new = np.flatnonzero(later)
            yield self.empty.spread(
                table, rows, later, self.grid.after(times[rows[new]], later[new])
            )

    def _steps(
        self, table: pa.Table, before: pa.Table | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: the steps from the row before it, whether those are whole, and its time."""
        times = self.empty.series.times_from(table, before)
        steps, is_whole = self.grid.count_between(times)
        breaks = self.empty.series.breaks(table, before)
        steps[breaks], is_whole[breaks] = 1, True
        return steps, is_whole, times[:-1]

    def _misfit(self, pair: pa.Table, is_tie: bool) -> DataError:
        series = self.empty.series
        earlier, later = series.describe(pair, 0), series.describe(pair, 1)
        merge = "To merge the rows of each step, give the features an `aggregate`."
        if is_tie:
            problem = f"sequence.every is {self.every}, but two rows stand on the step {later}"
            return series.error(problem, pair, f"{tie_advice(series)} {merge}")
        is_daily = self.grid.unit in ("d", "w", "bd") and not self.grid.zone
        return series.error(
            f"sequence.every is {self.every}, but {later} is off that grid: it is no whole number "
            f"of steps after {earlier}",
            pair,
            "Mend the row, give a finer step, or leave out `every`. "
            + "If the days are local ones, set `input.timezone`. " * is_daily
            + merge,
        )

    def _too_many(self, inserted: float, rows: int, pair: pa.Table) -> DataError:
        series = self.empty.series
        is_extended = tables.find_inserted(pair).any()
        remedy = "Set a `sequence.max_gap` below it, so that such a gap breaks the series"
        return series.error(
            f"sequence.every: {self.every} would insert {inserted:,.0f} rows among {rows:,}, and "
            f"the limit is {self.most_per_row:,} for each. The widest gap is from "
            f"{series.describe(pair, 0)} to {series.describe(pair, 1)}",
            pair,
            f"{'Set an earlier `sequence.until`' if is_extended else remedy}; or check that "
            "`every` is the data's own step.",
        )
