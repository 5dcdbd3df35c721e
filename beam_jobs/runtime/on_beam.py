"""Flows as PCollections, and steps as the DoFns that work on them."""

import contextlib
import dataclasses
import functools
import os
import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.job import monitor
from beam_jobs.job.run import Run
from beam_jobs.runtime import calls, failures, folders, runners
from beam_jobs.runtime.calls import Call, Item
from beam_jobs.runtime.patches import file_systems
from beam_jobs.runtime.shipping import Shipped
from beam_jobs.runtime.steps import Flow, Transform

Unpack = Callable[[Any], Iterable[Item]]


@dataclasses.dataclass(frozen=True)
class BeamFlow(Flow):
    elements: beam.PCollection
    # The `Run`, where a step has made it. It then replaces the one that the stages were given.
    settled: beam.PCollection | None = None
    # From an element to items, unless it is one. The next step does it, since each transform of
    # its own would add to the time that a pipeline takes to start.
    unpack: Unpack | None = None

    def each(self, call: Call, sides: Sequence["BeamFlow"]) -> "BeamFlow":
        singles = map(beam.pvalue.AsSingleton, _plain(call, sides))
        return self._then(call.name, call.run, functools.partial(_each, call), *singles)

    def gather(self, call: Call, others: Sequence["BeamFlow"]) -> "BeamFlow":
        once = self.elements.pipeline | f"{call.name}.once" >> beam.Impulse()
        lists = map(beam.pvalue.AsList, _plain(call, (self, *others)))
        gathering = functools.partial(_gather, call)
        return BeamFlow(once, self.settled)._then(call.name, call.run, gathering, *lists)

    def group(self, name: str, run: Run) -> "BeamFlow":
        keyed = self._then(f"{name}.key", run, _by_key).elements
        return BeamFlow(keyed | name >> beam.GroupByKey(), self.settled, _as_group)

    def deal(self, name: str, run: Run) -> "BeamFlow":
        # By tag. Reshuffle's random keys would differ when a runner recomputes part of a shuffle.
        groups = self._items(name, run) | name >> beam.GroupByKey()
        return BeamFlow(groups, self.settled, _ungrouped)

    def through(self, feed: Call, transform: Transform) -> "BeamFlow":
        outputs = self.values(feed) | f"{feed.name}.to" >> beam.ptransform_fn(_apply)(transform)
        return BeamFlow(outputs, self.settled, _as_outsider)

    def values(self, call: Call) -> beam.PCollection:
        """The bare results of a step that leaves no receipts, for Beam's own transforms."""
        return self._then(call.name, call.run, functools.partial(_stream, call)).elements

    def _items(self, name: str, run: Run) -> beam.PCollection:
        if self.unpack is None:
            return self.elements
        return self._then(f"{name}.unpack", run, _unchanged).elements

    def _then(self, name: str, run: Run, function: Callable, *sides: Any) -> "BeamFlow":
        settled = self.settled and beam.pvalue.AsSingleton(self.settled)
        step = Shipped(run, functools.partial(_for_items, self.unpack, function))
        return BeamFlow(self.elements | name >> beam.ParDo(step, settled, *sides), self.settled)


def adopt(elements: beam.PCollection, settled: beam.PCollection) -> BeamFlow:
    """The elements of another pipeline, each of which counts as never seen before."""
    return BeamFlow(elements, settled, _as_new)


def start(pipeline: beam.Pipeline) -> BeamFlow:
    """One value, for the first step to start from."""
    return BeamFlow(pipeline | "Start" >> beam.Impulse(), None, _as_outsider)


def through_here(items: Sequence[Item], feed: Call, transform: Transform) -> list[Item]:
    """`through`, by a pipeline in this process."""

    def run_pipeline(path: str) -> None:
        with file_systems.options_kept():
            pipeline = runners.make_pipeline()
        outputs = BeamFlow(pipeline | beam.Create(items, reshuffle=False)).through(feed, transform)
        listed = outputs.elements | beam.combiners.ToList()
        listed | beam.Map(lambda result: storage.write(path, pickle.dumps(result)))
        runners.execute(pipeline)

    # In a thread of its own, since Beam keeps the running step's state per thread.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        path = os.path.join(folder, "outputs")
        try:
            thread.submit(run_pipeline, path).result()
        except Exception as error:
            raise failures.cause(feed.run, error) from None
        return [(calls.OUTSIDER, output) for output in pickle.loads(storage.read(path))]


def _plain(call: Call, flows: Sequence[BeamFlow]) -> list[beam.PCollection]:
    return [flow._items(f"{call.name}.{number}", call.run) for number, flow in enumerate(flows)]


def _apply(elements: beam.PCollection, transform: Transform) -> Any:
    return transform(elements)


def _for_items(
    unpack: Unpack | None, function: Callable, element: Any, *more: Any
) -> Iterator[Any]:
    for item in unpack(element) if unpack else [element]:
        yield from function(item, *more)


@contextlib.contextmanager
def _on_worker(call: Call, settled: Run | None) -> Iterator[Call]:
    run = settled or call.run
    storage.configure(run.s3_options)
    with failures.passing_on(run):
        folders.check_reach(run)
        yield dataclasses.replace(call, run=run)


def _each(call: Call, item: Item, settled: Run | None, *sides: Item) -> list[Item]:
    with _on_worker(call, settled) as own:
        results, journal = own.make([item, *sides])
    for name, amount in {"steps_done": 1, **journal.counts}.items():
        beam.metrics.Metrics.counter(call.name.partition("/")[0], name).inc(amount)
    return results


def _gather(call: Call, _: bytes, settled: Run | None, *lists: Iterable[Item]) -> list[Item]:
    first, *others = map(calls.listed, lists)
    return _each(call, first, settled, *others)


def _stream(call: Call, item: Item, settled: Run | None) -> Iterator[Any]:
    with _on_worker(call, settled) as own, monitor.of(own.run.name).step():
        yield from own.step(own.run, item[1])


def _by_key(item: Item, _: object) -> Iterator[tuple[Any, Item]]:
    tag, (key, value) = item
    yield key, (tag, value)


def _unchanged(item: Item, _: object) -> Iterator[Item]:
    yield item


def _as_group(group: tuple[Any, Iterable[Item]]) -> Iterator[Item]:
    yield calls.grouped(*group)


def _ungrouped(group: tuple[str, Iterable[Any]]) -> Iterator[Item]:
    return ((group[0], value) for value in group[1])


def _as_outsider(element: Any) -> Iterator[Item]:
    yield calls.OUTSIDER, element


def _as_new(element: Any) -> Iterator[Item]:
    yield uuid.uuid4().hex, element
