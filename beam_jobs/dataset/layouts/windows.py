"""Cursor windows: a record is one training step, `[time_depth, batch_size]` cells."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs.dataset.layouts.base import FLAG, NUMBER, PlannedStream, SplitPlan
from beam_jobs.dataset.layouts.cells import CellLayout
from beam_jobs.dataset.layouts.figures import CellGrid, Figure, Heading, Lanes, Note, Texts
from beam_jobs.dataset.manifest import Feature, Split, Windows
from beam_jobs.errors import JobError
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence import cursors
from beam_jobs.transforms.sequence.cursors import RecordGrid, SeriesAround

if TYPE_CHECKING:
    from beam_jobs.dataset.read.opening import Data

PerSplit = dict[str, int] | int | None

_WINDOWS_PLANNED = 2
_LANES_SPELLED = 8


@dataclass(frozen=True)
class WindowLayout(CellLayout):
    windows: Windows
    spacing: PerSplit
    count: PerSplit
    has_series_ids: bool

    name = "windows"
    place_format = "window {}, t{}, b{}"
    has_lanes = True
    counters = ("window",)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self.windows.time_depth, self.windows.batch_size

    @property
    def companions(self) -> dict[str, Feature]:
        series = {"series_id": NUMBER} if self.has_series_ids else {}
        return {"example_id": NUMBER, "reset": FLAG, "valid": FLAG} | series

    def grid(
        self, split: str, length: int, series_around: SeriesAround | None = None
    ) -> RecordGrid:
        own = self.windows
        if own.whole_series and series_around:
            starts = cursors.whole_series_starts(length, own.batch_size, series_around)
            return cursors.lay_out_lanes(length, own.time_depth, starts)
        spacing, count = _of_split(self.spacing, split), _of_split(self.count, split)
        return cursors.lay_out(
            length, own.batch_size, own.time_depth, spacing, own.end, count, own.align_series
        )

    def written_grid(self, name: str, split: Split) -> RecordGrid:
        if split.lane_starts:
            return cursors.lay_out_lanes(split.positions, self.cell_shape[0], split.lane_starts)
        return self.grid(name, split.positions)

    def place(self, cells: np.ndarray, first: int, records: int) -> tuple[np.ndarray, ...]:
        lanes, steps = np.divmod(cells, records * self.windows.time_depth)
        numbers, times = np.divmod(steps, self.windows.time_depth)
        return first + numbers, times, lanes

    def lanes(self, rank: int, world: int) -> slice | None:
        width, rest = divmod(self.windows.batch_size, world)
        if rest:
            raise JobError(
                f"{world} workers cannot share the {self.windows.batch_size} lanes equally; "
                "batch_size must be a multiple of their number."
            )
        return slice(rank * width, (rank + 1) * width) if world > 1 else None

    def counts(self, split: Split) -> dict[str, int | None]:
        spacing = split.inter_cursor_space
        return {"windows": split.records, "spacing": spacing, "dropped": split.dropped}

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in dataclasses.asdict(self.windows).items() if value}

    @property
    def manifest_keys(self) -> dict[str, Any]:
        return {"windows": self.windows}

    def split_keys(self, grid: RecordGrid) -> dict[str, Any]:
        spacing = None if grid.starts else grid.spacing
        return {"inter_cursor_space": spacing, "steps": grid.steps, "lane_starts": grid.starts}

    def row_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> float:
        return super().row_bytes(features, text_bytes) + 2  # reset and valid

    def remarks(self, split: str, grid: RecordGrid) -> list[str]:
        if not grid.windows:
            needed = grid.batch_size * grid.time_depth
            if _of_split(self.spacing, split):
                needed = (grid.batch_size - 1) * grid.spacing + grid.time_depth
            return [
                f"The split {split!r} has {grid.length:,} rows, but with `end: drop` one window "
                f"needs {needed:,}. Use `end: pad`, or smaller windows."
            ]
        remarks = []
        lengths = grid.lane_lengths()
        if empty := int((lengths == 0).sum()):
            cause = (
                "with `whole_series`, no other series starts near their cursors. Lower batch_size."
                if grid.starts
                else f"cursors {grid.spacing:,} apart start past the end of {grid.length:,} rows. "
                "Lower batch_size or inter_cursor_space."
            )
            remarks.append(f"In {split!r}, {empty} of {grid.batch_size} lanes are empty: {cause}")
        if grid.repeated:
            remarks.append(
                f"In {split!r}, lanes overlap and repeat each other: {grid.repeated:,} of "
                f"{int(lengths.sum()):,} cells hold a row again, as cursors {grid.spacing:,} apart "
                f"take {grid.steps:,} steps each over {grid.length:,} rows."
            )
        return remarks

    def draw_element(self, data: "Data", number: int) -> Iterator[Figure]:
        window, grid = data[number], data.manifest.grid(data.split)
        ids, reset, valid = window["example_id"], window["reset"], window["valid"]
        yield Heading(
            f"example_id in window {number} of {data.split} (0 to {grid.windows - 1}): "
            f"{_counted(grid.time_depth, 'step')} down, {_counted(grid.batch_size, 'lane')} across"
            + ("" if grid.starts else f", {grid.spacing:,} apart")
        )
        yield CellGrid(ids, reset, valid)
        blank = "padding or inserted" if data.manifest.rows.inserted else "padding"
        yield Note(
            f"* reset ({reset.sum():,})   . {blank} ({(ids < 0).sum():,})   "
            f"! not valid, as a target is absent or made up ({((ids >= 0) & ~valid).sum():,})"
        )
        yield from _lane_texts(data, number)

    def draw_split(self, data: "Data") -> Iterator[Figure]:
        grid, split = data.manifest.grid(data.split), data.manifest.split(data.split)
        facts = [
            f"{grid.windows:,} windows of {grid.time_depth:,} steps × {grid.batch_size:,} lanes",
            "whole series" if grid.starts else f"cursors {grid.spacing:,} apart",
            f"{grid.padding:,} cells of end padding",
        ]
        if aligning := split.positions - split.rows:
            facts.append(f"{aligning:,} positions that align the series")
        if grid.repeated:
            facts.append(f"{grid.repeated:,} cells repeat a position")
        yield from (Heading(data.split), Note(" · ".join(facts)), Lanes(data.split, grid))
        yield from _lane_texts(data, 0)

    def plan_split(self, name: str, stream: PlannedStream) -> SplitPlan:
        multiple = self.windows.time_depth if self.windows.align_series else 1
        bounds, read = offsets(stream.lengths + -stream.lengths % multiple), stream.lengths.sum()
        rows = np.arange(read) + np.repeat(
            bounds[:-1] - offsets(stream.lengths)[:-1], stream.lengths
        )

        def series_around(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            following = bounds[:-1].searchsorted(positions, "right")
            return bounds[following - 1], bounds[following]

        if read == stream.rows:
            grid = self.grid(name, int(bounds[-1]), series_around if read else None)
            held = grid.times_held(rows) if read else rows
            dropped, filled = int((held == 0).sum()), int(held.sum())
        else:
            swell = bounds[-1] / read if len(stream.lengths) > 1 else 1
            grid = self.grid(
                name, cursors.ceil_div(round(stream.rows * swell), multiple) * multiple
            )
            dropped = round(grid.dropped / swell)
            filled = stream.rows - dropped + round(grid.repeated / swell)
        cells = grid.windows * self.cells_per_record
        padding = 1 - filled / cells if cells else 0
        counts: dict[str, int | str] = {
            "windows": grid.windows,
            "spacing": "" if self.windows.whole_series else grid.spacing,
            "padding": f"{cells - filled:,} ({padding:.1%})",
            "dropped": dropped,
            "repeated": filled - stream.rows + dropped,
        }
        figures = [
            *super().plan_split(name, stream).figures,
            *self._first_windows(name, grid, bounds, rows),
        ]
        return SplitPlan(grid, figures, counts, dropped, padding)

    def _first_windows(
        self, split: str, grid: RecordGrid, bounds: np.ndarray, rows: np.ndarray
    ) -> Iterator[Figure]:
        """Draws the positions in the first windows of a split.

        `bounds` are the positions at which series start, and `rows` those that hold a row.
        """
        for number in range(min(grid.windows, _WINDOWS_PLANNED)):
            positions = grid.positions(number, number + 1)[0]
            reset = np.isin(positions, bounds[:-1])
            reset[0] |= number == 0
            is_row = np.isin(positions, rows) | (positions >= bounds[-1])
            yield Heading(f"Positions in window {number} of {split}")
            yield CellGrid(np.where(is_row, positions, cursors.PADDING), reset, np.ones_like(reset))
        start = "start[b]" if self.windows.whole_series else "b*S"
        yield Note(f"Cell [t, b] of window k is position {start} + k*T + t.   * reset   . padding")


def _lane_texts(data: "Data", number: int) -> Iterator[Texts]:
    """The first lanes of a window as text, if they hold tokens."""
    if tokens := data.datasets.decoders.prose:
        window = data[number]
        lanes = zip(window[tokens.name].swapaxes(0, 1), window["example_id"].T, strict=True)
        first = itertools.islice(lanes, _LANES_SPELLED)
        yield Texts(tokens.name, {f"b{b}": tokens.spell(*lane) for b, lane in enumerate(first)})


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _of_split(value: PerSplit, split: str) -> int | None:
    return value.get(split) if isinstance(value, dict) else value
