"""The 1st and 99th percentile of each element of a feature, overall and for each series.

A sketch keeps evenly spaced values of the sorted ones. Thinning it moves a rank by at most half a
space, and merging a million blocks two by two thins 20 times: in all, less than 0.1% of rank.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_SHARES = np.array([0.01, 0.99])
_POINTS = 1 << 14


@dataclass(frozen=True)
class Sketch:
    """Sorted values of one element, each of which stands for an equal share of `count` values."""

    points: np.ndarray
    count: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Sketch":
        points = np.sort(values[~np.isnan(values)])
        count = len(points)
        return cls(points if count <= _POINTS else points[_ranks(count).astype(int)], count)

    def merge(self, other: "Sketch") -> "Sketch":
        points, count = np.append(self.points, other.points), self.count + other.count
        order = np.argsort(points, kind="stable")
        if count > _POINTS:
            sizes = np.array([len(self.points), len(other.points)])
            weights = np.repeat([self.count, other.count] / np.maximum(sizes, 1), sizes)
            order = order[np.searchsorted(np.cumsum(weights[order]), _ranks(count))]
        return Sketch(points[order], count)

    @property
    def tails(self) -> np.ndarray:
        return _read_off(self.points, np.array([0]), np.array([len(self.points)]))[0]


def _ranks(count: int) -> np.ndarray:
    return (np.arange(_POINTS) + 0.5) * count / _POINTS


def _read_off(ordered: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`[runs, 2]` percentiles of sorted runs, interpolated as NumPy does; NaN for an empty run."""
    below, share = np.divmod(np.maximum(counts - 1, 0)[:, None] * _SHARES, 1)
    places = starts[:, None] + below.astype(int)
    padded = np.append(ordered, np.nan)
    low, high = padded[places], padded[places + (share > 0)]
    return np.where(counts[:, None] > 0, low + (high - low) * share, np.nan)


Sketches = tuple[Sketch, ...]  # one for each element


@dataclass(frozen=True)
class Percentiles:
    """What some consecutive rows say of the percentiles of a feature.

    Most series lie within one block, so that theirs are exact at once. Only the keys that other
    blocks may have too need sketches.
    """

    overall: Sketches
    by_run: np.ndarray  # [runs, elements, 2]
    unfinished: Mapping[bytes, Sketches]
    finished: Mapping[bytes, np.ndarray]  # of keys that had sketches, [elements, 2]

    @classmethod
    def measure(
        cls, values: np.ndarray, starts: np.ndarray, unfinished: Iterable[tuple[bytes, slice]]
    ) -> "Percentiles":
        """Measures the percentiles of `[elements, rows]` values, in which NaN is missing."""
        by_run = np.zeros((len(starts), len(values), 2))
        if len(starts):
            runs = np.repeat(np.arange(len(starts)), np.diff(starts, append=values.shape[1]))
            counts = np.add.reduceat(~np.isnan(values), starts, axis=1, dtype=np.int64)
            for element, own in enumerate(values):
                by_run[:, element] = _read_off(
                    own[np.lexsort((own, runs))], starts, counts[element]
                )
        sketches = ((key, tuple(map(Sketch.of, values[:, rows]))) for key, rows in unfinished)
        return cls(tuple(map(Sketch.of, values)), by_run, _by_key(sketches), {})

    def merge(self, later: "Percentiles", unfinished: Collection[bytes]) -> "Percentiles":
        """Adds the rows that follow. Of the keys, only the `unfinished` may be in other rows."""
        sketches = _by_key([*self.unfinished.items(), *later.unfinished.items()])
        finished = {key: _tails(sketches.pop(key)) for key in sketches.keys() - unfinished}
        return Percentiles(
            _merge(self.overall, later.overall),
            np.concatenate([self.by_run, later.by_run]),
            sketches,
            {**self.finished, **later.finished, **finished},
        )

    def tails(self, keys: Sequence[bytes], runs: np.ndarray) -> np.ndarray:
        """`[keys + 1, elements, 2]`: for each key, given one of its runs, and then overall."""
        sketched = {**self.finished, **{key: _tails(own) for key, own in self.unfinished.items()}}
        overall = _tails(self.overall)
        found = np.concatenate([self.by_run[runs], overall[None]])
        for place, key in enumerate(keys):
            if key in sketched:
                found[place] = sketched[key]
        return np.where(np.isnan(found), overall, found)


def _merge(first: Sketches, second: Sketches) -> Sketches:
    return tuple(map(Sketch.merge, first, second))


def _tails(sketches: Sketches) -> np.ndarray:
    return np.array([sketch.tails for sketch in sketches])


def _by_key(pairs: Iterable[tuple[bytes, Sketches]]) -> dict[bytes, Sketches]:
    merged: dict[bytes, Sketches] = {}
    for key, sketches in pairs:
        merged[key] = _merge(merged[key], sketches) if key in merged else sketches
    return merged
