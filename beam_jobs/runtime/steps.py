"""The few shapes of step that every stage is made of, on Beam or, eagerly, on lists.

A step is a plain function `(run, element, *side values)` that yields small results. It may run
twice, and must then give the same files and results.

Stages form a plain chain wherever they can. Flink's planner takes exponential time over a chain of
diamonds, in which one PCollection feeds both the next step and a later one.
"""

import abc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from beam_jobs.job.run import Run
from beam_jobs.runtime.calls import Call, Step

AnyFlow = TypeVar("AnyFlow", bound="Flow")
Transform = Callable[[Any], Any]  # from one PCollection to another

_expanding: ContextVar["Stage"] = ContextVar("expanding")  # whose name a stage within it extends


class Flow(abc.ABC):
    """Values on their way between steps. `on_beam` and `eager` have a kind each."""

    @abc.abstractmethod
    def each(self: AnyFlow, call: Call, sides: Sequence[Any]) -> AnyFlow: ...

    @abc.abstractmethod
    def gather(self, call: Call, others: Sequence[Any]) -> "Flow": ...

    @abc.abstractmethod
    def group(self, name: str, run: Run) -> "Flow": ...

    @abc.abstractmethod
    def deal(self, name: str, run: Run) -> "Flow": ...

    @abc.abstractmethod
    def through(self, feed: Call, transform: Transform) -> "Flow": ...


class Stage:
    """Steps that belong together. `flow | stage`, or a tuple of flows, applies `expand`."""

    expand: Callable[[Any], Any]

    def __init__(self, run: Run, label: str | None = None) -> None:
        self.run = run
        self.label = label or type(self).__name__.lstrip("_")
        self._uses: Counter[str] = Counter()

    def __ror__(self, flows: Any) -> Any:
        if outer := _expanding.get(None):
            self.label = outer._name(self.label)
        token = _expanding.set(self)
        try:
            return self.expand(flows)
        finally:
            _expanding.reset(token)

    def each(self, items: AnyFlow, step: Step, *sides: Flow) -> AnyFlow:
        """Calls `step` on each item, with the one value of each of `sides`."""
        return items.each(self._call(step), sides)

    def gather(self, step: Step, items: Flow, *others: Flow) -> Flow:
        """Calls `step` once, on a list of each flow's values, even if they are empty."""
        return items.gather(self._call(step), others)

    def group(self, pairs: Flow) -> Flow:
        """From `(key, value)` to `(key, values)`. Nothing comes out until all have gone in."""
        return pairs.group(self._name("group"), self.run)

    def deal(self, tasks: Flow) -> Flow:
        """Deals tasks out among the workers; else they would stay on the one that made them."""
        return tasks.deal(self._name("deal"), self.run)

    def spread(self, items: Flow, step: Step, *sides: Flow) -> Flow:
        """`each`, for a step that yields tasks."""
        return self.deal(self.each(items, step, *sides))

    def through(self, items: Flow, feed: Step, transform: Transform, step: Step) -> Flow:
        """Gathers into `step` what a Beam transform makes of the results of `feed`.

        Those may be large, so they get no receipts: a resumed run repeats all of this or nothing.
        """
        call = self._call(step)
        if call.has_gathered_outsiders():
            return self.each(items, skip).gather(call, ())
        return items.through(self._call(feed), transform).gather(call, ())

    def _call(self, step: Step) -> Call:
        return Call(self.run, self._name(getattr(step, "func", step).__name__), step)

    def _name(self, part: str) -> str:
        self._uses[part] += 1
        return f"{self.label}/{part}{self._uses[part] if self._uses[part] > 1 else ''}"


def skip(run: Run, _: object) -> Iterator[None]:
    return iter(())
