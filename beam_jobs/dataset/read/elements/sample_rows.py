"""The rows of one split of samples, gathered from any positions in a few array operations."""

import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs.dataset import passages
from beam_jobs.dataset.layouts.samples import MADE_UP, SampleLayout
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.records.parsing import Parser, gather
from beam_jobs.errors import DataError
from transforms.arrays.ranges import offsets
from transforms.sequence.samples import Pieces

_EMPTY = -1
_OPTIONAL = ("example_id", MADE_UP)  # entries that are empty where a record has no need of them


class SplitRows:
    """It holds a few numbers for each passage and each record, and none for a row."""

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
        self.records, self.length = dataset.records(split), info.rows

        self._content = dataset.file(info.passages).tobytes()
        table = passages.read(
            self._content, ("rows", "segment", "series_id", "first_id", "id_step")
        )
        lengths, self.series_ids = table["rows"], table["series_id"]
        self.bounds, self.pieces = offsets(lengths), Pieces.of(table["segment"], lengths)
        records = self.bounds[:-1] // self.samples.record_rows
        is_inside = records == (self.bounds[1:] - 1) // self.samples.record_rows
        if self.bounds[-1] != info.rows or not is_inside.all():
            raise DataError(f"{dataset.folder}: {info.passages} and the manifest disagree on rows.")
        self.first_ids, self.id_steps = table["first_id"], table["id_step"]
        self.has_inserted = manifest.rows.inserted > 0
        has_steps = lengths > 1
        self.are_ids_consecutive = bool((self.id_steps[has_steps] == 1).all())

        kinds = {
            name: "float32" if t == "<f4" else "uint8" for name, (t, _) in self.entries.items()
        }
        self._parser = Parser({name: (kind, None) for name, kind in kinds.items()})
        # Where each entry starts in each record; 0 until that is first read..
        self._places = np.zeros((len(self.records), len(self.entries)), np.int32)

    @property
    def times(self) -> np.ndarray:
        return passages.read(self._content, ["time"])["time"]

    def passages_at(self, positions: np.ndarray) -> np.ndarray:
        return self.bounds[1:].searchsorted(positions, "right")

    def at(self, positions: np.ndarray, passage: np.ndarray | None = None) -> "Runs":
        """The rows at these positions, as runs of one."""
        passage = self.passages_at(positions) if passage is None else passage
        numbers, rows = np.divmod(positions, self.samples.record_rows)
        # Neighbours often share a record, and leaving them out spares the sort.
        firsts = (np.diff(numbers, prepend=-1) != 0).nonzero()[0]
        wanted, which = np.unique(numbers[firsts], return_inverse=True)
        data, starts, stops = self.records.hold(wanted)
        if len(fresh := (self._places[wanted, 0] == 0).nonzero()[0]):
            self._measure(wanted[fresh], data, starts[fresh], stops[fresh])
        places = self._places[wanted].T
        which = which.repeat(np.diff(firsts, append=len(numbers)))
        entries = np.where(places > 0, places + starts, _EMPTY).take(which, axis=1)
        return Runs(self, data, entries, rows, passage, positions - self.bounds[passage])

    def _measure(
        self, numbers: np.ndarray, data: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        """Finds the entries of these records, and checks that no gather can run out of one."""
        rows = np.minimum(
            self.length - numbers * self.samples.record_rows, self.samples.record_rows
        )
        places = np.empty((len(numbers), len(self.entries)), np.int32)
        try:
            for name, (first, stop) in self._parser.spans(data, starts, stops).items():
                dtype, count = self.entries[name]
                spare = stop - first - rows * count * dtype.itemsize
                is_text = name in self.features and self.features[name].dtype == "string"
                is_empty = (stop == first) & (name in _OPTIONAL)
                if not (is_empty | (spare >= 0 if is_text else spare == 0)).all():
                    raise ValueError(f"a record has too few or too many values of {name!r}")
                places[:, self.columns[name]] = np.where(is_empty, _EMPTY, first - starts)
        except ValueError as error:
            for half in np.array_split(np.arange(len(numbers)), 2) if len(numbers) > 1 else ():
                self._measure(numbers[half], data, starts[half], stops[half])
            shard = self.records.shard_of(numbers[0])
            raise DataError(
                f"The shard {shard} is not as the manifest describes it: {error}."
            ) from None
        # The first column comes last, as other threads go by it.
        self._places[numbers, 1:] = places[:, 1:]
        self._places[numbers, 0] = places[:, 0]


_opened = weakref.WeakKeyDictionary[Dataset, dict[str, SplitRows]]()


def of_split(dataset: Dataset, split: str) -> SplitRows:
    opened = _opened.setdefault(dataset, {})
    return opened.get(split) or opened.setdefault(split, SplitRows(dataset, split))


def blank(feature: Feature) -> bytes | int:
    """What padding holds."""
    return b"" if feature.dtype == "string" else feature.stored.depth or 0


class Lazy:
    """An array that is made a part at a time, when that is asked for."""

    def __init__(self, make: Callable[[Any], np.ndarray]) -> None:
        self._make = make

    def __getitem__(self, part: slice | np.ndarray) -> np.ndarray:
        return self._make(part)


Columns = dict[str, np.ndarray | Lazy]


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
        bounds, starts, view = (
            self._gather(name, (stored.size, 2)),
            self._entry(name),
            self.data.data,
        )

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
