"""Series in a stream that is cut into blocks.

A series may span any number of blocks, and a block may hold any number of series. So each block is
summed up by its two ends, and one pass over those tells each block what lies beyond it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.arrays.ranges import offsets


@dataclass(frozen=True, slots=True)
class Ends:
    """The first and the last series of a block, and their rows in it."""

    first_key: tuple
    last_key: tuple
    first_rows: int
    last_rows: int
    is_one_series: bool


@dataclass(frozen=True, slots=True)
class Beyond:
    """Rows of a block's first series before the block, and of its last series after it."""

    before: int = 0
    after: int = 0


def key_changes(keys: Sequence[pa.Array], rows: int) -> np.ndarray:
    """True where a row's keys differ from those of the row before; false for the first."""
    changes = np.zeros(rows, bool)
    for key in keys:
        changes[1:] |= pc.not_equal(key[1:], key[:-1]).to_numpy(zero_copy_only=False)
    return changes


def run_lengths(changes: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(changes), prepend=0, append=len(changes))


def ends_of(keys: Sequence[pa.Array], changes: np.ndarray) -> Ends:
    lengths = run_lengths(changes)
    first, last = (tuple(key[row].as_py() for key in keys) for row in (0, -1))
    return Ends(first, last, int(lengths[0]), int(lengths[-1]), len(lengths) == 1)


def link(blocks: Sequence[Ends]) -> list[Beyond]:
    """What lies beyond each of a stream's blocks."""
    before, after = [0] * len(blocks), [0] * len(blocks)
    joints = [n for n in range(1, len(blocks)) if blocks[n - 1].last_key == blocks[n].first_key]
    for n in joints:
        left = blocks[n - 1]
        before[n] = left.last_rows + (before[n - 1] if left.is_one_series else 0)
    for n in reversed(joints):
        right = blocks[n]
        after[n - 1] = right.first_rows + (after[n] if right.is_one_series else 0)
    return [Beyond(*pair) for pair in zip(before, after, strict=True)]


def ranks_and_lengths(changes: np.ndarray, beyond: Beyond) -> tuple[np.ndarray, np.ndarray]:
    """For each row, its rank in its whole series and that series' length.

    >>> changes = np.array([False, False, True])
    >>> [part.tolist() for part in ranks_and_lengths(changes, Beyond(before=5, after=1))]
    [[5, 6, 0], [7, 7, 2]]
    """
    here = run_lengths(changes)
    starts = offsets(here)[:-1]
    starts[0] -= beyond.before
    return np.arange(len(changes)) - np.repeat(starts, here), np.repeat(_whole(here, beyond), here)


def aligned_places(changes: np.ndarray, beyond: Beyond, multiple: int) -> tuple[np.ndarray, int]:
    """Each row's place once every series is padded to a multiple, and the block's new length.

    >>> places, length = aligned_places(np.array([False, False, True]), Beyond(), multiple=4)
    >>> places.tolist(), length
    ([0, 1, 4], 8)
    """
    here = run_lengths(changes)
    padding = -_whole(here, beyond) % multiple
    if beyond.after:  # the block that ends the series pads it
        padding[-1] = 0
    pushed = offsets(padding)
    return np.arange(len(changes)) + np.repeat(pushed[:-1], here), len(changes) + int(pushed[-1])


def _whole(here: np.ndarray, beyond: Beyond) -> np.ndarray:
    lengths = here.copy()
    lengths[0] += beyond.before
    lengths[-1] += beyond.after
    return lengths
