"""Which whole series share a sample, for `samples.pack`.

A series longer than a sample is cut into pieces, and any other is one piece. The pieces that start
within one group of a stream's positions are packed together, so that groups can be packed apart
and in flat memory. Their size follows from the context alone, and so does the result.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from beam_jobs.transforms.arrays.assembly import LazyRows
from beam_jobs.transforms.arrays.ranges import offsets

_GROUP_ROWS = 1 << 20
_GOOD_FILL = 0.985  # below it, the slower `exact_fit` is tried too
_GROUP_SAMPLES = 256  # at least, as about one sample in each group is left half empty


class Packed(NamedTuple):
    """Pieces, sample by sample. Both the samples and their pieces are in the stream's order."""

    samples: np.ndarray  # from 0
    starts: np.ndarray  # positions in the stream
    lengths: np.ndarray

    @property
    def sample_count(self) -> int:
        return int(self.samples.max(initial=-1)) + 1

    def positions(self, first: int, stop: int, context: int) -> tuple[np.ndarray, np.ndarray]:
        """For these samples: each cell's position in the stream or -1, and where pieces start."""
        own = slice(*self.samples.searchsorted([first, stop]))
        samples, lengths = self.samples[own] - first, self.lengths[own]
        before, count = offsets(lengths), int(samples[-1]) + 1
        cells = samples * context + before[:-1] - before[samples.searchsorted(samples)]
        size = count * context
        shifts = Segments(cells, lengths, count, context).spread(self.starts[own] - cells, -size)
        return np.maximum(shifts(slice(0, count)).reshape(-1) + np.arange(size), -1), cells


def groups(length: int, context: int) -> list[tuple[int, int]]:
    """The first and the stop position of each group in a stream of `length` rows."""
    size = max(_GROUP_ROWS, _GROUP_SAMPLES * context)
    return [(first, min(first + size, length)) for first in range(0, length, size)]


