"""The order in which a mixture draws from its parts. Any place follows without those before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from beam_jobs.transforms.arrays.ranges import consecutive_runs, offsets

_LEAST_SHARE = 1e-4  # for a smaller one, `_QuotaPhase` would look back too far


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


class _QuotaPhase(_Phase):
    """Keeps every part within one element of its share, at the cost of a loop over the places.

    Among the parts that are behind, the one that would first be a whole element behind goes next.
    That is Tijdeman's rule. It forgets its state once each part has had two turns, so it can start
    that much earlier from Sainte-Laguë's counts.
    """

    def draws(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = np.flatnonzero(self.shares).tolist()
        early = max(first - int(2 / self.shares[parts].min()) - 2 * len(parts), self.start)
        counts = (super().draws(early, early)[2] - self.drawn).tolist()
        # What a part without weight is owed must not keep all the others ahead.
        owed = (self.owed - self.shares * self.owed[parts].sum()).tolist()
        shares, margin, taken = self.shares.tolist(), 0.5 / len(parts), []
        for time in range(early - self.start + 1, stop - self.start + 1):
            _, part = min(
                ((counts[n] + 1 - margin - owed[n]) / shares[n], n)
                for n in parts
                if time * shares[n] + owed[n] - counts[n] >= margin
            )
            taken.append((part, counts[part]))
            counts[part] += 1
        found, numbers = np.array(taken[first - early :], np.int64).reshape(-1, 2).T
        return found, numbers + self.drawn[found], self.drawn + counts


class Schedule:
    """Interleaves parts by weights, which are given by the place from which they hold.

    Under the same weights, a part's count stays within `tolerance` elements of its share.

    >>> [each.tolist() for each in Schedule({0: [3, 1], 4: [0, 1]}).at(np.arange(6))]
    [[0, 0, 1, 0, 1, 1], [0, 1, 0, 2, 1, 2]]
    """

    def __init__(self, weights: Mapping[int, Sequence[float]], tolerance: int = 1) -> None:
        self._starts = np.array(sorted(weights))
        self._phases: list[_Phase] = []
        drawn, owed = np.zeros(len(weights[0]), np.int64), np.zeros(len(weights[0]))
        for start in self._starts.tolist():
            if self._phases:
                last = self._phases[-1]
                drawn = last.draws(start, start)[2]
                owed = last.owed + (start - last.start) * last.shares - (drawn - last.drawn)
            relative = np.array(weights[start], float) / max(weights[start])
            shares = relative / relative.sum()
            used = shares[shares > 0]
            # Sainte-Laguë's rule lets many small parts fall due together, while a large one waits.
            may_stray = 0.5 + used.max() * (len(used) - 2) / 2 > tolerance
            kind = _QuotaPhase if may_stray and used.min() >= _LEAST_SHARE else _Phase
            self._phases.append(kind(start, shares, drawn, owed))

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part at each place, and how many of that part's elements come before it."""
        parts, numbers = np.empty_like(places), np.empty_like(places)
        phases = self._starts.searchsorted(places, "right") - 1
        # Adding the phase breaks a run where the weights change.
        for at, length in zip(*consecutive_runs(places + phases), strict=True):
            first, own = int(places[at]), slice(at, at + length)
            parts[own], numbers[own], _ = self._phases[phases[at]].draws(first, first + length)
        return parts, numbers
