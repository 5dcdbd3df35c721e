"""What a layout draws, as plain data. `inspect` and `plan` print it, and the report makes HTML."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.sequence.cursors import RecordGrid

Marked = list[tuple[str, bool]]  # text in parts, each with whether it has loss

MOST_FEATURES = 16  # of a timeline
_MOST_ELEMENTS = 8  # of one row's value
_MOST_BYTES = 1000  # of a string, which is more than any figure shows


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
    pieces: Mapping[str, str | Marked]


@dataclass(frozen=True)
class SamplePart:
    """Consecutive rows of a sample, such as its context."""

    name: str
    steps: np.ndarray  # of each row, counted from the sample's first
    ids: np.ndarray
    valid: np.ndarray
    # By feature: numbers in the input's units as `[rows, elements]`, or else words as `[rows]`.
    values: Mapping[str, np.ndarray]
    times: np.ndarray | None = None  # datetime64 on the job's clock, where they are known


@dataclass(frozen=True)
class Timeline:
    """The values of one sample over its steps."""

    spans: tuple[SamplePart, ...]
    hidden: int = 0  # features that are not among the values


@dataclass(frozen=True)
class Lanes:
    """The lanes of a split, over its stream."""

    split: str
    grid: RecordGrid


Figure = Heading | Note | CellGrid | Texts | Timeline | Lanes


def shown_values(raw: np.ndarray) -> np.ndarray:
    """Rows of numbers, bytes or times, as a `SamplePart` holds them."""
    if raw.ndim > 2:
        return np.full(len(raw), str(list(raw.shape[1:])), object)
    rows = raw.reshape(len(raw), -1)[:, :_MOST_ELEMENTS]
    if raw.dtype.kind == "M":
        return np.array(time_texts(rows[:, 0]), object)
    if raw.dtype.kind in "OS":
        starts = (b", ".join(each[:_MOST_BYTES] for each in row) for row in rows)
        texts = (each.decode(errors="backslashreplace") for each in starts)
        return np.array(list(map(repr, texts)), object)
    return rows


def local_times(
    micros: np.ndarray, zone: str | None, absent: np.ndarray | None = None
) -> np.ndarray:
    """Microseconds in UTC as datetime64 on the clock of `zone`, and NaT where `absent`."""
    from beam_jobs.transforms.arrays import zones  # which needs Arrow, unlike a reader

    counts = np.asarray(micros, np.int64)

    local = (zones.to_local(counts.ravel(), zone) if zone else counts).astype("M8[us]")
    local = local.reshape(counts.shape)
    return local if absent is None else np.where(absent, np.datetime64("NaT"), local)


def time_texts(times: np.ndarray) -> list[str]:
    """Times with no more digits than any of them needs.

    >>> time_texts(np.array(["2024-03-01", "2024-03-02T06", "NaT"], "M8[us]"))
    ['2024-03-01 00:00', '2024-03-02 06:00', '']
    """
    known = times[~np.isnat(times)]
    exact = (unit for unit in ("D", "m", "s", "ms") if (known.astype(f"M8[{unit}]") == known).all())
    texts = times.astype(f"M8[{next(exact, 'us')}]").astype(str).tolist()
    return ["" if text == "NaT" else text.replace("T", " ") for text in texts]
