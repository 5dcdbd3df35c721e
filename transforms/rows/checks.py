"""Operations that change nothing, and stop a job whose rows would spoil a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.exact import DAY
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.keys import keys_at, number_keys
from beam_jobs.transforms.rows.operation import Applied, Linked, Operation, SurveyedOperation
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.tables import SOURCE_ROW

_IRREGULAR = "If the rows are events, set `sequence.irregular: true`."
_UNITS = {"w": 7 * DAY, "d": DAY, "h": DAY // 24, "m": 60 * 10**6, "s": 10**6, "ms": 1000, "us": 1}
_MONTHS = {"1mo": range(28, 32), "1q": range(89, 93), "1y": range(365, 367)}  # in days
_BUCKET_BITS = 44  # of a float64's 52 that are dropped, which leaves buckets of 0.4% at most


@dataclass(frozen=True)
class NoTies(SurveyedOperation):
    """Refuses two rows of a series that tie in `order_by`, except steps of one source row."""

    series: Series

    keeps_rows = True
    reads_ids = True

    def survey(
        self, table: pa.Table, before: pa.Table | None, carry: None
    ) -> tuple[int, pa.Table | None]:
        """The number of ties, and the two rows of the first."""
        earlier, is_tie = before or table[:1], np.ones(table.num_rows, bool)
        for first, own in zip(*map(self.series.order_values, (earlier, table)), strict=True):
            is_tie[0] &= first[0] == own[0]
            is_tie[1:] &= own[1:] == own[:-1]
        is_tie[self.series.starts(table, before)] = False
        if tables.has(table, SOURCE_ROW) and is_tie.any():
            sources = [tables.values(own, SOURCE_ROW) for own in (earlier, table)]
            is_tie &= np.diff(np.concatenate(sources)) != 0
        ties = np.flatnonzero(is_tie)
        return len(ties), self.series.pair(table, before, ties[0]) if len(ties) else None

    def link(self, surveys: Sequence[tuple[int, pa.Table | None]]) -> Linked:
        if count := sum(ties for ties, _ in surveys):
            first = next(pair for ties, pair in surveys if ties)
            columns = " and ".join(repr(each.source) for each in self.series.order)
            raise self.series.error(
                f"sequence.order_by: {count:,} row{' has' if count == 1 else 's have'} the same "
                f"{columns} as another of the series. The first: {self.series.describe(first)}",
                first,
                f"{tie_advice(self.series)} {_IRREGULAR}",
            )
        return Linked([None] * len(surveys))


@dataclass(frozen=True)
class NoOverlap(SurveyedOperation):
    """Refuses a series whose first time in one split is in another too, where files name splits."""

    series: Series
    split_names: Sequence[str]

    keeps_rows = True

    def survey(
        self, table: pa.Table, before: pa.Table | None, carry: None
    ) -> tuple[pa.Table, np.ndarray, np.ndarray]:
        """The key, split and first time of each series in the table."""
        firsts = self.series.firsts(table)
        splits = tables.values(table, tables.SPLIT)[firsts]
        return keys_at(table, self.series.keys, firsts), splits, self.series.times(table)[firsts]

    def link(self, surveys: Sequence[tuple[pa.Table, np.ndarray, np.ndarray]]) -> Linked:
        keys, splits, times = zip(*surveys, strict=True)
        ids = [np.zeros(len(each), np.int64) for each in keys]
        if self.series.keys:
            ids = number_keys(self.series, keys)[1]
        count = len(self.split_names)
        places = np.concatenate(ids) * count + np.concatenate(splits)
        places, firsts = np.unique(places, return_index=True)
        starts = np.full((places[-1] // count + 1, count, 2), np.nan)
        starts.reshape(-1, 2)[places] = np.concatenate(times)[firsts]
        return Linked([starts[own] for own in ids])

    def apply(self, table: pa.Table, starts: np.ndarray) -> Applied:
        """Raises if a row lies at its series' first time in another split.

        `starts` has each series' first time in every split.
        """
        lengths = np.diff(self.series.firsts(table), append=table.num_rows)
        times, splits = self.series.times(table), tables.values(table, tables.SPLIT)
        is_real = ~tables.find_inserted(table)
        for other, name in enumerate(self.split_names):
            is_start = (times == starts[:, other].repeat(lengths, axis=0)).all(axis=1)
            for place in np.flatnonzero(is_start & is_real & (splits != other))[:1].tolist():
                row = tables.row(table, place)
                raise self.series.error(
                    f"input.path: both {self.split_names[splits[place]]!r} and {name!r} have a row "
                    f"at {self.series.describe(row)}",
                    row,
                    "If the files overlap, remove the copies, or list them as one input and cut it "
                    "with `split.starts`. If they hold different series, set "
                    f"`sequence.series_by` or `series_per_file`. {_IRREGULAR}",
                )
        return [table], None


def tie_advice(series: Series) -> str:
    has_times = any(each.kind == "time" for each in series.order)
    return (
        "If they belong to different series, name the column that tells those apart in "
        "`sequence.series_by`. If files overlap, remove the copies."
        + " If a clock was put back, give the times with their UTC offset."
        * has_times
    )


@dataclass(frozen=True)
class _Steps:
    """The steps within a table's series that are not 0, counted in narrow buckets."""

    sizes: np.ndarray  # the least in each bucket
    counts: np.ndarray
    most: float = 0
    widest: pa.Table | None = None  # the rows on either side of the most


