"""The rows of one split of samples, gathered from any positions in a few array operations."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs.dataset.layouts.elements import Batch
from beam_jobs.dataset.layouts.samples import passages
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, SampleLayout
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.records.parsing import Held, find_entries, gather
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import DataError
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.samples import Pieces

_EMPTY = -1
_OPTIONAL = ("example_id", MADE_UP)  # entries that are empty where a record has no need of them


class SplitRows:
    """It holds a few numbers for each passage and each record, and none for a row."""

    rows_each = 1

    def __init__(self, dataset: Dataset, split: str) -> None:
        manifest = dataset.manifest
        layout, info = manifest.layout, manifest.split(split)
        assert isinstance(layout, SampleLayout) and info.passages
        self.features, self.samples = manifest.features, layout.samples
        self.targets = {
            n: (f.target_of, f.shift or 0) for n, f in self.features.items() if f.target_of
        }
        self.entries = layout.entries(manifest.features)
        self.columns = {name: number for number, name in enumerate(self.entries)}
        self.records = dataset.records(split)

        self._table = dataset.file(info.passages)
        table = passages.read(self._table, ("rows", "segment", "series_id", "first_id", "id_step"))
        lengths, self.series_ids = table["rows"], table["series_id"]
        self.bounds, self.pieces = offsets(lengths), Pieces.of(table["segment"], lengths)
        records = self.bounds[:-1] // self.samples.record_rows
        is_inside = records == (self.bounds[1:] - 1) // self.samples.record_rows
        if self.bounds[-1] != info.rows or not is_inside.all():
            raise DataError(f"{dataset.folder}: {info.passages} and the manifest disagree on rows.")
        self.first_ids, self.id_steps = table["first_id"], table["id_step"]
        self.has_inserted = manifest.rows.inserted > 0
        self.are_ids_consecutive = bool((self.id_steps[lengths > 1] == 1).all())
        self._lists = {
            name: Stored("float32" if dtype == "<f4" else "uint8", ())
            for name, (dtype, _) in self.entries.items()
        }
        # Where each entry starts in each record; 0 until that is first read.
        self._places = np.zeros((len(self.records), len(self.entries)), np.int32)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @property
    def times(self) -> np.ndarray:
        return passages.read(self._table, ["time"])["time"]

    def stored(self, positions: np.ndarray) -> Batch:
        runs = self.at(positions)
        return single_rows(runs.read(self.features)) | {"series_id": self.series_ids[runs.passage]}

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        ids, is_inside = np.full(positions.shape, -1), positions >= 0
        ids[is_inside] = self.at(positions[is_inside]).ids()[:].ravel()
        return ids

    def passages_at(self, positions: np.ndarray) -> np.ndarray:
        return self.bounds[1:].searchsorted(positions, "right")

    def at(self, positions: np.ndarray, passage: np.ndarray | None = None) -> "Runs":
        """The rows at these positions, as runs of one."""
        passage = self.passages_at(positions) if passage is None else passage
        numbers, rows = np.divmod(positions, self.samples.record_rows)
        # Neighbours often share a record, and leaving them out spares the sort.
        firsts = (np.diff(numbers, prepend=-1) != 0).nonzero()[0]
        wanted, which = np.unique(numbers[firsts], return_inverse=True)
        data, entries = self.records.read(wanted, self._find_entries)
        entries = entries.take(which.repeat(np.diff(firsts, append=len(numbers))), axis=1)
        return Runs(self, data, entries, rows, passage, positions - self.bounds[passage])

    def _find_entries(self, numbers: np.ndarray, held: Held) -> tuple[np.ndarray, np.ndarray]:
        """The data of these records, and where their entries start: `[entries, records]`."""
        if len(fresh := (self._places[numbers, 0] == 0).nonzero()[0]):
            self._measure(numbers[fresh], Held(held.data, held.starts[fresh], held.stops[fresh]))
        places = self._places[numbers].T
        return held.data, np.where(places > 0, places + held.starts, _EMPTY)

    def _measure(self, numbers: np.ndarray, held: Held) -> None:
        """It also checks that no gather can run out of an entry."""
        rows = np.minimum(len(self) - numbers * self.samples.record_rows, self.samples.record_rows)
        places = np.empty((len(numbers), len(self.entries)), np.int32)
        for name, (first, size) in find_entries(held, self._lists).items():
            dtype, count = self.entries[name]
            spare = size - rows * count * dtype.itemsize
            is_text = name in self.features and self.features[name].dtype == "string"
            is_empty = (size == 0) & (name in _OPTIONAL)
            if not (is_empty | (spare >= 0 if is_text else spare == 0)).all():
                raise ValueError(f"a record has too few or too many values of {name!r}")
            places[:, self.columns[name]] = np.where(is_empty, _EMPTY, first - held.starts)
        # The first column comes last, as other threads go by it.
        self._places[numbers, 1:] = places[:, 1:]
        self._places[numbers, 0] = places[:, 0]


def blank(feature: Feature) -> bytes | int:
    """What padding holds."""
    return b"" if feature.dtype == "string" else feature.stored.depth or 0


@dataclass
class Lazy:
    """An array that is made a part at a time, when that is asked for."""

    make: Callable[[Any], np.ndarray]

    def __getitem__(self, part: slice | np.ndarray) -> np.ndarray:
        return self.make(part)


Columns = dict[str, np.ndarray | Lazy]


def single_rows(columns: Columns) -> Batch:
    """Of runs of one row."""
    return {name: column[:][:, 0] for name, column in columns.items()}


@dataclass
class Runs:
    """Runs of `width` rows, each within one passage. Results are `[runs, width, ...]`."""

    split: SplitRows
    data: np.ndarray
    entries: np.ndarray  # `[entries, runs]`: where those of their records start in `data`
    rows: np.ndarray  # in the record
    passage: np.ndarray
    along: np.ndarray  # in the passage
    width: int = 1
    have_room: bool = False  # whether their passages hold their targets too

    def moved(self, distance: int, width: int) -> "Runs":
        """For rows whose passages are known to reach that far, and to hold the targets too."""
        rows, along = self.rows + distance, self.along + distance
        return Runs(self.split, self.data, self.entries, rows, self.passage, along, width, True)

    def read(self, names: Collection[str]) -> Columns:
        """The stored values of these features and targets, with `example_id` and `valid`."""
        split, is_valid = self.split, self.are_labels(())
        found: Columns = {name: self.values(name) for name in names if name not in split.targets}
        for name, (source, shift) in split.targets.items():
            later, is_absent = self._later(shift)
            is_valid &= later.are_labels([source]) & ~is_absent[:, None]
            if name in names:
                found[name] = later.values(source)
                if is_absent.any():
                    found[name] = values = found[name][:]
                    values[is_absent] = blank(split.features[name])
        return found | {"example_id": self.ids(), "valid": is_valid}

    def values(self, name: str) -> Lazy:
        """Of a feature, as it is stored."""
        stored = self.split.features[name].stored
        if stored.dtype != "string":
            return self._gather(name, stored.shape)
        bounds, starts = self._gather(name, (stored.size, 2)), self._entry(name)
        view = self.data.data

        def text(part: slice) -> np.ndarray:
            pairs = (bounds[part] + starts[part, None, None, None]).reshape(-1, 2).tolist()
            values = np.fromiter((view[a:b].tobytes() for a, b in pairs), object, len(pairs))
            return values.reshape(-1, self.width, *stored.shape)

        return Lazy(text)

    def ids(self) -> Lazy:
        split, counting = self.split, np.arange(self.width)
        steps = split.id_steps[self.passage, None]
        firsts = split.first_ids[self.passage, None] + self.along[:, None] * steps
        if split.are_ids_consecutive:
            return Lazy(lambda part: firsts[part] + counting)
        listed, is_listed = self._gather("example_id", ()), self._entry("example_id") != _EMPTY

        def ids(part: slice) -> np.ndarray:
            found = steps[part] * counting
            found += firsts[part]
            if len(which := is_listed[part].nonzero()[0]):
                found[which] = listed[which + (part.start or 0)]
            return found

        return Lazy(ids)

    def are_labels(self, names: Collection[str]) -> np.ndarray:
        """Where a row was read, and none of these features was made up."""
        is_label = np.ones((len(self.rows), self.width), bool)
        if self.split.has_inserted:
            is_label = self.ids()[:] >= 0
        if any(bits := [name in names for name in self.split.samples.made_up]):
            wanted = np.packbits(bits, bitorder="little")
            which = (self._entry(MADE_UP) != _EMPTY).nonzero()[0]
            is_label[which] &= ~(self._gather(MADE_UP, wanted.shape)[which] & wanted).any(axis=2)
        return is_label

    def _later(self, shift: int) -> tuple["Runs", np.ndarray]:
        """The runs that lie `shift` rows on, and where their series has ended by then."""
        if self.have_room:
            return self.moved(shift, self.width), np.zeros(len(self.rows), bool)
        split = self.split
        positions = split.bounds[self.passage] + self.along
        is_absent = shift >= split.pieces.bounds[split.pieces.at(positions) + 1] - positions
        return split.at(np.where(is_absent, positions, positions + shift)), is_absent

    def _gather(self, name: str, shape: tuple[int, ...]) -> Lazy:
        dtype, count = self.split.entries[name]
        size, shape = dtype.itemsize * count, (-1, self.width, *shape)
        data, starts, run_size = self.data, self._entry(name) + self.rows * size, self.width * size
        if not len(starts):
            return Lazy(lambda _: np.zeros((0, *shape[1:]), dtype))
        return Lazy(lambda part: gather(data, starts[part], run_size).view(dtype).reshape(shape))

    def _entry(self, name: str) -> np.ndarray:
        return self.entries[self.split.columns[name]]
