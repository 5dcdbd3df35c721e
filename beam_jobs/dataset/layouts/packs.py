"""Packed samples: whole series side by side, and then padding.

The stream is already in packed order, so a record is a number of whole samples, whose values have
a fixed width. A table in the record lists its segments. The ids and flags follow from that, so a
reader holds nothing for each series.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs.dataset.damage import require
from beam_jobs.dataset.layouts import cells as cell_layouts
from beam_jobs.dataset.layouts.base import (
    FLAG,
    NUMBER,
    SEGMENT_COLUMNS,
    PlannedStream,
    RecordLayout,
    SplitPlan,
)
from beam_jobs.dataset.layouts.draft import ABSENT, ShardDraft, numbers
from beam_jobs.dataset.layouts.elements import Batch, ElementSource, Take, check_series_ids
from beam_jobs.dataset.layouts.figures import Figure, Heading, Note, Texts
from beam_jobs.dataset.layouts.samples import cutting
from beam_jobs.dataset.layouts.samples.gathering import texts_at
from beam_jobs.dataset.layouts.samples.layout import packing
from beam_jobs.dataset.manifest import Feature, Samples, Split, Stored
from beam_jobs.dataset.records.parsing import Held, expand, find_entries, gather
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError
from beam_jobs.transforms.arrays.assembly import LazyRows, spread
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.packing import Segments, count_samples, groups, pack

if TYPE_CHECKING:
    from beam_jobs.dataset.read.opening import Data

RESET = "reset"  # the column of a packed stream that marks the first row of each series

# The entry `segment` has the number of each sample's first segment, their count, and the segments.
_SEGMENT = np.dtype([("rows", "<u4"), ("series_id", "<i8"), ("first_id", "<i8"), (RESET, "?")])
_BOUND = np.dtype("<u4")
# These entries are empty in a record whose ids count up in each segment, or whose rows are valid.
_OPTIONAL = {"example_id": np.dtype("<i8"), "valid": np.dtype("?")}
_MOST_PREPARED = 4096
_SEGMENTS_SHOWN = 5


@dataclass(frozen=True)
class PackLayout(RecordLayout):
    samples: Samples

    name = "samples"
    place_format = "sample {}, row {}"
    series_bytes = 100  # its segment, and what the writer holds for the index until a shard ends

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (self.samples.context,)

    @property
    def companions(self) -> dict[str, Feature]:
        flags = {"example_id": NUMBER, RESET: FLAG, "valid": FLAG, "series_id": NUMBER}
        return flags | SEGMENT_COLUMNS

    @property
    def cells_per_record(self) -> int:
        return self.samples.record_rows

    @property
    def settings(self) -> dict[str, Any]:
        return {"context": self.samples.context, "pack": self.samples.pack}

    @property
    def manifest_keys(self) -> dict[str, Any]:
        return {"windows": None, "samples": self.samples}

    def counts(self, split: Split) -> dict[str, int | None]:
        return {"samples": split.samples}

    def place(self, cells: np.ndarray, first: int, records: int) -> tuple[np.ndarray, ...]:
        return np.divmod(first * self.cells_per_record + cells, self.samples.context)

    def row_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> float:
        sizes = (dtype.itemsize * count for dtype, count in map(packing, features.values()))
        return sum(sizes) + sum(text_bytes.get(f.target_of or n, 0) for n, f in features.items())

    def write_shard(self, shard: ShardDraft) -> tuple[int, bytes]:
        """Writes a shard. Its part for `finish_splits` is how often a long series was cut."""
        size, count, cuts = self.cells_per_record, 0, 0
        for first, stop in shard.chunks():
            start, end = first * size, min(stop * size, shard.grid.length)
            chunk = _Chunk(shard, np.arange(start, end), self.samples.context)
            for row in range(0, end - start, size):
                shard.add_records(chunk.record(row, min(row + size, end - start)), 1)
            shard.add_ids(chunk.ids[None], np.array([start - shard.first * size]))
            count += int(chunk.segments["rows"].sum())
            cuts += int((~chunk.segments[RESET]).sum())
        return count, str(cuts).encode()

    def finish_splits(
        self,
        splits: Mapping[str, Split],
        parts: Mapping[str, Iterable[bytes]],
        save: Callable[[str, bytes], str],
    ) -> tuple[dict[str, Split], list[str]]:
        context = self.samples.context
        warnings = [
            f"In {name!r}, series that are longer than `context` ({context:,} rows) were cut, in "
            f"{cuts:,} {'place' if cuts == 1 else 'places'}. Raise it to keep them whole."
            for name in splits
            if (cuts := sum(map(int, parts[name])))
        ]
        counted = {
            name: dataclasses.replace(split, samples=split.positions // context)
            for name, split in splits.items()
        }
        return counted, warnings

    def open(
        self,
        datasets: Sequence[Dataset],
        split: str,
        features: Sequence[str] | None,
        batch_major: bool,
        cut: Mapping[str, Any],
        lanes: slice | None,
    ) -> list[ElementSource]:
        for key in (key for key, value in cut.items() if value != getattr(self.samples, key, None)):
            raise JobError(
                f"`{key}` is for samples that are cut when they are read, and these were packed "
                f"when they were written, with `context: {self.samples.context}`."
            )
        return [PackSource(dataset, split, features) for dataset in datasets]

    def stored(self, dataset: Dataset, split: str) -> "PackSource":
        return PackSource(dataset, split)

    def verify_splits(
        self, splits: Mapping[str, Split], stored: Mapping[str, Any], series: int
    ) -> None:
        for name, split in splits.items():
            found = len(stored[name])
            require(found == split.samples, f"{name} has {found} samples, not {split.samples}.")

    def plan_split(self, name: str, stream: PlannedStream) -> SplitPlan:
        context, how, lengths = self.samples.context, str(self.samples.pack), stream.lengths
        if not len(lengths):
            return super().plan_split(name, stream)
        count = round(count_samples(lengths, context, how) * stream.growth)
        fill = stream.rows / (count * context)
        packed = pack(offsets(lengths), groups(int(lengths.sum()), context)[0], context, how)
        pieces = np.transpose([packed.starts, packed.lengths])[packed.samples == 0].tolist()
        parts = {f"segment {n}": range(at, at + rows) for n, (at, rows) in enumerate(pieces, 1)}
        drawn = stream.draw(dict(list(parts.items())[:_SEGMENTS_SHOWN]))
        counts: dict[str, int | str] = {"samples": count, "fill": f"{fill:.1%}"}
        return SplitPlan(
            self.grid(name, count * context), (Heading(f"sample 0 of {name}"), drawn), counts
        )

    def draw_element(self, data: "Data", number: int) -> Iterator[Figure]:
        from beam_jobs.dataset import text

        sample, decoders = data[number], data.datasets.decoders
        lengths = np.bincount(sample["segment"])[1:]
        firsts = offsets(lengths)[:-1][:_SEGMENTS_SHOWN].tolist()
        yield Heading(f"sample {number} of {data.split} (0 to {len(data) - 1})")
        yield Note(f"{len(lengths):,} series in {lengths.sum():,} of {self.samples.context:,} rows")
        pieces = {}
        for first, length in zip(firsts, lengths.tolist(), strict=False):
            own = {name: values[first : first + length] for name, values in sample.items()}
            label = f"series {own['series_id'][0]}"
            if decoders.prose:
                pieces[label] = text.marked(decoders, own)
            else:
                ids = own["example_id"]
                yield Note(f"{label}: {length:,} rows, with the ids {ids[0]} to {ids[-1]}")
        if decoders.prose:
            yield Texts(decoders.prose.name, pieces)

    def draw_split(self, data: "Data") -> Iterator[Figure]:
        return self.draw_element(data, 0)


class _Chunk:
    """The encoded rows and the segments at consecutive positions of a packed stream."""

    def __init__(self, shard: ShardDraft, positions: np.ndarray, context: int) -> None:
        cells, self._features, self._context = shard.cells(positions), shard.features, context
        rows = cells.rows
        self.ids, segments = (cell_layouts.by_row(cells, n)[rows] for n in ("id", "segment"))
        is_row = self._is_row = rows != ABSENT
        later = {n: np.where(is_row, each, ABSENT) for n, each in cells.target_rows.items()}
        encoded = shard.encode(cells.table, rows[self.ids >= 0])
        self._valid = cell_layouts.find_valid(shard, cells, rows, later)
        self._values = {
            name: cell_layouts.take_rows(
                encoded[f.target_of or name], rows if f.shift is None else later[f.shift], f.stored
            )
            for name, f in shard.features.items()
        }
        is_edge = np.append(True, segments[1:] != segments[:-1])
        is_edge[::context] = True
        edges = np.flatnonzero(is_edge)
        self._starts = starts = edges[is_row[edges]]
        self.segments = np.empty(len(starts), _SEGMENT)
        self.segments["rows"] = np.diff(edges, append=len(positions))[is_row[edges]]
        for name, column in (("series_id", "series_id"), ("first_id", "id"), (RESET, RESET)):
            self.segments[name] = numbers(cells.table, column)[rows[starts]]
        self._skips = np.append(False, np.diff(self.ids) != 1) & is_row & ~is_edge

    def record(self, start: int, stop: int) -> Any:
        from beam_jobs.dataset.layouts.samples import writing

        entries, own = {}, slice(start, stop)
        for name, values in self._values.items():
            size = self._features[name].stored.size
            if isinstance(values, np.ndarray):
                entries[name] = np.ascontiguousarray(values[own], packing(self._features[name])[0])
            else:
                entries[name] = writing.text_entry(values[start * size : stop * size])
        is_usual = (self._valid[own] == self._is_row[own]).all()
        entries["example_id"] = self.ids[own if self._skips[own].any() else slice(0)]
        entries["valid"] = self._valid[slice(0) if is_usual else own]
        bounds = self._starts.searchsorted(np.arange(start, stop + 1, self._context))
        parts = (bounds - bounds[0]).astype(_BOUND), self.segments[bounds[0] : bounds[-1]]
        entries["segment"] = np.concatenate([part.view(np.uint8) for part in parts])
        return {name: writing.listed(values) for name, values in entries.items()}


class PackSource:
    """Reads the packed samples of a split. It is both a `ElementSource` and `StoredRows`."""

    def __init__(self, dataset: Dataset, split: str, names: Sequence[str] | None = None) -> None:
        manifest = dataset.manifest
        assert manifest.samples
        self._features, self._records = manifest.features, dataset.records(split)
        self.rows_each = self._width = manifest.samples.context
        self._per_record = manifest.samples.record_rows // self._width
        self._count = manifest.split(split).positions // self._width
        element = manifest.layout.select(manifest.features, names)
        self._names = [name for name in manifest.features if name in element]
        self._sample_bytes = cutting.sample_bytes(element.values(), self._width)
        bounds = offsets(self._records.shard_lengths) * self._per_record
        self.shard_lengths = np.diff(bounds.clip(max=self._count))
        self.most_prepared = _MOST_PREPARED
        self._types = {name: packing(feature) for name, feature in self._features.items()}
        self._types |= {name: (dtype, 1) for name, dtype in _OPTIONAL.items()}
        self._entries = {
            name: Stored("float32" if dtype == "<f4" else "uint8", ())
            for name, (dtype, _) in (self._types | {"segment": (_BOUND, 0)}).items()
        }

    def __len__(self) -> int:
        return self._count

    def stored(self, numbers: np.ndarray) -> Batch:
        cutting.check_batch_size(len(numbers), self._width, self._sample_bytes)
        return self._plan(numbers)(slice(0, len(numbers)))

    def take(self, indices: np.ndarray) -> Batch:
        return self._loaded(self.stored(indices))

    def prepare(self, indices: np.ndarray) -> Take:
        if not self._records.is_mapped:  # a plan would hold on to all of its records
            return lambda some: self.take(indices[some])
        is_current, records = self._records.watcher(), indices // self._per_record
        plan = self._plan(indices)

        def take(some: slice) -> Batch:
            return (
                self._loaded(plan(some)) if is_current(records[some]) else self.take(indices[some])
            )

        return take

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        stop = min(records.stop * self._per_record, self._count)
        batch = self.stored(np.arange(records.start * self._per_record, stop))
        is_row, ids = batch["segment"] > 0, batch["example_id"]
        check_series_ids(batch["series_id"][is_row], series, path)
        require((batch["valid"] | (ids != -1) <= is_row).all(), f"{path} has values in padding.")
        return np.append(ids, np.full(positions.size - ids.size, -1)).reshape(positions.shape)

    def _loaded(self, batch: Batch) -> Batch:
        return batch | {name: expand(batch[name], self._features[name]) for name in self._names}

    def _plan(self, indices: np.ndarray) -> Take:
        """What makes any slice of these samples, as they are stored."""
        records, places = np.divmod(indices, self._per_record)
        data, entries = self._records.read(records, self._find_entries)
        table, cells = self._segments(data, entries["segment"], records, places)
        segments = Segments(cells, table["rows"].astype(np.int64), len(indices), self._width)
        columns = {name: self._values(name, data, entries[name], places) for name in self._names}
        columns |= {
            "example_id": segments.spread(table["first_id"], -1),
            "series_id": segments.spread(table["series_id"], -1),
            "segment": segments.numbers(),
            "position": segments.positions(),
        }
        resets = cells[table[RESET]]
        listed = [name for name in _OPTIONAL if (entries[name] >= 0).any()]

        def make(some: slice) -> Batch:
            batch = {name: column(some) for name, column in columns.items()}
            batch["example_id"] += batch["position"]
            batch["valid"] = batch["segment"] > 0
            batch[RESET] = np.zeros_like(batch["valid"])
            first, stop = some.start * self._width, some.stop * self._width
            own = resets[resets.searchsorted(first) : resets.searchsorted(stop)]
            batch[RESET].reshape(-1)[own - first] = True
            for name in listed:
                has = np.flatnonzero(entries[name][some] >= 0)
                found = self._values(name, data, entries[name][some][has], places[some][has])
                batch[name][has] = found(slice(None))
            return batch

        return make

    def _samples_in(self, records: np.ndarray) -> np.ndarray:
        return np.minimum(self._count - records * self._per_record, self._per_record)

    def _find_entries(self, records: np.ndarray, held: Held) -> tuple[np.ndarray, Batch]:
        """The records' bytes, and where each entry starts in them; -1 for an empty one."""
        rows, found = self._samples_in(records) * self._width, find_entries(held, self._entries)
        for name, (dtype, count) in self._types.items():
            spare = found[name][1] - rows * count * dtype.itemsize
            is_text = name in self._features and self._features[name].dtype == "string"
            is_left_out = (found[name][1] == 0) & (name in _OPTIONAL)
            if not (is_left_out | (spare >= 0 if is_text else spare == 0)).all():
                raise ValueError(f"a record has too few or too many values of {name!r}")
        return held.data, {name: np.where(size, at, -1) for name, (at, size) in found.items()}

    def _segments(
        self, data: np.ndarray, entries: np.ndarray, records: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The segments of these samples, and the flat cell at which each starts."""
        pairs = gather(data, entries + places * _BOUND.itemsize, 2 * _BOUND.itemsize)
        firsts, stops = pairs.view(_BOUND).astype(np.int64).T
        tables = entries + (self._samples_in(records) + 1) * _BOUND.itemsize
        samples, along = spread(stops - firsts)
        addresses = tables[samples] + (firsts[samples] + along) * _SEGMENT.itemsize
        table = gather(data, addresses, _SEGMENT.itemsize).view(_SEGMENT)[:, 0]
        before = offsets(table["rows"])
        return table, samples * self._width + before[:-1] - before[np.arange(len(along)) - along]

    def _values(
        self, name: str, data: np.ndarray, entries: np.ndarray, places: np.ndarray
    ) -> LazyRows:
        (dtype, count), feature = self._types[name], self._features.get(name, NUMBER)
        size, shape = self._width * count * dtype.itemsize, (-1, self._width, *feature.stored.shape)
        starts = entries + places * size

        def make(some: slice) -> np.ndarray:
            own = starts[some]
            values = gather(data, own, size).view(dtype) if len(own) else np.zeros((0, 2), dtype)
            if feature.dtype == "string":
                values = texts_at(data, values + entries[some, None])
            return values.reshape(shape)

        return make
