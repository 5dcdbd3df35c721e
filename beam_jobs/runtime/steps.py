"""The few shapes of Beam step that every stage is made of.

A step is a plain function `(run, element, *side values)` that yields its results, so it can be
called and tested without a pipeline. It must give the same files and results if it runs twice.

Stages form a plain chain wherever they can. Flink's planner takes exponential time over a chain of
diamonds, in which one PCollection feeds both the next step and a later one.
"""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints

from beam_jobs.blocks import Block, Streams
from beam_jobs.job import monitor
from beam_jobs.job.run import Run
from beam_jobs.runtime import failures, folders
from beam_jobs.runtime.shipping import Shipped
from beam_jobs.storage import s3

Step = Callable[..., Iterable[Any]]


class Stage(beam.PTransform):
    """A PTransform with helpers that bind its steps to the run."""

    def __init__(self, run: Run, label: str | None = None) -> None:
        super().__init__(label)
        self.run = run

    def default_type_hints(self) -> IOTypeHints:
        """Beam would read them from `expand`, and warn that they name no element type."""
        return IOTypeHints.empty()

    def each(
        self, items: beam.PCollection, step: Step, *sides: beam.PCollection
    ) -> beam.PCollection:
        """Calls `step` on each item, with the one value of each of `sides`."""
        values = map(beam.pvalue.AsSingleton, sides)
        return items | _label(step) >> beam.ParDo(self._bind(step), *values)

    def gather(self, step: Step, *many: beam.PCollection) -> beam.PCollection:
        """Calls `step` once, on a list of each of `many`, even if they are empty."""
        once = many[0].pipeline | f"{_label(step)}.once" >> beam.Impulse()
        gathering = Shipped(self.run, functools.partial(_call_on_sides, self.run, step))
        return once | _label(step) >> beam.ParDo(gathering, *map(beam.pvalue.AsList, many))

    def deal(self, tasks: beam.PCollection, label: str = "deal") -> beam.PCollection:
        """Deals tasks out among the workers; else they would stay on the one that made them."""
        keyed = tasks | f"{label}.key" >> beam.ParDo(Shipped(self.run, _keyed))
        groups = keyed | f"{label}.group" >> beam.GroupByKey()
        return groups | f"{label}.take" >> beam.ParDo(Shipped(self.run, _values))

    def spread(
        self, items: beam.PCollection, step: Step, *sides: beam.PCollection
    ) -> beam.PCollection:
        """`each`, for a step that yields tasks."""
        return self.deal(self.each(items, step, *sides), _label(step))

    def _bind(self, step: Step) -> Shipped:
        return Shipped(self.run, functools.partial(_call, self.run, step))


def collect(run: Run, blocks: Sequence[Block]) -> Iterator[Streams]:
    """The step that ends most stages."""
    yield Streams.of(blocks)


def _label(step: Step) -> str:
    return str(getattr(step, "func", step).__name__)


def _call(run: Run, step: Step, *arguments: Any) -> Iterator[Any]:
    try:
        with monitor.of(run.name).step():
            s3.configure(run.s3_options)
            folders.check_reach(run)
            yield from step(run, *arguments)
    except failures.KINDS as error:
        raise type(error)(failures.mark(error)) from None


def _call_on_sides(run: Run, step: Step, _: bytes, *sides: Any) -> Iterator[Any]:
    return _call(run, step, *sides)


def _keyed(task: Any) -> Iterator[tuple[int, Any]]:
    # Not Reshuffle's random keys: those differ when a runner recomputes part of a shuffle.
    yield zlib.crc32(repr(task).encode()), task


def _values(group: tuple[Any, Iterable[Any]]) -> Iterable[Any]:
    return group[1]
