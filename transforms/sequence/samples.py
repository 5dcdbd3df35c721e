"""Which rows of a stream give a sample, and which rows each sample holds.

Offsets count from the first row that a series has in the split. Negative ones lie in the earlier
splits that the series runs through.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.arrays.ranges import offsets


@dataclass(frozen=True)
class Cut:
    context: int
    horizon: int = 0
    shift: int = 1
    stride: int = 1
    edges: str = "drop"
    across_series: bool = False

    @property
    def lag(self) -> int:
        """From the context's last row to the sample's own row."""
        return self.shift if self.horizon else 0

    @property
    def reaches_back(self) -> bool:
        return self.horizon > 0 and not self.across_series

    @property
    def rows_needed(self) -> int:
        """The shortest series that gives a sample by itself."""
        before, after = self._needs()
        return before + after

    def _needs(self) -> tuple[int, int]:
        """Rows that must be there before a sample's own row, and from it on."""
        if self.edges == "drop":
            return self.lag + self.context - 1, max(self.horizon, 1)
        return self.lag if self.edges == "repeat" else 0, 1

    def candidates(self, lengths: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For series of `lengths`, with `earlier` rows: each one's first sample's row, and count.

        >>> [x.tolist() for x in Cut(3, horizon=2).candidates(np.array([6, 6]), np.array([0, 9]))]
        [[3, 0], [2, 5]]
        """
        before, after = self._needs()
        firsts = np.maximum(before - earlier, 0)
        return firsts, np.maximum((lengths - after - firsts) // self.stride + 1, 0)


@dataclass(frozen=True)
class Pieces:
    """The series of one split, in stream order. What `max_gap` has parted counts as two."""

    segments: np.ndarray  # ascending; equal in two splits where a series runs on
    bounds: np.ndarray  # the position of each one's first row, and then the end

    @classmethod
    def of(cls, segments: np.ndarray, lengths: np.ndarray, first: int = 0) -> "Pieces":
        """From runs of rows, of which neighbours may have the same segment.

        >>> Pieces.of(np.array([0, 0, 3]), np.array([2, 1, 4])).bounds.tolist()
        [0, 3, 7]
        """
        is_first = np.diff(segments, prepend=-1) != 0
        return cls(segments[is_first], offsets(lengths, first)[np.append(is_first, True)])

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self.bounds[1:].searchsorted(positions, "right")

    def find(self, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each of these series stops here, and its rows; none if it is not here."""
        stops = self.bounds[self.segments.searchsorted(segments, "right")]
        return stops, stops - self.bounds[self.segments.searchsorted(segments, "left")]


class Sampler:
    """The samples of a split. `earlier` are the splits before it in time, the nearest first."""

    def __init__(self, cut: Cut, pieces: Pieces, earlier: Sequence[Pieces] = ()) -> None:
        self.cut = cut
        self._bounds = pieces.bounds
        if cut.across_series and len(pieces.segments):
            self._bounds = pieces.bounds[[0, -1]]
        self._earlier = [each.find(pieces.segments) for each in earlier if cut.reaches_back]
        self.lengths = np.diff(self._bounds)
        self.reach = sum((rows for _, rows in self._earlier), np.zeros_like(self.lengths))
        self._firsts, counts = cut.candidates(self.lengths, self.reach)
        self._before = offsets(counts)  # samples in the series before each

    def __len__(self) -> int:
        return int(self._before[-1])

    @property
    def too_short(self) -> int:
        """How many series give no sample."""
        return int((np.diff(self._before) == 0).sum())

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The series of each sample, and the position of its own row."""
        series = self._before.searchsorted(indices, "right") - 1
        along = (indices - self._before[series]) * self.cut.stride
        return series, self._bounds[series] + self._firsts[series] + along

    def count_before(self, positions: np.ndarray) -> np.ndarray:
        """How many samples have their own row before each of `positions`, which are rows."""
        series = self._bounds.searchsorted(positions, "right") - 1
        along = positions - self._bounds[series] - self._firsts[series]
        counts = self._before[series] - (-np.maximum(along, 0) // self.cut.stride)
        return np.minimum(counts, self._before[series + 1])

    def cells(
        self, series: np.ndarray, positions: np.ndarray, distances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[samples, distances]`: the position of the nearest row there is, and if it is absent.

        >>> train, test = (Pieces.of(np.array([0]), np.array([2]), first) for first in (50, 0))
        >>> sampler = Sampler(Cut(3, horizon=1, edges="pad"), test, [train])
        >>> [x.tolist() for x in sampler.cells(*sampler.locate(np.array([0])), np.arange(-3, 1))]
        [[[50, 50, 51, 0]], [[True, False, False, False]]]
        """
        series = series[:, None]
        starts = self._bounds[series]
        wanted = positions[:, None] - starts + distances
        along = np.minimum(np.maximum(wanted, -self.reach[series]), self.lengths[series] - 1)
        is_absent, found = along != wanted, starts + along
        for stops, rows in self._earlier:
            found = np.where(along < 0, stops[series] + along, found)
            along = along + rows[series]
        return found, is_absent


def remark_on_short(split: str, sampler: Sampler) -> list[str]:
    """A warning, if some series give no sample."""
    if not sampler.too_short:
        return []
    return [
        f"In {split!r}, {sampler.too_short:,} of {len(sampler.lengths):,} series "
        f"{'is' if sampler.too_short == 1 else 'are'} too short for a sample, which needs "
        f"{sampler.cut.rows_needed:,} rows; the longest has {int(sampler.lengths.max()):,}. "
        "Lower `context` or `horizon`, or use `edges: pad`."
    ]
