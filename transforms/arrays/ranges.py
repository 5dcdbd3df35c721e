"""Sets of integers as half-open ranges."""

from collections.abc import Iterator

import numpy as np


def offsets(counts: np.ndarray | list[int], first: int = 0) -> np.ndarray:
    """The prefix sum that numbers parts of the given sizes: where each starts, then the end.

    >>> offsets([3, 0, 2], first=10).tolist()
    [10, 13, 13, 15]
    """
    return np.concatenate([[first], first + np.cumsum(counts, dtype=np.int64)])


def cut_by_size(bounds: np.ndarray, most: int) -> Iterator[tuple[int, int]]:
    """Ranges of the parts between `bounds`, each of size `most` at most, or else of one part.

    >>> list(cut_by_size(offsets([1, 1, 9, 2, 1, 1]), most=4))
    [(0, 2), (2, 3), (3, 6)]
    """
    start = 0
    while start < len(bounds) - 1:
        stop = max(int(bounds.searchsorted(bounds[start] + most, "right")) - 1, start + 1)
        yield start, stop
        start = stop


def consecutive_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the length of each run in which `values` counts up by one.

    >>> [part.tolist() for part in consecutive_runs(np.array([4, 5, 6, 0, 1, 9]))]
    [[0, 3, 5], [3, 2, 1]]
    """
    starts = np.flatnonzero(np.diff(values, prepend=values[:1]) != 1)
    return starts, np.diff(starts, append=len(values))


def cover(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fewest ranges that hold `values`, as starts and stops, and each value's index in them.

    It takes time in proportion to the runs of `values`, so pass lanes one after another.

    >>> [part.tolist() for part in cover(np.array([7, 8, 9, 2, 3, 8]))]
    [[2, 7], [4, 10], [2, 3, 4, 0, 1, 3]]
    """
    if not len(values):
        return values, values, values
    run_starts, run_lengths = consecutive_runs(values)
    firsts = values[run_starts]
    order = np.argsort(firsts)
    reach = np.maximum.accumulate((firsts + run_lengths)[order])
    opens = np.append(True, firsts[order][1:] > reach[:-1])
    starts, stops = firsts[order][opens], reach[np.append(opens[1:], True)]
    shifts = offsets(stops - starts)[:-1] - starts
    range_of_run = np.searchsorted(starts, firsts, side="right") - 1
    return starts, stops, values + np.repeat(shifts[range_of_run], run_lengths)
