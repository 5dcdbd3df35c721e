"""Plain rows: a record is one row."""

from dataclasses import dataclass

import numpy as np

from beam_jobs.dataset.layouts.base import FLAG, NUMBER, RecordLayout
from beam_jobs.dataset.manifest import Feature
from transforms.sequence import cursors
from transforms.sequence.cursors import Layout, SeriesAround


@dataclass(frozen=True)
class RowLayout(RecordLayout):
    has_valid: bool
    has_series_ids: bool

    name = "rows"

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def companions(self) -> dict[str, Feature]:
        valid = {"valid": FLAG} if self.has_valid else {}
        return (
            {"example_id": NUMBER} | valid | ({"series_id": NUMBER} if self.has_series_ids else {})
        )

    def grid(self, split: str, length: int, series_around: SeriesAround | None = None) -> Layout:
        return cursors.lay_out(length, batch_size=1, time_depth=1)

    def place(self, cells: np.ndarray, records: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        return cells, ()

    def place_text(self, record: int, place: tuple[int, ...]) -> str:
        return f"record {record}"
