"""Count, range, mean and spread of each element of a feature, mergeable across blocks.

Values are measured from their minimum, in float64, so that a large offset costs no precision.
"""

from dataclasses import dataclass

import numpy as np

_SLICE_VALUES = 1 << 17  # keeps the float64 copies in the CPU's cache


@dataclass(frozen=True)
class Moments:
    count: np.ndarray
    low: np.ndarray  # int64 or float64, as is `high`
    high: np.ndarray
    mean_above_low: np.ndarray
    squares: np.ndarray  # summed squared distances from the mean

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
    is_float = values.dtype.kind == "f"
    values = values.astype(np.float64 if is_float else np.int64)
    lowest, highest = (-np.inf, np.inf) if is_float else (-(2**63), 2**63 - 1)
    present = np.True_ if missing is None else ~missing
    count = np.full(values.shape[1], len(values)) if missing is None else present.sum(axis=0)
    low = values.min(axis=0, where=present, initial=highest)
    high = values.max(axis=0, where=present, initial=lowest)
    with np.errstate(all="ignore"):
        above = _above(values, low)
        mean = above.sum(axis=0, where=present) / np.maximum(count, 1)
        above -= mean
        squares = np.square(above, out=above).sum(axis=0, where=present)
    return Moments(count, low, high, mean, squares)


def _above(values: np.ndarray, low: np.ndarray) -> np.ndarray:
    difference = values - low
    # Two int64 can lie 2**64 apart: the difference wraps, and is right again as unsigned.
    return difference if values.dtype.kind == "f" else difference.view(np.uint64).astype(np.float64)
