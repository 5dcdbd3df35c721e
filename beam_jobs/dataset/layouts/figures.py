"""What a layout draws, as plain data. `inspect` and `plan` print it, and the report makes HTML."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.sequence.cursors import Layout


@dataclass(frozen=True)
class Heading:
    """Starts a group of figures. The report gives each group a card."""

    text: str


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class CellGrid:
    """The ids or positions of one window. All three are `[T, B]`; a negative number is no row."""

    numbers: np.ndarray
    reset: np.ndarray
    valid: np.ndarray


@dataclass(frozen=True)
class Texts:
    """The tokens of a feature as the text that they spell, each piece under its label."""

    feature: str
    pieces: Mapping[str, str]


@dataclass(frozen=True)
class Span:
    """Consecutive rows of a sample, such as its context."""

    name: str
    steps: np.ndarray  # of each row, counted from the sample's first
    ids: np.ndarray
    valid: np.ndarray
    values: Mapping[str, np.ndarray]  # as loaded, by feature


@dataclass(frozen=True)
class Timeline:
    """The values of one sample over its steps."""

    series_id: np.ndarray
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class Lanes:
    """The lanes of a split, over its stream."""

    split: str
    grid: Layout


Figure = Heading | Note | CellGrid | Texts | Timeline | Lanes
