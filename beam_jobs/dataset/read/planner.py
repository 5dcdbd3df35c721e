"""Prepares several steps at once where they are asked for in a regular order.

Finding and parsing a batch takes many array operations, whose fixed cost is more than that of its
rows. A loop asks for each step in turn, and one of a loader's n workers for every n-th.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from beam_jobs.dataset.read.elements.source import Batch, Source, Take
from beam_jobs.errors import DataError

_MOST_STEPS = 64
_GROWTH = 4


class Planner:
    """The plan is only a cache, so threads may race to replace it."""

    def __init__(
        self, source: Source, indices_of: Callable[[range], np.ndarray], length: int, share: int
    ) -> None:
        """There are `length` steps, and all but the last have `share` elements."""
        self._source, self._indices_of = source, indices_of
        self._length, self._share = length, share
        self._most = max(min(source.most_prepared // share, _MOST_STEPS), 1)
        self._plan: tuple[range, Take | None] = (range(-1, 0), None)

    def read(self, step: int) -> Batch:
        steps, take = self._plan
        if not (take and step in steps):
            steps, take = self._plan = self._next_plan(steps, step)
        if not take:
            return self._source.take(self._indices_of(steps))
        start = steps.index(step) * self._share
        return take(slice(start, start + self._share))

    def _next_plan(self, last: range, step: int) -> tuple[range, Take | None]:
        stride = max(step - last[-1], 1)
        goes_on = step == last[-1] + last.step and last[0] >= 0
        steps = range(step, self._length, stride)[: min(_GROWTH * len(last), self._most)]
        if goes_on and len(steps) > 1:
            with contextlib.suppress(DataError):  # it is for the step that has the damage
                return steps, self._source.prepare(self._indices_of(steps))
        return steps[:1], None
