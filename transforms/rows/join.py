"""`input.join`: gives each row the columns of its row in a side table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.text import WHOLE_WITH_POINT, looks_of
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Operation
from beam_jobs.transforms.rows.series import Series, quote

MATCHED = "matched/"  # begins the name of a join's count, and of its column of flags


class SideTable:
    """A table, with an index that finds the row of a key, or its last row up to a time."""

    def __init__(self, table: pa.Table, by: Sequence[str], as_of: str | None) -> None:
        self.columns = tables.columns(table)
        self.rows = table.num_rows
        keys = [self.columns[name] for name in by]
        self._distinct = [np.unique(_comparable(key)[0]) for key in keys]
        # Codes are made dense after each column, so that they cannot outgrow 64 bits.
        self._combinations: list[np.ndarray] = []
        codes = np.zeros(self.rows, np.int64)
        for key, distinct in zip(keys, self._distinct, strict=True):
            combined = codes * len(distinct) + _places(key, distinct)
            combinations, codes = np.unique(combined, return_inverse=True)
            self._combinations.append(combinations)
        self._times, self._span = None, 1
        if as_of:
            times = _as_complex(exact.from_arrow(self.columns[as_of]))
            self._times, ranks = np.unique(times, return_inverse=True)
            self._span = len(self._times)
            codes = codes * self._span + ranks
        self._order = np.argsort(codes, kind="stable")
        self._looks: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._codes = codes[self._order]

    def twins(self) -> list[int]:
        """The first two rows that have one key and one time, if any do."""
        found = np.flatnonzero(self._codes[1:] == self._codes[:-1])
        return self._order[found[0] : found[0] + 2].tolist() if len(found) else []

    def lookalikes(self, number: int, key: pa.Array) -> tuple[bytes, bytes] | None:
        """A text that key column `number` lacks, and one there that looks like it."""
        if not self.rows:
            return None
        values, known = _comparable(key)[0], self._distinct[number]
        if not len(values := values[_find(known, values) < 0]):
            return None
        if number not in self._looks:
            self._looks[number] = np.unique(_looks(known), return_index=True)
        looks, places = self._looks[number]
        found = _find(looks, _looks(values))
        return next(
            ((values[n], known[places[found[n]]]) for n in np.flatnonzero(found >= 0)), None
        )

    def find(self, keys: Sequence[pa.Array], times: np.ndarray | None, rows: int) -> np.ndarray:
        """The side row for each of `rows` keys and times, or -1."""
        if not self.rows:
            return np.full(rows, -1)
        codes = np.zeros(rows, np.int64)
        for key, distinct, known in zip(keys, self._distinct, self._combinations, strict=True):
            places = _places(key, distinct)
            codes = _find(known, np.where(places < 0, -1, codes * len(distinct) + places))
        if self._times is None or times is None:
            return np.where(codes < 0, -1, self._order[codes])
        ranks = self._times.searchsorted(_as_complex(times), "right") - 1
        found = self._codes.searchsorted(codes * self._span + ranks, "right") - 1
        is_match = (found >= 0) & (self._codes[found] // self._span == codes)
        return np.where(is_match, self._order[found], -1)


def _looks(text: np.ndarray) -> np.ndarray:
    return looks_of(pa.array(text, pa.large_binary())).to_numpy(zero_copy_only=False)


def _as_complex(pairs: np.ndarray) -> np.ndarray:
    """Exact pairs as complex numbers, which NumPy compares part by part, just as pairs compare."""
    return np.ascontiguousarray(pairs).view(complex)[:, 0]


def _comparable(key: pa.Array) -> tuple[np.ndarray, np.ndarray | None]:
    """Values that NumPy can search for; for text, the distinct ones and each row's place there."""
    if key.type == exact.TYPE:
        values = _as_complex(tables.elements(key).to_numpy(zero_copy_only=False).reshape(-1, 2))
        return np.where(key.is_valid().to_numpy(zero_copy_only=False), values, np.nan), None
    encoded = key.dictionary_encode()
    text = pc.replace_substring_regex(encoded.dictionary, WHOLE_WITH_POINT, r"\1")
    order = pc.sort_indices(text)  # as a search for ascending values stays in the CPU's cache
    places = pc.sort_indices(order).cast(pa.int32()).take(encoded.indices)
    return text.take(order).to_numpy(zero_copy_only=False), places.fill_null(-1).to_numpy()


def _places(key: pa.Array, distinct: np.ndarray) -> np.ndarray:
    values, codes = _comparable(key)
    places = _find(distinct, values)
    return places if codes is None else np.append(places, -1)[codes]


def _find(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    places = ascending.searchsorted(values).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)


@dataclass(frozen=True)
class LeftJoin(Operation):
    """A left join. A row without a match gets missing values."""

    series: Series
    name: str  # of the side table, for its counts and messages
    load: Callable[[], SideTable]  # called for each table, so it should keep what it has read
    by: Mapping[str, str]  # our columns that are matched, and their names in the input
    columns: tuple[str, ...]  # that it adds
    is_as_of: bool = False
    must_match: bool = True
    added_bytes: int = 0

    keeps_rows = True
    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        side, keys = self.load(), [tables.column(table, name) for name in self.by]
        if set(self.by) <= set(self.series.keys) and not self.is_as_of:  # once for each series
            firsts = self.series.firsts(table)
            rows = side.find([tables.plain(key, firsts) for key in keys], None, len(firsts))
            rows = rows.repeat(np.diff(firsts, append=table.num_rows))
        else:
            times = self.series.times(table) if self.is_as_of else None
            rows = side.find(keys, times, table.num_rows)
        if (rows < 0).any():
            self._refuse_lookalikes(side, keys, np.flatnonzero(rows < 0))
        added = {
            name: tables.compacted(tables.pick(side.columns[name], rows, rows < 0))
            for name in self.columns
        }
        added |= {name: added[name].fill_null(0) for name in added if name.startswith("length/")}
        return [tables.with_columns(table, added | {self._mark: pa.array(rows >= 0)})], None

    def _refuse_lookalikes(
        self, side: SideTable, keys: Sequence[pa.Array], rows: np.ndarray
    ) -> None:
        for number, (name, key) in enumerate(zip(self.by.values(), keys, strict=True)):
            if key.type == exact.TYPE:
                continue
            distinct = key.take(rows).unique()
            if pair := side.lookalikes(number, tables.plain(distinct, np.arange(len(distinct)))):
                ours, theirs = map(quote, pair)
                raise DataError(
                    f"input.join: {name!r} has the key {ours}, and {self.name} has {theirs}. They "
                    "differ only in outer spaces or Unicode form, and would not match. Spell the "
                    "key one way in both tables."
                )

    @property
    def _mark(self) -> str:
        return MATCHED + self.name

    def count(self, table: pa.Table) -> dict[str, int]:
        matched = pc.sum(table[self._mark]).as_py()
        return {self._mark: matched, f"un{self._mark}": table.num_rows - matched}

    def review(self, counts: Mapping[str, int]) -> None:
        if self.must_match and counts.get(f"un{self._mark}") and not counts[self._mark]:
            keys = [*map(repr, self.by.values()), *["its time"] * self.is_as_of]
            raise DataError(
                f"input.join: no row of the input has a match in {self.name}, by "
                f"{' and '.join(keys)}. Check `by`, and that both tables spell their keys alike: "
                "007 is not 7." + " With `as_of`, side rows must not be later." * self.is_as_of
            )
