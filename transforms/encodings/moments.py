"""Count, range, mean and spread of each element of a feature, mergeable across blocks.

Values are measured from their minimum, in float64, so that a large offset costs no precision.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

SUMMARY = ("mean", "deviation", "min", "max")

_SLICE_VALUES = 1 << 17  # keeps the float64 copies in the CPU's cache


@dataclass(frozen=True)
class Moments:
    count: np.ndarray
    low: np.ndarray  # int64 or float64, as is `high`
    high: np.ndarray
    mean_above_low: np.ndarray
    squares: np.ndarray  # summed squared distances from the mean

    @classmethod
    def of_summary(cls, summary: Mapping[str, Any]) -> "Moments":
        """As far as `summary` has kept them, which is enough to undo a scale."""
        mean, deviation, low, high = (np.asarray(summary[part]) for part in SUMMARY)
        return cls(np.ones(mean.shape, np.int64), low, high, mean - low, deviation**2)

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

    def merge(self, other: "Moments") -> "Moments":
        """Chan's update, which never subtracts two large sums."""
        count = self.count + other.count
        low = np.minimum(self.low, other.low)
        share = other.count / np.maximum(count, 1)
        with np.errstate(all="ignore"):
            mine, theirs = (
                np.where(part.count > 0, _above(part.low, low) + part.mean_above_low, 0)
                for part in (self, other)
            )
            step = theirs - mine
            squares = self.squares + other.squares + step * step * self.count * share
        return Moments(count, low, np.maximum(self.high, other.high), mine + step * share, squares)

    def take(self, rows: np.ndarray) -> "Moments":
        return Moments(*(part[rows] for part in vars(self).values()))

    def pool(self, starts: np.ndarray) -> "Moments":
        """Merges each run of rows, from one of `starts` to the next, into one row."""
        lengths = np.diff(starts, append=len(self.count))
        count, low = np.add.reduceat(self.count, starts), np.minimum.reduceat(self.low, starts)
        with np.errstate(all="ignore"):
            above = _above(self.low, low.repeat(lengths, axis=0)) + self.mean_above_low
            above[self.count == 0] = 0
            mean = np.add.reduceat(above * self.count, starts) / np.maximum(count, 1)
            above -= mean.repeat(lengths, axis=0)
            squares = np.add.reduceat(self.squares + above * above * self.count, starts)
        return Moments(count, low, np.maximum.reduceat(self.high, starts), mean, squares)

    def across(self, places: int) -> "Moments":
        """Merges the `places` equal parts of the last axis, and gives each of them the result."""
        shape = self.count.shape
        rows = Moments(*(part.reshape(-1, shape[-1] // places) for part in vars(self).values()))
        pooled = rows.pool(np.arange(0, len(rows.count), places))
        return Moments(*(a.repeat(places, axis=0).reshape(shape) for a in vars(pooled).values()))

    def or_else(self, overall: "Moments") -> "Moments":
        """With `overall` wherever nothing was counted, and as a last row."""
        pairs = zip(vars(self).values(), vars(overall).values(), strict=True)
        return Moments(*(np.vstack([np.where(self.count > 0, a, b), b]) for a, b in pairs))


def measure_runs(values: np.ndarray, missing: np.ndarray | None, starts: np.ndarray) -> Moments:
    """`measure` for each run of rows.

    >>> measure_runs(np.array([[4], [8], [1]]), None, np.array([0, 2])).mean.tolist()
    [[6.0], [1.0]]
    """
    values, lowest, highest = _widened(values)
    present = np.ones(values.shape, bool) if missing is None else ~missing
    low, high = np.where(present, values, highest), np.where(present, values, lowest)
    zeros = np.zeros(values.shape)
    return Moments(present.astype(np.int64), low, high, zeros, zeros).pool(starts)


def measure(values: np.ndarray, missing: np.ndarray | None) -> Moments:
    """The moments of each column of `[rows, elements]` values, leaving out the missing ones.

    >>> moments = measure(np.array([[4.0], [np.nan], [8.0]]), np.array([[False], [True], [False]]))
    >>> moments.mean.tolist(), moments.deviation.tolist()
    ([6.0], [2.0])
    """
    step = max(16, _SLICE_VALUES // values.shape[1])
    total = _measure(values[:step], None if missing is None else missing[:step])
    for start in range(step, len(values), step):
        rows = slice(start, start + step)
        total = total.merge(_measure(values[rows], None if missing is None else missing[rows]))
    return total


def _measure(values: np.ndarray, missing: np.ndarray | None) -> Moments:
    values, lowest, highest = _widened(values)
    present = True if missing is None else ~missing
    count = np.full(values.shape[1], len(values)) - (0 if missing is None else missing.sum(axis=0))
    low = values.min(axis=0, where=present, initial=highest)
    high = values.max(axis=0, where=present, initial=lowest)
    with np.errstate(all="ignore"):
        above = _above(values, low)
        mean = above.sum(axis=0, where=present) / np.maximum(count, 1)
        above -= mean
        squares = np.square(above, out=above).sum(axis=0, where=present)
    return Moments(count, low, high, mean, squares)


def _widened(values: np.ndarray) -> tuple[np.ndarray, float, float]:
    """As float64 or int64, with the least and the greatest that this holds."""
    if values.dtype.kind == "f":
        return values.astype(np.float64), -np.inf, np.inf
    return values.astype(np.int64), -(2**63), 2**63 - 1


def _above(values: np.ndarray, low: np.ndarray) -> np.ndarray:
    difference = values - low
    # Two int64 can lie 2**64 apart: the difference wraps, and is right again as unsigned.
    return difference if values.dtype.kind == "f" else difference.view(np.uint64).astype(np.float64)
