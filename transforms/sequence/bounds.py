"""Series in a stream that is cut into blocks.

A series may span any number of blocks, and a block may hold any number of series. The `bounds` of a
block are the rows at which its series start and the last one stops; the outer two may lie outside.
"""

from collections.abc import Sequence

import numpy as np

from beam_jobs.transforms.arrays.ranges import offsets


def outer_bounds(rows: list[int], opened: Sequence[np.ndarray]) -> np.ndarray:
    """The outer bounds of blocks, from the first and last row in each that opens a series.

    >>> outer_bounds([3, 4, 3], [np.array([0, 2]), np.arange(0), np.array([1])]).tolist()
    [[0, 8], [-1, 5], [-5, 3]]
    """
    edges = offsets(rows)
    starts = np.concatenate([*map(np.add, edges, opened), edges[-1:]])
    around = [starts.searchsorted(edges[:-1], "right") - 1, starts.searchsorted(edges[1:])]
    return (starts[np.array(around)] - edges[:-1]).T


def aligned_places(bounds: np.ndarray, rows: int, multiple: int) -> tuple[np.ndarray, int]:
    """Each row's place once every series is padded to a multiple, and the block's new length.

    >>> places, length = aligned_places(np.array([0, 2, 3]), 3, multiple=4)
    >>> places.tolist(), length
    ([0, 1, 4], 8)
    """
    padding = -np.diff(bounds) % multiple
    if bounds[-1] > rows:  # the block that ends the series pads it
        padding[-1] = 0
    pushed = offsets(padding)
    here = np.diff(bounds.clip(0, rows))
    return np.arange(rows) + np.repeat(pushed[:-1], here), rows + int(pushed[-1])
