"""Gathers any ranges of stored rows into a batch, in a few array operations for each feature."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from beam_jobs.dataset.layouts.samples import spans
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, SampleLayout, blank
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.records.parsing import gather
from beam_jobs.transforms.arrays.assembly import OVERRUN_BYTES, Assembly, LazyRows, spread
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.packing import Segments

EMPTY = -1  # the place of an entry that a record has no need of
_COPIED_WIDTH, _COPIED_BYTES = 1024, 4 << 20  # rows in one range, and bytes at a time

Columns = dict[str, np.ndarray | LazyRows]  # flags are made at once, and values a batch at a time


class Entries(Protocol):
    """Finds the entries of records."""

    id_bytes: np.ndarray  # for each record, the width of its ids if it lists them

    def find(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bytes that hold these records, and where each entry starts: `[entries, records]`."""


class HeldEntries:
    """The entries of one record in memory, which its maker fills in through `parts`."""

    id_bytes = np.array([8])

    def __init__(self, sizes: Mapping[str, int]) -> None:
        bounds = offsets(list(sizes.values()))
        self._data = np.zeros(bounds[-1] + OVERRUN_BYTES, np.uint8)
        self._starts = np.where(np.diff(bounds) > 0, bounds[:-1], EMPTY)[:, None]
        self.parts = dict(zip(sizes, np.split(self._data, bounds[1:]), strict=False))

    def find(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._data, self._starts[:, records]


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

    def copy_bytes(self, names: Collection[str]) -> dict[str, int]:
        """The size of each entry in `copied`."""
        rows, kept = int(self.series.bounds[-1]), {*names, MADE_UP}
        sizes = {n: t.itemsize * count * (n in kept) for n, (t, count) in self.types.items()}
        return {name: rows * size for name, size in (sizes | {"example_id": 8}).items()}

    def copied(self, names: Collection[str]) -> "SpanRows":
        """The same positions in memory, with one span for each series in each split.

        It has only the features in `names`, none of which is text.
        """
        series, entries = self.series, HeldEntries(sizes := self.copy_bytes(names))
        rows = int(series.bounds[-1])
        firsts = np.arange(0, rows, _COPIED_WIDTH)
        step = max(_COPIED_BYTES * len(firsts) // sum(sizes.values()), 1)
        for own in np.split(firsts, range(step, len(firsts), step)):
            some, everything = self.select(own, _COPIED_WIDTH, 0, rows), slice(0, len(own))
            found = {name: some.values(name) for name in names}
            for name, read in (found | {"example_id": some.ids(), MADE_UP: some.bits()}).items():
                if read:
                    part = entries.parts[name][own[0] * (sizes[name] // rows) :]
                    values = read(everything).reshape(-1).view(np.uint8)[: len(part)]
                    part[: len(values)] = values
        is_first = series.starts_split()
        bounds, ages = series.bounds[np.append(is_first, True)], series.ages[series.spans[is_first]]
        table = {
            "rows": np.diff(bounds),
            "row": bounds[:-1],
            "segment": series.opens[is_first].cumsum(),
        }
        table |= dict.fromkeys(("series_id", "first_id", "id_step", "record"), np.zeros_like(ages))
        order = range(int(ages.max()), -1, -1)
        tables = [{name: values[ages == age] for name, values in table.items()} for age in order]
        return SpanRows(self.layout, self.features, tables, order, entries)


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

    def values(self, name: str) -> LazyRows:
        """The values of a feature, as they are stored."""
        feature = self._rows.features[name]
        if feature.dtype == "string":
            return self._text(name, feature.stored)
        read, size = self._reader(name, feature.stored.shape)
        return self._assembly.rows(read, size, blank(feature))

    def ids(self) -> LazyRows:
        table = self._rows.table
        steps = table["id_step"][self._spans].astype(np.int64)
        firsts = table["first_id"][self._spans] + self._along * steps
        is_listed = self._entries[self._rows.columns["example_id"]] != EMPTY
        widths = self._rows.entries.id_bytes[self._records] * is_listed
        kinds, data = set(widths.tolist()) - {0}, self._data

        def read(parts: np.ndarray, first: Any, width: int) -> LazyRows:
            own, counting = steps[parts, None], np.arange(width)
            starts = (firsts[parts] + first * own[:, 0])[:, None]
            if not kinds and len(own) and own.min() == own.max():
                counting = counting * own[0]
                return lambda some: starts[some] + counting
            sizes = widths[self._which[parts]]
            places = self._entry("example_id")[parts] + (self._in_record[parts] + first) * sizes

            if len(sizes) and (sizes == 8).all():
                return lambda some: gather(data, places[some], width * 8).view("<i8")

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
        marks = [name in names for name in samples.made_up]
        if any(marks) and (bits := self.bits()):
            is_label &= ~(bits(everything) & np.packbits(marks, bitorder="little")).any(axis=2)
        return is_label

    def bits(self) -> LazyRows | None:
        """The bytes that mark made-up values, unless none of the records has any."""
        if not len(own := (self._entry(MADE_UP) != EMPTY).nonzero()[0]):
            return None
        read, size = self._reader(MADE_UP, self._rows.types[MADE_UP][1:])
        assembly = Assembly(self._assembly.cells[own], self._assembly.lengths[own], *self._shape)
        return assembly.rows(lambda parts, *rest: read(own[parts], *rest), size, 0)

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

    def _text(self, name: str, stored: Stored) -> LazyRows:
        read, size = self._reader(name, (stored.size, 2))
        entries, data = self._entry(name), self._data

        def read_bounds(parts: np.ndarray, first: Any, width: int) -> LazyRows:
            within, starts = read(parts, first, width), entries[parts, None, None, None]
            return lambda some: within(some) + starts[some]

        bounds = self._assembly.rows(read_bounds, size, 0)

        return lambda some: texts_at(data, bounds(some)).reshape(-1, self._shape[1], *stored.shape)

    def _reader(self, name: str, shape: tuple[int, ...]) -> tuple[Any, int]:
        """What reads an entry's values for an `Assembly`, and the bytes of one row."""
        dtype, count = self._rows.types[name]
        data, size = self._data, dtype.itemsize * count
        addresses = self._entry(name) + self._in_record * size

        def read(parts: np.ndarray, first: Any, width: int) -> LazyRows:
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
