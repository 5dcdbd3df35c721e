"""Plain rows: a record is one row."""

from dataclasses import dataclass

from beam_jobs.dataset.layouts.base import FLAG, NUMBER
from beam_jobs.dataset.layouts.cells import CellLayout
from beam_jobs.dataset.manifest import Feature


@dataclass(frozen=True)
class RowLayout(CellLayout):
    has_valid: bool
    has_series_ids: bool

    name = "rows"
    place_format = "record {}"

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def companions(self) -> dict[str, Feature]:
        valid = {"valid": FLAG} if self.has_valid else {}
        series = {"series_id": NUMBER} if self.has_series_ids else {}
        return {"example_id": NUMBER} | valid | series
