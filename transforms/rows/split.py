"""The rules of `split`. Each gives every row the number of its split."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.arrays import hashing
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Linked, Operation, SurveyedOperation
from beam_jobs.transforms.rows.series import Series, reached
from beam_jobs.transforms.rows.tables import DRAW, ID, ORIGIN, SPLIT
from beam_jobs.transforms.sequence.bounds import outer_bounds

_SAMPLES = 512  # times that a table gives to the search for a cut

Limit = tuple[object, ...]  # one value for each of `Series.order_values`


def _labelled(table: pa.Table, starts: np.ndarray, splits: np.ndarray) -> Applied:
    return [tables.with_columns(table, {SPLIT: tables.runs(starts, splits, table.num_rows)})], None


def _labelled_by_row(table: pa.Table, splits: np.ndarray) -> Applied:
    starts = np.append(0, np.flatnonzero(splits[1:] != splits[:-1]) + 1)
    return _labelled(table, starts, splits[starts])


def by_hash(hashes: np.ndarray, fractions: Sequence[Fraction]) -> np.ndarray:
    """Divides the range of 64-bit hashes in the given shares."""
    bounds = [int(share * 2**63) for share in itertools.accumulate(fractions[:-1])]
    return np.searchsorted(np.array(bounds, np.uint64), hashes >> np.uint64(1), side="right")


@dataclass(frozen=True)
class SplitByRow(Operation):
    """Splits single rows, by a hash of the id."""

    fractions: tuple[Fraction, ...]

    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        draws = tables.values(table, DRAW if tables.has(table, DRAW) else ID)
        return _labelled_by_row(table, by_hash(hashing.mix(draws), self.fractions))


@dataclass(frozen=True)
class SplitSeries(Operation):
    """Splits whole series, by a hash of the key, or of the first row's id."""

    series: Series
    fractions: tuple[Fraction, ...]

    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        firsts = self.series.firsts(table)
        hashes = np.zeros(len(firsts), np.uint64)
        for name in self.series.labels(table):
            key = tables.plain(tables.column(table, name), firsts)
            own = hashing.mix(key.to_numpy()) if name == ORIGIN else hashing.hash_keys(key)
            hashes = hashing.mix(hashes ^ own)
        return _labelled(table, firsts, by_hash(hashes, self.fractions))


@dataclass(frozen=True)
class SplitAtStarts(Operation):
    """Puts a row in the split with the latest start that its time has reached, or else in train."""

    series: Series
    starts: tuple[Limit, ...]  # of the splits after train, as they are written

    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        series = self.series
        times = (
            list(series.times(table).T) if series.time_columns else series.order_values(table)[:1]
        )
        splits = np.zeros(table.num_rows, np.int32)
        for start, split in sorted(zip(self.starts, itertools.count(1))):
            splits[reached(times, start)] = split
        return _labelled_by_row(table, splits)


@dataclass(frozen=True)
class SplitByLength(SurveyedOperation):
    """Cuts each series by its own length: in `fractions`, or with its `last` rows set apart."""

    series: Series
    fractions: tuple[Fraction, ...] = ()
    last: tuple[int, ...] = ()

    def survey(
        self, table: pa.Table, before: pa.Table | None, carry: None
    ) -> tuple[int, np.ndarray]:
        """The table's rows, and the first and the last that start a series."""
        starts = self.series.starts(table, before)
        return table.num_rows, np.append(starts[:1], starts[-1:])

    def link(self, surveys: Sequence[tuple[int, np.ndarray]]) -> Linked:
        rows, starts = zip(*surveys, strict=True)
        return Linked(list(outer_bounds(list(rows), starts)))

    def apply(self, table: pa.Table, outer: np.ndarray) -> Applied:
        """Gives each row its split. The first series starts, and the last one stops, at `outer`."""
        bounds = np.r_[outer[0], self.series.firsts(table)[1:], outer[1]]
        lengths, which = np.unique(np.diff(bounds), return_inverse=True)
        cuts = np.array([self.cuts(length) for length in lengths.tolist()])
        starts = bounds[:-1, None] + cuts[which]
        return _labelled(table, starts.ravel(), np.tile(np.arange(cuts.shape[1]), len(starts)))

    def cuts(self, length: int) -> list[int]:
        """The row of a series at which each split starts.

        >>> SplitByLength(Series(), last=(3, 2)).cuts(4)
        [0, 0, 2]
        """
        if self.last:
            return [0, *(max(length - sum(self.last[n:]), 0) for n in range(len(self.last)))]
        # Python's integers, because 0.29 * 100 is 28.999... and the product can pass 64 bits.
        return [0, *(int(length * share) for share in itertools.accumulate(self.fractions[:-1]))]


