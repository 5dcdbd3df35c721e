"""Operations on the keys of series: numbering them, and leaving out those with few rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import looks_of
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Linked, SurveyedOperation
from beam_jobs.transforms.rows.series import Series, quote
from beam_jobs.transforms.rows.tables import ID, ORIGIN, SERIES_ID
from beam_jobs.transforms.sequence import ordering


@dataclass(frozen=True)
class NumberKeys(SurveyedOperation):
    """Sets `series_id` to the place of a row's key among all keys, in the order of the stream.

    The keys of earlier days come first, and so keep their ids.
    """

    series: Series
    is_stored: bool  # if not, the keys are only checked
    load_earlier: Callable[[], pa.Table] | None = None

    keeps_rows = True

    def survey(self, table: pa.Table, before: pa.Table | None, carry: None) -> pa.Table:
        return keys_at(table, self.series.keys, self.series.firsts(table))

    def link(self, surveys: Sequence[pa.Table]) -> Linked:
        if self.load_earlier and (earlier := self.load_earlier()).num_rows:
            known = earlier.rename_columns(self.series.keys)
            keys, (old, *ids) = number_keys(self.series, [known, *surveys])
            order = np.concatenate([old, np.setdiff1d(np.arange(keys.num_rows), old)])
            keys, places = keys.take(order), order.argsort()
            ids = [places[own] for own in ids]
        else:
            keys, ids = number_keys(self.series, surveys)
        return Linked(ids, keys) if self.is_stored else Linked([None] * len(surveys))

    def apply(self, table: pa.Table, ids: np.ndarray | None) -> Applied:
        if ids is None:
            return [table], None
        labels = tables.runs(self.series.firsts(table), ids, table.num_rows)
        return [table.append_column(SERIES_ID, labels)], None


@dataclass(frozen=True)
class NumberSeries(SurveyedOperation):
    """Numbers the series that have no key, as `series_id`.

    A job that marks no series has one, in all splits.
    """

    series: Series

    keeps_rows = True

    def survey(self, table: pa.Table, before: pa.Table | None, carry: None) -> tuple[int, bool]:
        """How many series start in the table, and whether one starts on its first row."""
        if not tables.has(table, ORIGIN):
            return int(before is None), before is None
        return len(self.series.starts(table, before)), self.series.opens(table, before)

    def link(self, surveys: Sequence[tuple[int, bool]]) -> Linked:
        ends = offsets([count for count, _ in surveys]).tolist()
        firsts = [end - (not opens) for end, (_, opens) in zip(ends, surveys, strict=False)]
        return Linked(firsts, pa.table({"none": pa.nulls(ends[-1])}).select([]))

    def apply(self, table: pa.Table, first_id: int) -> Applied:
        firsts = self.series.firsts(table)[: None if tables.has(table, ORIGIN) else 1]
        labels = tables.runs(firsts, first_id + np.arange(len(firsts)), table.num_rows)
        return [table.append_column(SERIES_ID, labels)], None


@dataclass(frozen=True)
class MinRows(SurveyedOperation):
    """`sequence.min_rows`: leaves out keys that have too few rows, in all splits together."""

    series: Series
    least: int

    counted_as = "filtered"
    reads_ids = True

    def survey(
        self, table: pa.Table, before: pa.Table | None, carry: None
    ) -> tuple[pa.Table, np.ndarray]:
        firsts = self.series.firsts(table)
        # A key that an earlier day has written has had enough rows.
        weights = np.where(tables.values(table, ID) <= tables.CARRIED, self.least, 1)
        counts = np.add.reduceat(weights, firsts)
        return keys_at(table, self.series.keys or self.series.labels(table), firsts), counts

    def link(self, surveys: Sequence[tuple[pa.Table, np.ndarray]]) -> Linked:
        keys, counts = zip(*surveys, strict=True)
        if self.series.keys:
            ids = number_keys(self.series, keys)[1]
        else:
            origins = np.concatenate([tables.values(each, ORIGIN) for each in keys])
            ids = _by_table(np.unique(origins, return_inverse=True)[1], keys)
        totals = np.bincount(np.concatenate(ids), np.concatenate(counts))
        return Linked([totals[own] >= self.least for own in ids])

    def apply(self, table: pa.Table, is_kept: np.ndarray) -> Applied:
        return [tables.keep_ranges(table, self.series.firsts(table), is_kept)], None


def number_keys(series: Series, found: Sequence[pa.Table]) -> tuple[pa.Table, list[np.ndarray]]:
    """The distinct keys in order, and for each table the numbers of its keys among those.

    A column whose values are all numbers sorts by value and then by text.
    """
    keys, sortable = pa.concat_tables(found).combine_chunks(), []
    if keys.num_rows == 1:  # as for most requests to `prepare`
        return keys.rename_columns(series.key_sources), _by_table(np.zeros(1, np.int64), found)
    for source, text in zip(series.key_sources, tables.columns(keys).values(), strict=True):
        encoded = text.dictionary_encode()
        _refuse_lookalikes(source, encoded.dictionary)
        numbers = exact.from_text(encoded.dictionary)
        if not np.isnan(numbers[:, 0]).any():
            sortable += list(numbers[encoded.indices.to_numpy()].T)
        sortable.append(text)
    codes = ordering.order_codes(pa.table(sortable, names=list(map(str, range(len(sortable))))))
    _, rows, ids = np.unique(codes, return_index=True, return_inverse=True)
    return keys.take(rows).rename_columns(series.key_sources), _by_table(ids, found)


def keys_at(table: pa.Table, names: Sequence[str], rows: np.ndarray) -> pa.Table:
    found = {name: tables.plain(tables.column(table, name), rows) for name in names}
    return pa.table(found or {ORIGIN: np.zeros_like(rows)})


def _by_table(ids: np.ndarray, found: Sequence[pa.Table]) -> list[np.ndarray]:
    return np.split(ids, offsets([each.num_rows for each in found])[1:-1])


def _refuse_lookalikes(source: str, distinct: pa.Array) -> None:
    looks = looks_of(distinct).dictionary_encode()
    codes = looks.indices.to_numpy()
    if len(looks.dictionary) < len(distinct):
        twins = np.flatnonzero(codes == np.bincount(codes).argmax())[:2]
        first, second = sorted(distinct.take(twins).to_pylist())
        raise DataError(
            f"sequence.series_by: {source!r} has the keys {quote(first)} and {quote(second)}, "
            "which differ only in outer spaces or Unicode form. They would be two series, which "
            "may fall into different splits. Spell each key one way in the input, or leave one "
            "out with `input.where`."
        )
