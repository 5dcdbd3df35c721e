"""What every layout of records answers, and the sizes that follow from the answers."""

import abc
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from beam_jobs.dataset.layouts.draft import ShardDraft
from beam_jobs.dataset.layouts.elements import ElementSource, StoredRows
from beam_jobs.dataset.layouts.figures import Figure, Heading
from beam_jobs.dataset.manifest import Feature, Split, Stored
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError, suggest
from beam_jobs.tfrecord import FRAME_BYTES
from beam_jobs.transforms.sequence import cursors
from beam_jobs.transforms.sequence.cursors import RecordGrid, SeriesAround

if TYPE_CHECKING:
    from beam_jobs.dataset.read.opening import Data

NUMBER = Feature("int64", (), Stored("int64", ()))
FLAG = Feature("bool", (), Stored("int64", ()))
# What a sample has where it may hold several series.
SEGMENT_COLUMNS = dict.fromkeys(("segment", "position"), Feature("int32", (), Stored("int32", ())))

_ROWS_PLANNED = 48


class PlannedStream(Protocol):
    """The rows of one split, as far as `plan` has read them."""

    segments: np.ndarray  # the number of each unbroken series
    lengths: np.ndarray  # and its rows
    rows: int  # of the whole split: more than those, if the input was not read to its end

    @property
    def growth(self) -> float:
        """The ratio of all rows to those that were read."""

    def draw(self, parts: Mapping[str, range]) -> Figure:
        """The rows at these positions, each part under its name, in the input's own values."""


@dataclasses.dataclass(frozen=True)
class SplitPlan:
    """What a layout foresees of a split, for `plan`."""

    grid: RecordGrid
    figures: Sequence[Figure] = ()
    counts: Mapping[str, int | str] = dataclasses.field(default_factory=dict)  # by heading
    dropped: int = 0
    padding: float = 0  # the share of cells that hold no row


_USUAL_INTEGER_BYTES = 3
_STRING_OVERHEAD_BYTES = 2
_ENTRY_OVERHEAD_BYTES = 11  # tags and lengths around each feature of a record