@dataclass(frozen=True)
class _Bracket:
    """The row at `place` among all rows in time order has a time from `low` to `high`."""

    place: int
    low: Limit
    high: Limit


@dataclass(frozen=True)
class _CountedTimes:
    """Ascending times, each of which stands for `counts` rows."""

    values: list[np.ndarray]
    counts: np.ndarray

    @classmethod
    def of(cls, parts: Sequence["_CountedTimes"]) -> "_CountedTimes":
        values = [np.concatenate(own) for own in zip(*(p.values for p in parts), strict=True)]
        return cls(values, np.concatenate([part.counts for part in parts])).sorted()

    def sorted(self) -> "_CountedTimes":
        order = np.lexsort(self.values[::-1])
        return _CountedTimes([own[order] for own in self.values], self.counts[order])

    def merged(self, firsts: np.ndarray) -> "_CountedTimes":
        return _CountedTimes(
            [own[firsts] for own in self.values], np.add.reduceat(self.counts, firsts)
        )

    def distinct(self) -> "_CountedTimes":
        is_new = np.logical_or.reduce([own[1:] != own[:-1] for own in self.values])
        return self.merged(np.flatnonzero(np.append(True, is_new))) if len(self.counts) else self

    def at(self, place: int) -> Limit:
        found = min(int(np.cumsum(self.counts).searchsorted(place, "right")), len(self.counts) - 1)
        return tuple(own[found] for own in self.values)


@dataclass(frozen=True)
class SplitAtOneTime(SurveyedOperation):
    """Cuts all series at the time of the row at floor(N x fraction), among all in time order.

    That time is found exactly, without gathering all times. In a first round, samples of each
    table's times narrow it down. In a second, the rows are counted within those narrow brackets.
    """

    series: Series
    fractions: tuple[Fraction, ...]

    rounds = 2

    def survey(
        self, table: pa.Table, before: pa.Table | None, brackets: list[_Bracket] | None
    ) -> _CountedTimes | list[tuple[int, int, _CountedTimes]]:
        values, ones = self.series.order_values(table), np.ones(table.num_rows, np.int64)
        if brackets is None:
            firsts = np.linspace(0, table.num_rows - 1, _SAMPLES).astype(np.int64)
            return _CountedTimes(values, ones).sorted().merged(np.unique(firsts))
        counted = []
        for each in brackets:
            is_reached = reached(values, each.low)
            within = np.flatnonzero(is_reached & ~reached(values, each.high, strictly=True))
            times = _CountedTimes([own[within] for own in values], ones[within]).sorted().distinct()
            counted.append((each.place, table.num_rows - int(is_reached.sum()), times))
        return counted

    def link(self, surveys: Sequence) -> Linked:
        if isinstance(surveys[0], _CountedTimes):
            return Linked([self._brackets(surveys)] * len(surveys))
        cuts = []
        for counted in zip(*surveys, strict=True):
            places, earlier, times = zip(*counted, strict=True)
            cuts.append(_CountedTimes.of(times).at(places[0] - sum(earlier)))
        return Linked([cuts] * len(surveys))

    def _brackets(self, samples: Sequence[_CountedTimes]) -> list[_Bracket]:
        times = _CountedTimes.of(samples)
        rows = int(times.counts.sum())
        # A sample stands for rows at its time or later, so no more rows than this are misplaced.
        doubt = sum(int(each.counts.max()) - 1 for each in samples)
        places = [int(rows * share) for share in itertools.accumulate(self.fractions[:-1])]
        return [_Bracket(n, times.at(n), times.at(n + doubt)) for n in places if n < rows]

    def apply(self, table: pa.Table, cuts: list[Limit]) -> Applied:
        values, splits = self.series.order_values(table), np.zeros(table.num_rows, np.int32)
        for cut in cuts:
            splits += reached(values, cut)
        return _labelled_by_row(table, splits)
