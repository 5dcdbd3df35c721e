"""Shuffled orders that are computed, not stored. They stay the same in every release."""

import functools
import hashlib
import math

import numpy as np

_ROUNDS = 8
_LEAST_SIDE = 4  # a smaller square has too few orders to pick from


class Permutation:
    """A keyed one-to-one map of `range(size)` onto itself.

    A Feistel network permutes the cells of the smallest square that holds `size`: each round adds
    to one coordinate a random function of the other. A result past `size` goes through again.

    >>> Permutation(10, key=(0,))(np.arange(10)).tolist()
    [2, 3, 5, 7, 6, 8, 1, 0, 4, 9]
    """

    def __init__(self, size: int, key: tuple[int, ...]) -> None:
        self._size, self._side = size, max(math.isqrt(max(size - 1, 0)) + 1, _LEAST_SIDE)
        seed = " ".join(map(str, (size, *key))).encode()
        noise = np.frombuffer(hashlib.shake_128(seed).digest(8 * _ROUNDS * self._side), "<u8")
        self._rounds = list((noise % np.uint64(self._side)).astype(np.int64).reshape(_ROUNDS, -1))

    def __call__(self, places: np.ndarray) -> np.ndarray:
        cells = self._scramble(places)
        outside = np.flatnonzero(cells >= self._size)
        while len(outside):
            cells[outside] = self._scramble(cells[outside])
            outside = outside[cells[outside] >= self._size]
        return cells

    def _scramble(self, cells: np.ndarray) -> np.ndarray:
        left, right = np.divmod(cells, self._side)
        for table in self._rounds:
            left, right = right, left + table.take(right, mode="wrap")
        return left % self._side * self._side + right % self._side


class ShardMix:
    """Takes the shards in a shuffled order, `together` at a time, and shuffles within those."""

    def __init__(self, lengths: np.ndarray, together: int, key: tuple[int, ...]) -> None:
        order = Permutation(len(lengths), (*key, -1))(np.arange(len(lengths)))
        self._bounds = np.append(0, lengths[order].cumsum())  # of the shards in that order
        self._shifts = (lengths.cumsum() - lengths)[order] - self._bounds[:-1]
        self._groups = np.append(self._bounds[:-1:together], self._bounds[-1])
        self._key = key

    def __call__(self, places: np.ndarray) -> np.ndarray:
        groups, mixed = self._groups[1:].searchsorted(places, "right"), np.empty_like(places)
        for group in np.unique(groups).tolist():
            start, stop = self._groups[group : group + 2].tolist()
            shuffle = _permutation(stop - start, (*self._key, group))
            mixed[groups == group] = start + shuffle(places[groups == group] - start)
        return mixed + self._shifts[self._bounds[1:].searchsorted(mixed, "right")]


_permutation = functools.lru_cache(maxsize=8)(Permutation)
