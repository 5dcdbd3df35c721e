"""The shape of the stages that still take the whole `Run`. On a list they run at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_jobs.job.run import Run
from beam_jobs.runtime.tasks import Deal, Do

Flow = Any
Step = Callable[..., Iterable[Any]]


class Stage(beam.PTransform):
    def __init__(self, run: Run, given: Any = None, label: str | None = None) -> None:
        super().__init__(label)
        self.run, self.given, self._uses = run, given or run, 0

    def each(self, items: Flow, step: Step, *sides: Flow) -> Flow:
        if isinstance(items, list):
            return [out for item in items for out in step(self.run, item, *(s[0] for s in sides))]
        return items | self._name(step) >> self._do(step, *map(beam.pvalue.AsSingleton, sides))

    def gather(self, step: Step, items: Flow, *others: Flow) -> Flow:
        if isinstance(items, list):
            return list(step(self.run, items, *others))
        once = items.pipeline | self._name(step) >> beam.Impulse()
        lists = map(beam.pvalue.AsList, (items, *others))
        return once | self._name(step) >> Do(_gather, self.given, step, *lists)

    def deal(self, tasks: Flow) -> Flow:
        if isinstance(tasks, list):
            return tasks
        return tasks | self._name(_keyed) >> beam.Map(_keyed) | self._name(Deal) >> Deal()

    def spread(self, items: Flow, step: Step, *sides: Flow) -> Flow:
        return self.deal(self.each(items, step, *sides))

    def _do(self, step: Step, *sides: Any) -> Do:
        return Do(_call, self.given, step, *sides)

    def _name(self, step: Any) -> str:
        self._uses += 1
        return f"{self._uses}.{getattr(step, 'func', step).__name__}"


def _keyed(task: Any) -> Any:
    return len(repr(task)) % 64, task


def _call(run: Run, item: Any, step: Step, *sides: Any) -> Iterator[Any]:
    yield from step(run, item, *sides)


def _gather(run: Run, _: bytes, step: Step, *lists: Any) -> Iterator[Any]:
    yield from step(run, *map(list, lists))
