"""Assembles the rows of a batch from parts of any length, in a few array operations.

A row that is one part is copied at once. The other rows are patched together from chunks of one
width. A part's last chunk may run over into the next part, whose own chunks then replace that.
"""

import functools
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

OVERRUN_BYTES = 4096  # how far a chunk may reach past the end of its part
_PATCHED_AHEAD = 8  # if at most one row in so many is patched, that is done for all rows at once

LazyRows = Callable[[slice], np.ndarray]  # makes a new array of some rows
# Given parts, a first cell within each, and a width: what makes those values, as `[parts, width]`.
Reader = Callable[[np.ndarray, Any, int], LazyRows]


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `counts[n]` items of each n: that n, and the item's number among them.

    >>> [each.tolist() for each in spread(np.array([2, 0, 1]))]
    [[0, 0, 2], [0, 1, 0]]
    """
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


class Assembly:
    """`count` rows of `width` cells. Part n fills `lengths[n]` cells from the flat `cells[n]` on.

    The parts ascend, and none runs from one row into the next. A cell without a part is padding.

    >>> source, starts = np.arange(100), np.array([10, 20, 30])
    >>> def read(parts, first, width):
    ...     return lambda some: source[(starts[parts] + first)[some, None] + np.arange(width)]
    >>> assembly = Assembly(np.array([0, 4, 5]), np.array([3, 1, 1]), count=2, width=3)
    >>> assembly.rows(read, cell_bytes=8, padding=-1)(slice(0, 2)).tolist()
    [[10, 11, 12], [-1, 20, 30]]
    """

    def __init__(self, cells: np.ndarray, lengths: np.ndarray, count: int, width: int) -> None:
        self.cells, self.lengths, self.count, self.width = cells, lengths, count, width
        self._chunks = dict[int, tuple[np.ndarray, Any, np.ndarray, np.ndarray]]()
        self._has_padding = lengths.sum() < count * width
        is_whole = lengths == width
        if 2 * np.count_nonzero(is_whole) < count:  # then patching all rows is less work
            is_whole[:] = False
        self._whole, self._partial = is_whole.nonzero()[0], (~is_whole).nonzero()[0]
        self._patched = np.arange(count if not len(self._whole) else 0)
        if 0 < len(self._whole) < count:
            parts = np.full(count, -1)
            parts[cells[self._whole] // width] = self._whole
            self._patched = (parts < 0).nonzero()[0]
            parts[self._patched] = self._whole[0]  # it stands in, until they are patched
            self._whole = parts

    def is_filled(self) -> np.ndarray:
        """A new `[count, width]` array that is false for padding."""
        if not self._has_padding:
            return np.ones((self.count, self.width), bool)
        edges = np.stack([self.cells, self.cells + self.lengths], axis=1).reshape(-1)
        runs = np.diff(edges, prepend=0, append=self.count * self.width)
        return (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(self.count, self.width)

    def rows(self, read: Reader, cell_bytes: int, padding: Any) -> LazyRows:
        """What makes any slice of the rows from the values that `read` gives."""
        if not len(self._patched):
            return read(self._whole, 0, self.width)
        patch = self._patches(read, cell_bytes, padding)
        if not len(self._whole):
            return patch
        if _PATCHED_AHEAD * len(self._patched) <= self.count:
            patch = patch(slice(0, len(self._patched))).__getitem__
        whole, patched = read(self._whole, 0, self.width), self._patched_list

        def make(some: slice) -> np.ndarray:
            values = whole(some)
            own = slice(bisect_left(patched, some.start), bisect_left(patched, some.stop))
            if own.start < own.stop:
                values[self._patched[own] - some.start] = patch(own)
            return values

        return make

    def _patches(self, read: Reader, cell_bytes: int, padding: Any) -> LazyRows:
        """What makes any slice of the patched rows."""
        step = max(min(self._usual_length, OVERRUN_BYTES // max(cell_bytes, 1)), 1)
        parts, firsts, cells, bounds = self._chunks_of(step)
        chunks, width = read(parts, firsts, step), self.width

        def make(some: slice) -> np.ndarray:
            start, stop = some.start, min(some.stop, len(self._patched))
            own = slice(bounds[start], bounds[stop])
            values = flat = chunks(own)
            if step > 1 or self._has_padding:
                flat = np.empty(((stop - start) * width + step, *values.shape[2:]), values.dtype)
                size = flat.strides[0]
                places = np.ndarray((len(flat) - step,), f"V{step * size}", flat, 0, (size,))
                places[cells[own] - start * width] = values.reshape(-1).view(places.dtype)
            rows = flat[: (stop - start) * width].reshape(stop - start, width, *values.shape[2:])
            if self._has_padding:
                rows[self._is_padding[start:stop]] = padding
            return rows

        return make

    def _chunks_of(self, step: int) -> tuple[np.ndarray, Any, np.ndarray, Any]:
        """Each chunk's part, its place there and among the patched rows, and each row's chunks."""
        if step not in self._chunks:
            parts, firsts, cells = self._partial, 0, self.cells[self._partial]
            if len(self._whole):
                rows = cells // self.width
                cells = cells - (rows - self._patched.searchsorted(rows)) * self.width
            if (lengths := self.lengths[parts]).max(initial=0) > step:
                owners, numbers = spread(-(-lengths // step))
                parts, firsts = parts[owners], numbers * step
                cells = cells[owners] + firsts
            bounds = cells.searchsorted(np.arange(len(self._patched) + 1) * self.width)
            self._chunks[step] = parts, firsts, cells, bounds
        return self._chunks[step]

    @functools.cached_property
    def _usual_length(self) -> int:
        """A chunk width that takes most parts at once, and copies at most thrice their cells."""
        lengths = self.lengths[self._partial]
        return int(min(lengths.max(), 2 * lengths.mean())) if len(lengths) else 1

    @functools.cached_property
    def _is_padding(self) -> np.ndarray:
        return ~self.is_filled()[self._patched]

    @functools.cached_property
    def _patched_list(self) -> list[int]:
        return self._patched.tolist()
