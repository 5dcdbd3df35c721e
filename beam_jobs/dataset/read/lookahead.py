"""Plans ahead where steps are asked for in turn, by a loop or by one of a loader's workers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beam_jobs import limits

Batch = dict[str, np.ndarray]
Take = Callable[[slice], Batch]

_MOST_STEPS = 64
_MOST_BYTES = 128 * limits.MIB  # of the batches of one plan; it holds at most an eighth of that


class _Plan(NamedTuple):
    first: int
    stop: int
    share: int  # the elements of a step
    take: Take
    next_length: int


class Lookahead:
    """The plan is only a cache, so threads may race to replace it."""

    def __init__(
        self,
        length: int,
        indices_of: Callable[[int, int], tuple[np.ndarray, int]],
        prepare: Callable[[np.ndarray], Take],
    ) -> None:
        """`indices_of(first, stop)` gives those steps' elements, and how many the first has."""
        self._length, self._indices_of, self._prepare = length, indices_of, prepare
        self._plan: _Plan | None = None

    def __call__(self, step: int) -> Batch:
        plan = self._plan
        if plan and plan.first <= step < plan.stop:
            start = (step - plan.first) * plan.share
            return plan.take(slice(start, start + plan.share))
        count = plan.next_length if plan and 0 <= step - plan.stop < _MOST_STEPS else 1
        stop = min(step + count, self._length)
        indices, share = self._indices_of(step, stop)
        take = self._prepare(indices)
        batch = take(slice(0, share))
        fitting = _MOST_BYTES // max(sum(values.nbytes for values in batch.values()), 1)
        self._plan = _Plan(step, stop, share, take, max(min(4 * count, _MOST_STEPS, fitting), 1))
        return batch
