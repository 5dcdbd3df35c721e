"""Gathers any ranges of stored rows into a batch, in a few array operations for each feature."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from beam_jobs.dataset.layouts.elements import Batch
from beam_jobs.dataset.layouts.samples import spans
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, SampleLayout, blank
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.records.parsing import Held, find_entries, gather
from beam_jobs.dataset.records.reader import Dataset, Records
from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.assembly import Assembly, Rows, spread
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.packing import Segments

EMPTY = -1  # the place of an entry that a record has no need of
_OPTIONAL = ("example_id", MADE_UP)
_HELD = ("rows", "segment", "series_id", "first_id", "id_step")

Columns = dict[str, np.ndarray | Rows]  # flags are made at once, and values a batch at a time


class Entries(Protocol):
    """Finds the entries of records."""

    id_bytes: np.ndarray  # for each record, the width of its ids if it lists them

    def find(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bytes that hold these records, and where each entry starts: `[entries, records]`."""


class SpanRows:
    """The rows of some tables of spans. It holds a few numbers for a span, and none for a row.

    Each table also has its spans' `record`, and their first `row` in that.
    """

    def __init__(
        self,
        layout: SampleLayout,
        features: Mapping[str, Feature],
        tables: Sequence[spans.Table],
        ages: Sequence[int],
        entries: Entries,
    ) -> None:
        self.layout, self.features, self.entries = layout, features, entries
        self.types = layout.entries(features)
        self.columns = {name: number for number, name in enumerate(self.types)}
        self.targets = {n: (f.target_of, f.shift or 0) for n, f in features.items() if f.target_of}
        self.series = spans.series_of(tables, ages)
        self.table = spans.join(tables, ("series_id", "first_id", "id_step", "record", "row"))

    @functools.cached_property
    def split_stops(self) -> np.ndarray:
        return self.series.split_stops()

    def select(self, firsts: np.ndarray, width: int, starts: Any, stops: Any) -> "Selection":
        """`width` rows from each of `firsts` on. Those outside `starts` to `stops` are padding."""
        starts, stops = np.maximum(firsts, starts), np.minimum(firsts + width, stops)
        cells = np.arange(len(firsts)) * width + (starts - firsts)
        return Selection(self, cells, starts, stops, (len(firsts), width))