class RecordLayout(abc.ABC):
    """How the rows of a split are laid out in records.

    A cell is the place of one row in a record. A grid maps cells to a stream's positions.
    """

    name: ClassVar[str]  # what a reader gets: rows, windows or samples
    place_format: ClassVar[str]  # for the numbers that `place` gives
    has_lanes: ClassVar[bool] = False  # then an element is a whole training step
    elements_are_records: ClassVar[bool] = False  # then TensorFlow alone can read them
    series_bytes: ClassVar[int] = 0  # what each series adds to a shard, beside its rows
    counters: ClassVar[tuple[str, ...]] = ()  # int64 entries that a record has once

    @property
    @abc.abstractmethod
    def cell_shape(self) -> tuple[int, ...]:
        """The axes that a loaded feature has before those of one row."""

    @property
    @abc.abstractmethod
    def companions(self) -> dict[str, Feature]:
        """The id and the flags that each cell has beside the features."""

    @abc.abstractmethod
    def write_shard(self, shard: ShardDraft) -> tuple[int, bytes]:
        """Writes a shard, and gives the number of its rows and a part for `finish_splits`.

        Each row is counted once.
        """

    def finish_splits(
        self,
        splits: Mapping[str, Split],
        parts: Mapping[str, Iterable[bytes]],
        save: Callable[[str, bytes], str],
    ) -> tuple[dict[str, Split], list[str]]:
        """The splits for the manifest, and warnings, from what `write_shard` gave for each shard.

        `save` writes a file of the dataset, from its name and content, and gives its path.
        """
        return dict(splits), []

    @abc.abstractmethod
    def open(
        self,
        datasets: Sequence[Dataset],
        split: str,
        features: Sequence[str] | None,
        batch_major: bool,
        cut: Mapping[str, Any],
        lanes: slice | None,
    ) -> list[ElementSource]:
        """The elements of a split in each dataset. `cut` has a reader's own keys of `samples`."""

    @abc.abstractmethod
    def stored(self, dataset: Dataset, split: str) -> StoredRows: ...

    def verify_splits(  # noqa: B027
        self, splits: Mapping[str, Split], stored: Mapping[str, Any], series: int
    ) -> None:
        """Raises `DataError` if what `finish_splits` made is wrong. There are `series` keys."""

    def draw_element(self, data: "Data", number: int) -> Iterable[Figure]:
        """One element of the split that `data` has open."""
        return ()

    def draw_split(self, data: "Data") -> Iterable[Figure]:
        """An overview of the split that `data` has open, which has records."""
        return ()

    def plan(self, streams: Mapping[str, PlannedStream]) -> tuple[dict[str, SplitPlan], list[str]]:
        """What each split would become, and the warnings that `finish_splits` would give."""
        return {name: self.plan_split(name, stream) for name, stream in streams.items()}, []

    def plan_split(self, name: str, stream: PlannedStream) -> SplitPlan:
        first = range(min(int(stream.lengths.sum()), _ROWS_PLANNED))
        figures = (Heading(f"The first rows of {name}"), stream.draw({"": first})) if first else ()
        return SplitPlan(self.grid(name, stream.rows), figures)

    def grid(
        self, split: str, length: int, series_around: SeriesAround | None = None
    ) -> RecordGrid:
        """The records for `length` positions. Without `series_around` they may be an estimate."""
        return cursors.lay_out(length, batch_size=1, time_depth=self.cells_per_record)

    def written_grid(self, name: str, split: Split) -> RecordGrid:
        return self.grid(name, split.positions)

    def place(self, cells: np.ndarray, first: int, records: int) -> tuple[np.ndarray, ...]:
        """Where cells of a shard's index lie in the split. The shard has `records` from `first` on.

        That is a row's number, or a window's with the row's place in it.
        """
        return (first * self.cells_per_record + cells,)

    def lanes(self, rank: int, world: int) -> slice | None:
        """One worker's part of each element; None if it has them whole."""
        return None

    def counts(self, split: Split) -> dict[str, int | None]:
        """What is worth showing of a split, beside its rows."""
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        """The keys of the job that are worth showing."""
        return {}

    @property
    def manifest_keys(self) -> dict[str, Any]:
        return {"windows": None}

    def split_keys(self, grid: RecordGrid) -> dict[str, Any]:
        """What the manifest says of a split that has this grid."""
        return {"inter_cursor_space": None, "steps": None}

    def remarks(self, split: str, grid: RecordGrid) -> list[str]:
        """What is legal but suspect about a split that has rows; or why it has no record."""
        return []

    @property
    def cells_per_record(self) -> int:
        return math.prod(self.cell_shape)

    def element(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        """All that one loaded element has, each with its whole shape."""
        cells = with_axes(self.cell_shape, {**features, **self.companions})
        return cells | dict.fromkeys(self.counters, NUMBER)

    def select(
        self, features: Mapping[str, Feature], names: Collection[str] | None
    ) -> dict[str, Feature]:
        """The features to read. One brings its future along; the ids and flags always come."""
        element = self.element(features)
        if names is None:
            return element
        for unknown in (name for name in names if name not in element):
            raise JobError(f"There is no feature {unknown!r}. {suggest(unknown, element)}")
        left_out = features.keys() - names
        return {
            name: feature
            for name, feature in element.items()
            if name in names or source_of(name, features) not in left_out
        }

    def row_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> float:
        """About how much one row takes. `text_bytes` gives the mean length of its plain text."""
        return _USUAL_INTEGER_BYTES + sum(
            feature.stored.size * _value_bytes(feature)
            + (text_bytes.get(feature.target_of or name, 0) if feature.dtype == "string" else 0)
            for name, feature in features.items()
        )

    def record_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> int:
        names = sum(len(name) + _ENTRY_OVERHEAD_BYTES for name in (*features, "example_id"))
        rows = self.row_bytes(features, text_bytes) * self.cells_per_record
        return int(rows) + names + FRAME_BYTES

    def split_bytes(
        self,
        grid: RecordGrid,
        features: Mapping[str, Feature],
        text_bytes: Mapping[str, float],
        sample: Mapping[str, np.ndarray],
    ) -> int:
        """The size of a split before compression, as `plan` foresees it.

        `sample` has the `example_id` of some cells, -1 in padding, and their plain integers.
        """
        return round(grid.length * self.row_bytes(features, text_bytes))


def with_axes(axes: tuple[int, ...], features: Mapping[str, Feature]) -> dict[str, Feature]:
    def widened(feature: Feature) -> Feature:
        stored = dataclasses.replace(feature.stored, shape=axes + feature.stored.shape)
        return dataclasses.replace(feature, shape=axes + feature.shape, stored=stored)

    return {name: widened(feature) for name, feature in features.items()}


def source_of(name: str, features: Collection[str]) -> str:
    """Whose values a column of an element has."""
    return name if name in features else name.removeprefix("future_")


def _value_bytes(feature: Feature) -> int:
    stored = feature.stored
    if stored.dtype == "string":
        return _STRING_OVERHEAD_BYTES
    if stored.depth is not None:
        return -(-stored.depth.bit_length() // 7)
    if stored.dtype == "int64" and feature.dtype != "bool":
        return _USUAL_INTEGER_BYTES
    return np.dtype(stored.dtype if feature.is_stored_as_pixels else feature.dtype).itemsize
