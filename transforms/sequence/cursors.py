"""Where each cell of each window lies in a split's stream.

Cell `[t, b]` of window `k` is position `b*S + k*T + t`. Lane `b` is the cells of one cursor, and
`k*T + t` is its step. With whole series, each lane has a start of its own in place of `b*S`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

PADDING = -1

# From ascending positions to where the series at each of them starts and stops.
SeriesAround = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True)
class RecordGrid:
    """The position that each cell of a split's records holds. A plain row is a window of one."""

    length: int  # N, positions in the stream
    batch_size: int  # B
    time_depth: int  # T
    spacing: int  # S
    steps: int  # per lane; later cells are padding
    windows: int
    wraps: bool = False
    starts: tuple[int, ...] | None = None  # of lanes that each end where the next begins

    def positions(self, first: int, stop: int) -> np.ndarray:
        """The `[windows, T, B]` positions of windows `first` to `stop`.

        >>> lay_out(7, batch_size=2, time_depth=3).positions(0, 2).tolist()
        [[[0, 4], [1, 5], [2, 6]], [[3, -1], [-1, -1], [-1, -1]]]
        """
        steps = np.arange(first * self.time_depth, stop * self.time_depth)[:, None]
        positions = steps + self._lane_starts()
        if self.wraps:
            positions %= max(self.length, 1)
        else:
            positions[steps >= self.lane_lengths()] = PADDING
        return positions.reshape(stop - first, self.time_depth, self.batch_size)

    def ranges(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and stops of the positions that windows `first` to `stop` hold.

        >>> grid = lay_out(7, batch_size=2, time_depth=2, end="wrap")
        >>> [each.tolist() for each in grid.ranges(1, 2)]
        [[2, 6, 0], [4, 7, 1]]
        """
        begun = first * self.time_depth
        counts = np.minimum(self.lane_lengths(), stop * self.time_depth) - begun
        starts = (self._lane_starts()[counts > 0] + begun) % self.length
        stops = starts + np.minimum(counts[counts > 0], self.length)
        wrapped = stops[stops > self.length] - self.length
        return np.append(starts, wrapped * 0), np.append(np.minimum(stops, self.length), wrapped)

    def lane_lengths(self) -> np.ndarray:
        """How many cells of each lane are not padding."""
        if self.wraps:
            return np.full(self.batch_size, self.steps)
        if self.starts:
            return np.diff(self.starts, append=self.length)
        return np.clip(self.length - self._lane_starts(), 0, self.steps)

    def owned_steps(self) -> np.ndarray:
        """How many steps each lane takes before it reaches the start of another.

        Those cells hold each position that the grid covers exactly once.

        >>> lay_out(21, batch_size=4, time_depth=3, spacing=5).owned_steps().tolist()
        [5, 5, 5, 6]
        """
        if self.starts:
            return self.lane_lengths()
        starts = self._lane_starts()
        # Of lanes that start together the first must own, so it is ordered last.
        order = np.lexsort((-np.arange(self.batch_size), starts))
        ends = np.append(starts[order][1:], self.length)
        room = np.empty(self.batch_size, np.int64)
        room[order] = np.maximum(ends - starts[order], 0)
        return np.minimum(room, self.lane_lengths())

    def times_held(self, positions: np.ndarray) -> np.ndarray:
        """How many cells hold each of `positions`."""
        if self.starts:
            return np.ones_like(positions)
        laps, rest = divmod(self.steps, self.length) if self.wraps else (0, self.steps)
        starts = np.sort(self._lane_starts())
        if self.wraps:
            starts = np.concatenate([starts - self.length, starts])
        begun, ended = (np.searchsorted(starts, p, "right") for p in (positions, positions - rest))
        return laps * self.batch_size + begun - ended

    @property
    def dropped(self) -> int:
        """Positions that no cell holds."""
        return self.length - int(self.owned_steps().sum())

    @property
    def repeated(self) -> int:
        """Cells that hold a position a second time."""
        return int((self.lane_lengths() - self.owned_steps()).sum())

    @property
    def padding(self) -> int:
        return self.windows * self.time_depth * self.batch_size - int(self.lane_lengths().sum())

    def _lane_starts(self) -> np.ndarray:
        if self.starts:
            return np.array(self.starts)
        starts = np.arange(self.batch_size) * self.spacing
        return starts % max(self.length, 1) if self.wraps else starts


def lay_out(
    length: int,
    batch_size: int,
    time_depth: int,
    spacing: int | None = None,
    end: str = "pad",
    count: int | None = None,
    aligned: bool = False,
) -> RecordGrid:
    """The grid of a stream of `length` positions. If `aligned`, spacing is a multiple of T.

    >>> lay_out(7, batch_size=2, time_depth=3, end="drop").positions(0, 1).tolist()
    [[[0, 3], [1, 4], [2, 5]]]
    """
    unit = time_depth if aligned else 1
    if end == "drop":
        chosen = (spacing or length // batch_size) // unit * unit
        steps = chosen if spacing is None else max(length - (batch_size - 1) * chosen, 0)
        windows = steps // time_depth
        return RecordGrid(length, batch_size, time_depth, chosen, windows * time_depth, windows)

    chosen = ceil_div(spacing or ceil_div(length, batch_size), unit) * unit
    steps = min(length, max(chosen, length - (batch_size - 1) * chosen))
    windows = ceil_div(steps, time_depth)
    if end == "pad":
        return RecordGrid(length, batch_size, time_depth, chosen, steps, windows)
    windows = (count or windows) if length else 0
    return RecordGrid(
        length, batch_size, time_depth, chosen, windows * time_depth, windows, wraps=True
    )


def whole_series_starts(length: int, batch_size: int, series_around: SeriesAround) -> list[int]:
    """For each lane `b`, the series start nearest to `b*N/B`; the earlier of two.

    >>> bounds = np.array([0, 2, 7, 9])
    >>> def around(positions):
    ...     after = np.searchsorted(bounds, positions, side="right")
    ...     return bounds[after - 1], bounds[after]
    >>> whole_series_starts(9, 2, around), whole_series_starts(9, 3, around)
    ([0, 2], [0, 2, 7])
    """
    if not length:
        return [0] * batch_size
    lanes = np.arange(batch_size)
    starts, stops = series_around(lanes * length // batch_size)
    is_later = (stops < length) & ((starts + stops) * batch_size < 2 * lanes * length)
    return np.where(is_later, stops, starts).tolist()


def lay_out_lanes(length: int, time_depth: int, starts: Sequence[int]) -> RecordGrid:
    """The grid whose lanes have these starts."""
    steps = int(np.diff(starts, append=length).max())
    windows = ceil_div(steps, time_depth)
    return RecordGrid(length, len(starts), time_depth, 0, steps, windows, starts=tuple(starts))