@dataclass(frozen=True)
class NoHoles(SurveyedOperation):
    """Refuses a skipped step in series that mostly keep one, as the rows would seem neighbours."""

    series: Series

    keeps_rows = True
    reads_ids = True

    def survey(self, table: pa.Table, before: pa.Table | None, carry: None) -> _Steps:
        if not self.series.time_columns:
            return _Steps(np.zeros(0), np.zeros(0))
        steps = self.series.steps(table, before)
        if not (most := steps.max()) > 0:
            return _Steps(np.zeros(0), np.zeros(0))
        widest = self.series.pair(table, before, int(steps.argmax()))
        # Runs of equal steps are counted first, as most series have few of those.
        firsts = np.append(0, np.flatnonzero(steps[1:] != steps[:-1]) + 1)
        sizes, counts = steps[firsts], np.diff(firsts, append=len(steps))
        return _Steps(*_in_buckets(sizes[sizes > 0], counts[sizes > 0]), most, widest)

    def link(self, surveys: Sequence[_Steps]) -> Linked:
        sizes = np.concatenate([each.sizes for each in surveys])
        if len(sizes):
            sizes, counts = _in_buckets(sizes, np.concatenate([each.counts for each in surveys]))
            total = counts.sum()
            middle = np.cumsum(counts).searchsorted([(total - 1) // 2, total // 2], "right")
            median, widest = sizes[middle].mean(), max(surveys, key=lambda each: each.most)
            usual = counts[10 * np.abs(sizes - median) <= median].sum()
            if 3 * usual > 2 * total and widest.most >= 1.5 * median:
                raise self._hole(median, widest.widest)
        return Linked([None] * len(surveys))

    def _hole(self, median: float, pair: pa.Table) -> DataError:
        series, step = self.series, f"{median:.12g}"
        if series.order[0].kind != "number":
            steps = [text for text, days in _MONTHS.items() if round(median / DAY) in days]
            steps += [f"{median // n:.0f}{unit}" for unit, n in _UNITS.items() if not median % n]
            step = [*steps, f"{median:.3f}us"][0]
        weekdays = " (1bd if weekends have no rows)" * (step == "1d")
        return series.error(
            f"sequence.order_by: most rows are {step} apart, but {series.describe(pair, 0)} is "
            f"followed by {series.describe(pair, 1)}",
            pair,
            f"They would be taken for neighbours. Set `sequence.every: {step}`{weekdays} to insert "
            f"the missing rows, or `sequence.max_gap` to break a series there. {_IRREGULAR}",
        )


def _in_buckets(sizes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts sizes, and merges those that are nearly equal, so that any survey is small."""
    order = np.argsort(sizes)
    sizes, counts = sizes[order], counts[order]
    firsts = np.flatnonzero(np.diff(sizes.view(np.int64) >> _BUCKET_BITS, prepend=-1))
    return sizes[firsts], np.add.reduceat(counts, firsts)


@dataclass(frozen=True)
class RequireValues(Operation):
    """Refuses numbers without a `fill` that inserting, aggregating or joining leaves missing."""

    series: Series
    causes: Mapping[str, str]  # for each feature without `fill`: how a row can come to lack it
    logged: Sequence[str] = ()  # aggregated features with `log`

    keeps_rows = True
    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        arrays = {name: tables.column(table, f"feature/{name}") for name in self.causes}
        if names := [name for name, array in arrays.items() if tables.elements(array).null_count]:
            is_new = tables.values(table, tables.ID) > tables.CARRIED
            lacking = {name: tables.lacks_any(arrays[name]) & is_new for name in names}
            if lacking := {name: rows for name, rows in lacking.items() if rows.any()}:
                raise self._lack(table, lacking)
        for name in self.logged:
            array = tables.column(table, f"feature/{name}")
            is_low = pc.less_equal(flat := tables.elements(array), -1)
            if (place := pc.index(is_low, True).as_py()) >= 0:
                row = tables.row(table, place * len(array) // len(flat))
                problem = (
                    f"features.{name}: the value is {flat[place]} at {self.series.describe(row)}"
                )
                advice = "`log` needs more than -1; remove it, or leave out rows with `where`."
                raise self.series.error(problem, row, advice)
        return [table], None

    def _lack(self, table: pa.Table, lacking: Mapping[str, np.ndarray]) -> DataError:
        first = min(int(flags.argmax()) for flags in lacking.values())
        names = [name for name, flags in lacking.items() if flags[first]]
        row = tables.row(table, first)
        cause = self.causes[names[0]]
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        return self.series.error(
            f"{listed} {'has' if len(names) == 1 else 'have'} no value where {cause}"
            + f", as at {self.series.describe(row)}" * bool(self.series.order),
            row,
            "Give each a `fill`: `previous`, `mean`, or a number such as 0 if that is what the "
            "lack of a row means.",
        )