class Selection:
    """Ranges of positions, each at its flat cell of a batch, and cut into parts within one span."""

    def __init__(
        self,
        rows: SpanRows,
        cells: np.ndarray,
        starts: np.ndarray,
        stops: np.ndarray,
        shape: tuple[int, int],
    ) -> None:
        if not (has_rows := starts < stops).all():
            cells, starts, stops = cells[has_rows], starts[has_rows], stops[has_rows]
        series, bounds = rows.series, rows.series.bounds
        places = series.places(starts)
        if len(longer := (stops > bounds[1:][places]).nonzero()[0]):
            counts = np.ones_like(places)
            counts[longer] += series.places(stops[longer] - 1) - places[longer]
            owners, numbers = spread(counts)
            places = places[owners] + numbers
            cells, starts = (cells - starts)[owners], np.maximum(starts[owners], bounds[places])
            cells, stops = cells + starts, np.minimum(stops[owners], bounds[1:][places])
        self._rows, self._shape, self._places = rows, shape, places
        self._starts, self._stops, self._spans = starts, stops, series.spans[places]
        self._assembly = Assembly(cells, stops - starts, *shape)
        self._along = starts - bounds[places]  # in the span
        self._in_record = rows.table["row"][self._spans] + self._along
        self._records, self._which = _distinct(rows.table["record"][self._spans])
        self._data, self._entries = rows.entries.find(self._records)

    def read(self, names: Collection[str]) -> Columns:
        """The stored values of these features and targets, with `example_id` and `valid`."""
        targets, is_valid = self._rows.targets, self.are_labels([MADE_UP])
        found: Columns = {name: self.values(name) for name in names if name not in targets}
        later = functools.cache(self._later)
        for name, (source, shift) in targets.items():
            is_valid &= later(shift).are_labels([source])
            if name in names:
                found[name] = later(shift).values(source)
        return found | {"example_id": self.ids(), "valid": is_valid}

    def values(self, name: str) -> Rows:
        """The values of a feature, as they are stored."""
        feature = self._rows.features[name]
        if feature.dtype == "string":
            return self._text(name, feature.stored)
        read, size = self._reader(name, feature.stored.shape)
        return self._assembly.rows(read, size, blank(feature))

    def ids(self) -> Rows:
        table = self._rows.table
        steps = table["id_step"][self._spans].astype(np.int64)
        firsts = table["first_id"][self._spans] + self._along * steps
        is_listed = self._entries[self._rows.columns["example_id"]] != EMPTY
        widths = self._rows.entries.id_bytes[self._records] * is_listed
        kinds, data = set(widths.tolist()) - {0}, self._data

        def read(parts: np.ndarray, first: Any, width: int) -> Rows:
            own, counting = steps[parts, None], np.arange(width)
            starts = (firsts[parts] + first * own[:, 0])[:, None]
            if not kinds and len(own) and own.min() == own.max():
                counting = counting * own[0]
                return lambda some: starts[some] + counting
            sizes = widths[self._which[parts]]
            places = self._entry("example_id")[parts] + (self._in_record[parts] + first) * sizes

            def make(some: slice) -> np.ndarray:
                ids = own[some] * counting
                ids += starts[some]
                for size in kinds:
                    listed = (sizes[some] == size).nonzero()[0]
                    ids[listed] = gather(data, places[some][listed], width * size).view(f"<i{size}")
                return ids

            return make

        return self._assembly.rows(read, 8, -1)

    def are_labels(self, names: Collection[str]) -> np.ndarray:
        """Where there is a row, and none of these features was made up."""
        samples, is_label = self._rows.layout.samples, self._assembly.is_filled()
        everything = slice(0, self._shape[0])
        if self._rows.layout.are_inserted_made_up:
            is_label = self.ids()(everything) >= 0
        bits = [name in names for name in samples.made_up]
        if any(bits) and len(own := (self._entry(MADE_UP) != EMPTY).nonzero()[0]):
            wanted, whole = np.packbits(bits, bitorder="little"), self._assembly
            read, size = self._reader(MADE_UP, wanted.shape)
            assembly = Assembly(whole.cells[own], whole.lengths[own], *self._shape)
            found = assembly.rows(lambda parts, *rest: read(own[parts], *rest), size, 0)
            is_label &= ~(found(everything) & wanted).any(axis=2)
        return is_label

    def resets(self) -> np.ndarray:
        """Where a row is the first of its series."""
        resets, opens = np.zeros(self._shape, bool), self._rows.series.opens[self._places]
        resets.reshape(-1)[self._assembly.cells[opens & (self._along == 0)]] = True
        return resets

    def segments(self) -> Segments:
        """The runs of cells that each hold one series."""
        cells, opens = self._assembly.cells, self._rows.series.opens[self._places]
        is_first = np.diff(cells // self._shape[1], prepend=-1) != 0
        firsts = np.flatnonzero(is_first | (opens & (self._along == 0)))
        return Segments(
            cells[firsts], np.add.reduceat(self._assembly.lengths, firsts), *self._shape
        )

    def _later(self, shift: int) -> "Selection":
        """The rows that lie `shift` rows on, as far as their series stays in its split."""
        stops = np.minimum(self._stops + shift, self._rows.split_stops[self._places])
        return Selection(self._rows, self._assembly.cells, self._starts + shift, stops, self._shape)

    def _text(self, name: str, stored: Stored) -> Rows:
        read, size = self._reader(name, (stored.size, 2))
        entries, data = self._entry(name), self._data

        def read_bounds(parts: np.ndarray, first: Any, width: int) -> Rows:
            within, starts = read(parts, first, width), entries[parts, None, None, None]
            return lambda some: within(some) + starts[some]

        bounds = self._assembly.rows(read_bounds, size, 0)

        return lambda some: texts_at(data, bounds(some)).reshape(-1, self._shape[1], *stored.shape)

    def _reader(self, name: str, shape: tuple[int, ...]) -> tuple[Any, int]:
        """What reads an entry's values for an `Assembly`, and the bytes of one row."""
        dtype, count = self._rows.types[name]
        data, size = self._data, dtype.itemsize * count
        addresses = self._entry(name) + self._in_record * size

        def read(parts: np.ndarray, first: Any, width: int) -> Rows:
            starts, own = addresses[parts] + first * size, (-1, width, *shape)
            if not len(starts):
                return lambda _: np.zeros((0, *own[1:]), dtype)
            return lambda some: gather(data, starts[some], width * size).view(dtype).reshape(own)

        return read, size

    def _entry(self, name: str) -> np.ndarray:
        return self._entries[self._rows.columns[name]][self._which]


def texts_at(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The text between each start and stop. A value that many cells hold is one object."""
    (starts, stops), view = bounds.reshape(-1, 2).T, data.data
    _, own, which = np.unique(starts * (starts < stops), True, True)
    pairs = zip(starts[own].tolist(), stops[own].tolist(), strict=True)
    return np.fromiter((view[a:b].tobytes() for a, b in pairs), object, len(own))[which]


def _distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with the inverse, but without a sort where the numbers lie close together."""
    if (span := int(numbers.max(initial=0)) + 1) > 16 * len(numbers) + 4096:
        return np.unique(numbers, return_inverse=True)
    is_seen = np.zeros(span, bool)
    is_seen[numbers] = True
    return is_seen.nonzero()[0], (is_seen.cumsum() - 1)[numbers]


class ShardEntries:
    """The entries of the records in the shards of several splits, which are numbered through."""

    def __init__(self, parts: Sequence[tuple[Dataset, str]], layout: SampleLayout) -> None:
        self.records = Records(parts)
        features = parts[0][0].manifest.features
        self._types = layout.entries(features)
        self._text = {name for name, feature in features.items() if feature.dtype == "string"}
        self._lists = {
            name: Stored("float32" if dtype == "<f4" else "uint8", ())
            for name, (dtype, _) in self._types.items()
        }
        rows, id_bytes = [], []
        for dataset, name in parts:
            samples, split = dataset.manifest.samples, dataset.manifest.split(name)
            assert samples
            left = split.rows - np.arange(split.records) * samples.record_rows
            rows.append(np.minimum(left, samples.record_rows))
            id_bytes.append(np.full(split.records, np.dtype(samples.id_dtype).itemsize, np.int8))
        self._rows, self.id_bytes = np.concatenate(rows), np.concatenate(id_bytes)
        # Where each entry starts in each record; 0 until that is first read.
        self._places = np.zeros((len(self._rows), len(self._types)), np.int32)

    def find(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.records.read(records, self._find)

    def _find(self, numbers: np.ndarray, held: Held) -> tuple[np.ndarray, np.ndarray]:
        if len(fresh := (self._places[numbers, 0] == 0).nonzero()[0]):
            self._measure(numbers[fresh], Held(held.data, held.starts[fresh], held.stops[fresh]))
        places = self._places[numbers].T
        return held.data, np.where(places > 0, places + held.starts, EMPTY)

    def _measure(self, numbers: np.ndarray, held: Held) -> None:
        """Notes where the entries start, and checks that each holds all of its record's rows."""
        places = np.empty((len(numbers), len(self._types)), np.int32)
        columns = {name: column for column, name in enumerate(self._types)}
        for name, (first, size) in find_entries(held, self._lists).items():
            dtype, count = self._types[name]
            width = self.id_bytes[numbers] if name == "example_id" else count * dtype.itemsize
            spare = size - self._rows[numbers] * width
            is_empty = (size == 0) & (name in _OPTIONAL)
            if not (is_empty | (spare >= 0 if name in self._text else spare == 0)).all():
                raise ValueError(f"a record has too few or too many values of {name!r}")
            places[:, columns[name]] = np.where(is_empty, EMPTY, first - held.starts)
        # The first column comes last, as other threads go by it.
        self._places[numbers, 1:] = places[:, 1:]
        self._places[numbers, 0] = places[:, 0]


def read_spans(dataset: Dataset, name: str, columns: Sequence[str] = _HELD) -> spans.Table:
    """The table of a split, with each span's `record` and its first `row` in that."""
    split, samples = dataset.manifest.split(name), dataset.manifest.samples
    assert samples and split.spans
    table = spans.read(dataset.file(split.spans), columns)
    bounds = offsets(table["rows"])
    table["record"], table["row"] = np.divmod(bounds[:-1], samples.record_rows)
    if bounds[-1] != split.rows or (table["row"] + table["rows"] > samples.record_rows).any():
        raise DataError(f"{dataset.folder}: {split.spans} and the manifest disagree on rows.")
    return {column: spans.narrowed(values) for column, values in table.items()}


class DayRows(SpanRows):
    """The rows of a split in days whose series go on, with those of the splits in `earlier`."""

    def __init__(
        self, days: Sequence[Dataset], layout: SampleLayout, split: str, earlier: Sequence[str] = ()
    ) -> None:
        ages = {name: age for age, name in enumerate((split, *earlier))}
        # Any split may hold the last row of a key, and so decide whether its series goes on.
        is_linked = len(days) > 1
        read = [
            {
                name: read_spans(day, name, (*_HELD, "continues") if is_linked else _HELD)
                for name, info in day.manifest.splits.items()
                if info.rows and (is_linked or name in ages)
            }
            for day in days
        ]
        if is_linked:
            spans.link_days(read, layout.samples.time_order)
        found = [
            (day, name, tables[name])
            for day, tables in zip(days, read, strict=True)
            for name in reversed(ages)
            if name in tables
        ] or [(days[0], split, read_spans(days[0], split))]
        self.parts = [(day, name) for day, name, _ in found]
        tables = [table for _, _, table in found]
        self.span_counts = [len(table["rows"]) for table in tables]
        firsts = offsets([day.manifest.split(name).records for day, name in self.parts])
        for table, first in zip(tables, firsts, strict=False):
            table["record"] = spans.narrowed(table["record"] + first)
        entries = ShardEntries(self.parts, layout)
        self.records = entries.records
        own_ages = [ages[name] for _, name in self.parts]
        super().__init__(layout, days[-1].manifest.features, tables, own_ages, entries)

    def times(self) -> np.ndarray:
        """The time of each span's last row."""
        files = (day.file(day.manifest.split(name).spans or "") for day, name in self.parts)
        return np.concatenate([spans.read(content, ["time"])["time"] for content in files])


class SplitRows(DayRows):
    """The rows of one split by their positions, for `lookup`, `verify` and the report."""

    rows_each = 1

    def __len__(self) -> int:
        return int(self.series.bounds[-1])

    def span_table(self) -> spans.Table:
        return read_spans(*self.parts[0])

    def stored(self, numbers: np.ndarray) -> Batch:
        columns = self.select(numbers, 1, 0, len(self)).read(self.features)
        found = {n: (v(slice(0, len(numbers))) if callable(v) else v) for n, v in columns.items()}
        series_ids = self.table["series_id"][self.series.spans[self.series.places(numbers)]]
        return {n: v[:, 0] for n, v in found.items()} | {"series_id": series_ids.astype(np.int64)}

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        ids = self.select(positions.reshape(-1), 1, 0, len(self)).ids()
        return ids(slice(0, positions.size)).reshape(positions.shape)
