"""Flows as plain lists: each step runs at once, in this thread, and Beam is not imported."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from beam_jobs.job.run import Run
from beam_jobs.runtime import calls
from beam_jobs.runtime.calls import Call, Item
from beam_jobs.runtime.steps import Flow, Transform


class EagerFlow(Flow):
    def __init__(self, items: list[Item], shuffle: random.Random | None) -> None:
        self._items, self._shuffle = items, shuffle
        if shuffle:
            shuffle.shuffle(items)

    @property
    def values(self) -> list[Any]:
        return [value for _, value in self._items]

    def each(self, call: Call, sides: Sequence["EagerFlow"]) -> "EagerFlow":
        singles = [single for side in sides for (single,) in [side._items]]
        return self._next(out for item in self._items for out in call.make([item, *singles])[0])

    def gather(self, call: Call, others: Sequence["EagerFlow"]) -> "EagerFlow":
        return self._next(call.make([calls.listed(flow._items) for flow in (self, *others)])[0])

    def group(self, name: str, run: Run) -> "EagerFlow":
        groups = defaultdict(list)
        for tag, (key, value) in self._items:
            groups[key].append((tag, value))
        return self._next(calls.grouped(key, items) for key, items in groups.items())

    def deal(self, name: str, run: Run) -> "EagerFlow":
        return self

    def through(self, feed: Call, transform: Transform) -> "EagerFlow":
        from beam_jobs.runtime import on_beam

        return self._next(on_beam.through_here(self._items, feed, transform))

    def _next(self, items: Iterable[Item]) -> "EagerFlow":
        return EagerFlow(list(items), self._shuffle)


def flow(values: Iterable[Any], shuffle: random.Random | None = None) -> EagerFlow:
    """With `shuffle`, each step's results come in any order, as they do from a runner."""
    return EagerFlow([(str(number), value) for number, value in enumerate(values)], shuffle)
