"""Series in a stream that is cut into blocks.

A series may span any number of blocks, and a block may hold any number of series. So each block is
summed up by its two ends, and one pass over those tells each block what lies beyond it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transforms.arrays.ranges import offsets


@dataclass(frozen=True, slots=True)
class Ends:
    """The first and the last series of a block, and their rows in it."""

    continues: bool  # the first series, from the block before
    first_rows: int
    last_rows: int
    is_one_series: bool


@dataclass(frozen=True, slots=True)
class Beyond:
    """Rows of a block's first series before the block, and of its last series after it."""

    before: int = 0
    after: int = 0


def ends_of(starts: np.ndarray, rows: int, continues: bool) -> Ends:
    lengths = np.diff(starts, append=rows)
    return Ends(continues, int(lengths[0]), int(lengths[-1]), len(lengths) == 1)


def link(blocks: Sequence[Ends]) -> list[Beyond]:
    """What lies beyond each of the blocks."""
    before, after = [0] * len(blocks), [0] * len(blocks)
    joints = [n for n in range(1, len(blocks)) if blocks[n].continues]
    for n in joints:
        left = blocks[n - 1]
        before[n] = left.last_rows + (before[n - 1] if left.is_one_series else 0)
    for n in reversed(joints):
        right = blocks[n]
        after[n - 1] = right.first_rows + (after[n] if right.is_one_series else 0)
    return [Beyond(*pair) for pair in zip(before, after, strict=True)]


def whole_bounds(starts: np.ndarray, rows: int, beyond: Beyond) -> np.ndarray:
    """Where each series of a block starts, and the last one stops, even if outside the block.

    >>> whole_bounds(np.array([0, 2]), 3, Beyond(before=5, after=1)).tolist()
    [-5, 2, 4]
    """
    return np.concatenate([[-beyond.before], starts[1:], [rows + beyond.after]])


def aligned_places(bounds: np.ndarray, rows: int, multiple: int) -> tuple[np.ndarray, int]:
    """Each row's place once the series between `whole_bounds` are padded, and the new length.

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


def last_present(present: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """For `[rows, elements]`, the last row so far that has each, or else the series' first row.

    `breaks` says of each row after the first whether it starts a series.

    >>> last_present(np.array([[1], [0], [0], [0], [1]], bool), np.array([0, 1, 0, 0], bool)).T
    array([[0, 0, 2, 2, 4]])
    """
    is_source = present | np.append(True, breaks)[:, None]
    return np.maximum.accumulate(is_source * np.arange(len(present))[:, None], axis=0)
