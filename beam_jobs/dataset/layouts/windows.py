"""Cursor windows: a record is one training step, `[time_depth, batch_size]` cells."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs.dataset.layouts.base import FLAG, NUMBER
from beam_jobs.dataset.layouts.cells import CellLayout
from beam_jobs.dataset.manifest import Feature, Split, Windows
from beam_jobs.errors import JobError
from beam_jobs.transforms.sequence import cursors
from beam_jobs.transforms.sequence.cursors import Layout, SeriesAround

PerSplit = dict[str, int] | int | None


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

    def grid(self, split: str, length: int, series_around: SeriesAround | None = None) -> Layout:
        own = self.windows
        if own.whole_series and series_around:
            starts = cursors.whole_series_starts(length, own.batch_size, series_around)
            return cursors.lay_out_lanes(length, own.time_depth, starts)
        spacing, count = _of_split(self.spacing, split), _of_split(self.count, split)
        return cursors.lay_out(
            length, own.batch_size, own.time_depth, spacing, own.end, count, own.align_series
        )

    def written_grid(self, name: str, split: Split) -> Layout:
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

    def split_keys(self, grid: Layout) -> dict[str, Any]:
        spacing = None if grid.starts else grid.spacing
        return {"inter_cursor_space": spacing, "steps": grid.steps, "lane_starts": grid.starts}

    def row_bytes(self, features: Mapping[str, Feature], text_bytes: Mapping[str, float]) -> float:
        return super().row_bytes(features, text_bytes) + 2  # reset and valid

    def remarks(self, split: str, grid: Layout) -> list[str]:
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


def _of_split(value: PerSplit, split: str) -> int | None:
    return value.get(split) if isinstance(value, dict) else value
