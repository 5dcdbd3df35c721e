"""Count, range, mean and spread of each element of a feature, for runs of rows that can be pooled.

Values are measured from their minimum, in float64, so that a large offset costs no precision.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SUMMARY = ("mean", "deviation", "min", "max")

_SLICE_VALUES = 1 << 17  # keeps the float64 copies in the CPU's cache


@dataclass(frozen=True)
class Moments:
    """Each array is `[runs, elements]`."""

    count: np.ndarray
    low: np.ndarray  # int64 or float64, as is `high`
    high: np.ndarray
    mean_above_low: np.ndarray
    squares: np.ndarray  # summed squared distances from the mean

    @classmethod
    def of_summary(cls, summary: Mapping[str, Any]) -> "Moments":
        """The moments as far as `summary` has kept them, which is enough to undo a scale."""
        mean, deviation, low, high = (np.atleast_2d(summary[part]) for part in SUMMARY)
        return cls(np.ones(mean.shape, np.int64), low, high, mean - low, deviation**2)

    @classmethod
    def concatenate(cls, parts: Sequence["Moments"], axis: int = 0) -> "Moments":
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(each, axis) for each in arrays))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Moments":
        return Moments(*map(function, vars(self).values()))

    def __getitem__(self, index: Any) -> "Moments":
        return self.map(lambda part: part[index])

    @property
    def summary(self) -> dict[str, np.ndarray]:
        return dict(zip(SUMMARY, (self.mean, self.deviation, self.low, self.high), strict=True))

    @property
    def mean(self) -> np.ndarray:
        return self.low + self.mean_above_low

    @property
    def span(self) -> np.ndarray:
        return _above(self.high, self.low)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.squares / self.count)

    def pool(self, starts: Sequence[int] | np.ndarray = (0,)) -> "Moments":
        """Merges the runs from each of `starts` to the next, without subtracting two large sums."""
        lengths = np.diff(starts, append=len(self.count))
        count, low = np.add.reduceat(self.count, starts), np.minimum.reduceat(self.low, starts)
        with np.errstate(all="ignore"):
            above = _above(self.low, low.repeat(lengths, axis=0)) + self.mean_above_low
            above[self.count == 0] = 0
            mean = np.add.reduceat(above * self.count, starts) / np.maximum(count, 1)
            above -= mean.repeat(lengths, axis=0)
            squares = np.add.reduceat(self.squares + above * above * self.count, starts)
        return Moments(count, low, np.maximum.reduceat(self.high, starts), mean, squares)

    def or_else(self, overall: "Moments") -> "Moments":
        """These moments with `overall` wherever nothing was counted, and as a last run."""
        pairs = zip(vars(self).values(), vars(overall).values(), strict=True)
        return Moments(*(np.vstack([np.where(self.count > 0, a, b), b]) for a, b in pairs))


def measure(values: np.ndarray, missing: np.ndarray | None, starts: np.ndarray) -> Moments:
    """The moments of `[elements, rows]` values in each run of rows, without the missing ones.

    >>> values = np.array([[4.0, np.nan, 8.0, 1.0]])
    >>> moments = measure(values, np.isnan(values), np.array([0, 3]))
    >>> moments.mean.tolist(), moments.deviation.tolist()
    ([[6.0], [1.0]], [[2.0], [0.0]])
    """
    step = max(1, _SLICE_VALUES // values.shape[1])
    slices = [slice(first, first + step) for first in range(0, len(values), step)]
    parts = [_measure(values[s], None if missing is None else missing[s], starts) for s in slices]
    return Moments.concatenate(parts).map(np.transpose)


def _measure(values: np.ndarray, missing: np.ndarray | None, starts: np.ndarray) -> Moments:
    is_float = values.dtype.kind == "f"
    values = values.astype(np.float64 if is_float else np.int64, order="C")
    highest = np.inf if is_float else np.iinfo(np.int64).max
    lowest = -np.inf if is_float else np.iinfo(np.int64).min
    lengths = np.diff(starts, append=values.shape[1])

    def reduce(operation: np.ufunc, array: np.ndarray, neutral: float) -> np.ndarray:
        present = array if missing is None else np.where(missing, neutral, array)
        return operation.reduceat(present, starts, axis=1)

    def by_row(by_run: np.ndarray) -> np.ndarray:
        return by_run if len(starts) == 1 else by_run.repeat(lengths, axis=1)

    count = np.tile(lengths, (len(values), 1))
    if missing is not None:
        count -= np.add.reduceat(missing, starts, axis=1, dtype=np.int64)
    low, high = reduce(np.minimum, values, highest), reduce(np.maximum, values, lowest)
    with np.errstate(all="ignore"):
        above = _above(values, by_row(low), out=values)
        mean = reduce(np.add, above, 0) / np.maximum(count, 1)
        above -= by_row(mean)
        squares = reduce(np.add, np.square(above, out=above), 0)
    return Moments(count, low, high, mean, squares)


def _above(values: np.ndarray, low: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    difference = np.subtract(values, low, out=out)
    # Two int64 can lie 2**64 apart: the difference wraps, and is right again as unsigned.
    return difference if values.dtype.kind == "f" else difference.view(np.uint64).astype(np.float64)
