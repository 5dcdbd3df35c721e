"""What `plan` tells a layout of a split's rows, and what the layout foresees from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from beam_jobs.dataset.layouts.figures import Figure
from beam_jobs.transforms.sequence.cursors import RecordGrid


class PlannedStream(Protocol):
    """The rows of one split, as far as they were read."""

    segments: np.ndarray  # the number of each unbroken series
    lengths: np.ndarray  # and its rows
    rows: int  # of the whole split: more than those, if the input was not read to its end

    @property
    def growth(self) -> float:
        """All rows, over those that were read."""

    def draw(self, parts: Mapping[str, range]) -> Figure:
        """The rows at these positions, each part under its name, in the input's own values."""


@dataclass(frozen=True)
class SplitPlan:
    grid: RecordGrid
    figures: Sequence[Figure] = ()
    counts: Mapping[str, int | str] = field(default_factory=dict)  # worth showing, by heading
    dropped: int = 0
    padding: float = 0  # the share of cells that hold no row