def pack(bounds: np.ndarray, group: tuple[int, int], context: int, how: str) -> Packed:
    """Packs a group, given where the series around it start, and where the last one stops.

    >>> [each.tolist() for each in pack(np.array([0, 1, 7, 10]), (0, 10), 4, "best_fit")]
    [[0, 0, 1, 2], [0, 7, 1, 5], [1, 3, 4, 2]]
    """
    # For each series, how many of its pieces start before the group's start and its stop.
    before, until = (
        -((bounds[:-1] - edge.clip(bounds[:-1], bounds[1:])) // context) for edge in np.array(group)
    )
    series = np.repeat(np.arange(len(before)), until - before)
    numbers = np.arange(len(series)) + (before - offsets(until - before)[:-1])[series]
    starts = bounds[series] + numbers * context
    lengths = np.minimum(bounds[series + 1] - starts, context)
    if how == "single":
        return Packed(np.arange(len(starts)), starts, lengths)
    bins = best_fit(lengths, context)
    if lengths.sum() < _GOOD_FILL * context * (bins.max(initial=-1) + 1):
        bins = min(bins, exact_fit(lengths, context), key=np.max)
    _, firsts, bins = np.unique(bins, return_index=True, return_inverse=True)
    samples = firsts.argsort().argsort()[bins]
    order = samples.argsort(kind="stable")
    return Packed(samples[order], starts[order], lengths[order])


def best_fit(lengths: np.ndarray, size: int) -> np.ndarray:
    """A bin for each item: from the longest on, the fullest bin that has room for it.

    A bin that takes an item is still the fullest, so items of one length are placed all at once.
    """
    order = np.argsort(-lengths, kind="stable")
    bins, free = np.empty_like(order), np.full(len(lengths), size)
    placed = opened = 0
    for length, count in reversed(np.transpose(np.unique(lengths, return_counts=True)).tolist()):
        # Empty bins are the least full, so they come last, and these alone would take all items.
        candidates = free[: opened - (-count // (size // length))]
        fitting = (candidates >= length).nonzero()[0]
        fitting = fitting[candidates[fitting].argsort(kind="stable")[:count]]
        taken = fitting.repeat(np.minimum(candidates[fitting] // length, count))[:count]
        bins[order[placed : placed + count]] = taken
        np.subtract.at(free, taken, length)
        placed, opened = placed + count, max(opened, int(taken[-1]) + 1)
    return bins


def exact_fit(lengths: np.ndarray, size: int) -> np.ndarray:
    """A bin for each item. A bin takes the longest items, until one or two can fill it exactly.

    Best fit leaves many gaps that are just too small for the shortest item, as among chats.

    >>> exact_fit(np.array([5, 4, 3, 3, 3, 2]), 10).tolist()
    [0, 1, 0, 1, 1, 0]
    """
    left = dict(np.transpose(np.unique(lengths, return_counts=True)).tolist())
    # Sets of bits: one has bit n while an item of length n is left, and its mirror bit size - n.
    present, mirrored = (sum(1 << abs(end - length) for length in left) for end in (0, size))

    def take(length: int, count: int) -> None:
        nonlocal present, mirrored
        left[length] -= count
        if count and not left[length]:
            present, mirrored = present ^ (1 << length), mirrored ^ (1 << size - length)

    taken: list[int] = []
    counts: list[int] = []  # of the items in each bin
    while present:
        room, chosen = size, list[int]()
        while fitting := present & ((2 << room) - 1):
            paired = fitting & (mirrored >> size - room) if chosen and not fitting >> room else 0
            chosen.append((paired or fitting).bit_length() - 1)
            take(chosen[-1], 1)
            room -= chosen[-1]
        uses = Counter(chosen)
        again = min(left[length] // count for length, count in uses.items())
        for length, count in uses.items():
            take(length, again * count)
        taken += chosen * (again + 1)
        counts += [len(chosen)] * (again + 1)
    bins, by_length = np.empty(len(lengths), np.int64), np.argsort(taken, kind="stable")
    bins[lengths.argsort(kind="stable")] = np.arange(len(counts)).repeat(counts)[by_length]
    return bins


def count_samples(lengths: np.ndarray, context: int, how: str) -> int:
    """How many samples a stream of series with these lengths gives."""
    bounds, count = offsets(lengths[lengths > 0]), 0
    for first, stop in groups(int(bounds[-1]), context):
        own = bounds[bounds.searchsorted(first, "right") - 1 : bounds.searchsorted(stop) + 1]
        count += pack(own, (first, stop), context, how).sample_count
    return count


class Segments:
    """Runs of cells in `count` samples of `width` cells, of which each is part of one series.

    Segment n has `lengths[n]` cells from the flat `cells[n]` on. Any other cell is padding.

    >>> segments = Segments(np.array([0, 1, 5]), np.array([1, 2, 3]), count=2, width=4)
    >>> segments.numbers()(slice(0, 2)).tolist(), segments.positions()(slice(0, 2)).tolist()
    ([[1, 2, 2, 0], [0, 1, 1, 1]], [[0, 0, 1, 0], [0, 0, 1, 2]])
    """

    def __init__(self, cells: np.ndarray, lengths: np.ndarray, count: int, width: int) -> None:
        self._cells, self._width, samples = cells, width, np.arange(count + 1) * width
        edges = np.sort(np.concatenate([cells, cells + lengths, samples]))
        owners = cells.searchsorted(edges[:-1], "right") - 1
        self._owners = np.where(edges[:-1] < np.append(cells + lengths, 0)[owners], owners, -1)
        self._runs, self._bounds = np.diff(edges), edges.searchsorted(samples)

    def spread(self, values: np.ndarray, padding: int) -> LazyRows:
        """Each segment's value in all of its cells."""
        by_run = np.append(values, values.dtype.type(padding))[self._owners]

        def make(some: slice) -> np.ndarray:
            bounds = self._bounds[some.start : some.stop + 1]
            own = slice(bounds[0], bounds[-1])
            return by_run[own].repeat(self._runs[own]).reshape(-1, self._width)

        return make

    def numbers(self) -> LazyRows:
        """The number of each cell's segment: 1, 2, ... within each sample, and 0 in padding."""
        firsts = self._cells.searchsorted(self._cells - self._cells % self._width)
        return self.spread((np.arange(len(firsts)) - firsts + 1).astype(np.int32), 0)

    def positions(self) -> LazyRows:
        """Each cell's position within its segment, from 0; and 0 in padding."""
        starts = self.spread((self._cells % self._width).astype(np.int32), self._width)
        counting, zeros = np.arange(self._width, dtype=np.int32), np.zeros(self._width, np.int32)

        def make(some: slice) -> np.ndarray:
            values = starts(some)
            return np.maximum(np.subtract(counting, values, out=values), zeros, out=values)

        return make
