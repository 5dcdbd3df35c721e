"""The order in which a mixture draws from its parts. Any place follows without those before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.arrays.ranges import consecutive_runs, offsets


@dataclass(frozen=True)
class _Phase:
    """The places from `start` on, while the shares stay the same.

    A part's next element is due when the part is half an element behind its share, and elements
    take their places in the order in which they are due. That is Sainte-Laguë's rule for seats.
    """

    start: int
    shares: np.ndarray
    drawn: np.ndarray  # from each part, before `start`
    owed: np.ndarray  # each part's share of those places, less what was drawn

    def draws(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The part and the number in it for these places; and what was drawn before `stop`."""
        first, stop, parts = first - self.start, stop - self.start, np.flatnonzero(self.shares)
        shares, owed = self.shares[parts], self.owed[parts]
        slack = len(parts) + np.abs(owed).sum() + 1  # no element's place is further from its time
        low, high = (
            (np.ceil(time * shares + owed - 0.5).clip(0) * (time > 0)).astype(np.int64)
            for time in (first - slack, stop + slack)
        )
        which = np.repeat(np.arange(len(parts)), high - low)
        numbers = np.arange(len(which)) + (low - offsets(high - low)[:-1])[which]
        order = np.argsort((numbers + 0.5 - owed[which]) / shares[which], kind="stable")
        order = order[: stop - low.sum()]
        drawn = self.drawn.copy()
        drawn[parts] += low + np.bincount(which[order], minlength=len(parts))
        order = order[first - low.sum() :]
        found = parts[which[order]]
        return found, numbers[order] + self.drawn[found], drawn


class Schedule:
    """Interleaves parts by weights, which are given by the place from which they hold.

    >>> [each.tolist() for each in Schedule({0: [3, 1], 4: [0, 1]}).at(np.arange(6))]
    [[0, 0, 1, 0, 1, 1], [0, 1, 0, 2, 1, 2]]
    """

    def __init__(self, weights: Mapping[int, Sequence[float]]) -> None:
        self._starts = np.array(sorted(weights))
        self._phases: list[_Phase] = []
        drawn, owed = np.zeros(len(weights[0]), np.int64), np.zeros(len(weights[0]))
        for start in self._starts.tolist():
            if self._phases:
                last = self._phases[-1]
                drawn = last.draws(start, start)[2]
                owed = last.owed + (start - last.start) * last.shares - (drawn - last.drawn)
            relative = np.array(weights[start], float) / max(weights[start])
            self._phases.append(_Phase(start, relative / relative.sum(), drawn, owed))

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part at each place, and how many of that part's elements come before it."""
        parts, numbers = np.empty_like(places), np.empty_like(places)
        phases = self._starts.searchsorted(places, "right") - 1
        # Adding the phase breaks a run where the weights change.
        for at, length in zip(*consecutive_runs(places + phases), strict=True):
            first, own = int(places[at]), slice(at, at + length)
            parts[own], numbers[own], _ = self._phases[phases[at]].draws(first, first + length)
        return parts, numbers
