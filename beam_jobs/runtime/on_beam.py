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


@dataclasses.dataclass(frozen=True)
class BeamFlow(Flow):
    items: beam.PCollection
    # The `Run`, where a step has made it. It then replaces the one that the stages were given.
    settled: beam.PCollection | None = None

    def each(self, call: Call, sides: Sequence["BeamFlow"]) -> "BeamFlow":
        singles = (beam.pvalue.AsSingleton(side.items) for side in sides)
        return self._then(call.name, call.run, functools.partial(_each, call), *singles)

    def gather(self, call: Call, others: Sequence["BeamFlow"]) -> "BeamFlow":
        once = self._with(self.items.pipeline | f"{call.name}.once" >> beam.Impulse())
        lists = (beam.pvalue.AsList(flow.items) for flow in (self, *others))
        return once._then(call.name, call.run, functools.partial(_gather, call), *lists)

    def group(self, name: str, run: Run) -> "BeamFlow":
        return self._shuffle(name, run, _by_key, _as_group)

    def deal(self, name: str, run: Run) -> "BeamFlow":
        return self._shuffle(name, run, _by_tag, _ungrouped)

    def through(self, feed: Call, transform: Transform) -> "BeamFlow":
        outputs = self.values(feed) | f"{feed.name}.to" >> beam.ptransform_fn(_apply)(transform)
        return self._with(outputs)._then(f"{feed.name}.back", feed.run, _as_outsider)

    def values(self, call: Call) -> beam.PCollection:
        """The bare results of a step that leaves no receipts, for Beam's own transforms."""
        return self._then(call.name, call.run, functools.partial(_stream, call)).items

    def _shuffle(self, name: str, run: Run, key: Callable, take: Callable) -> "BeamFlow":
        groups = self._then(f"{name}.key", run, key).items | name >> beam.GroupByKey()
        return self._with(groups)._then(f"{name}.take", run, take)

    def _then(self, name: str, run: Run, function: Callable, *sides: Any) -> "BeamFlow":
        settled = self.settled and beam.pvalue.AsSingleton(self.settled)
        return self._with(self.items | name >> beam.ParDo(Shipped(run, function), settled, *sides))

    def _with(self, items: beam.PCollection) -> "BeamFlow":
        return dataclasses.replace(self, items=items)

    # SHIM-BEGIN
    def __or__(self, other: Any) -> Any:
        from beam_jobs.runtime import steps

        if not isinstance(other, beam.PTransform):
            return NotImplemented
        stage = steps._expanding.get()
        if isinstance(other, beam.GroupByKey):
            return stage.group(self)
        bare = self.items | stage._name("bare") >> beam.Values()
        return adopt(stage._name("back"), stage.run, bare | stage._name("old") >> other)

    # SHIM-END


def adopt(
    name: str, run: Run, elements: beam.PCollection, settled: beam.PCollection | None = None
) -> BeamFlow:
    """The elements of another pipeline, each of which counts as never seen before."""
    return BeamFlow(elements, settled)._then(name, run, _as_new)


def start(pipeline: beam.Pipeline) -> BeamFlow:
    """One value, for the first step to start from."""
    return BeamFlow(pipeline | "Start" >> beam.Create([("start", None)], reshuffle=False))


def through_here(items: Sequence[Item], feed: Call, transform: Transform) -> list[Item]:
    """`through`, by a pipeline in this process."""

    def run_pipeline(path: str) -> None:
        with file_systems.options_kept():
            pipeline = runners.make_pipeline()
        outputs = BeamFlow(pipeline | beam.Create(items, reshuffle=False)).through(feed, transform)
        listed = outputs.items | beam.combiners.ToList()
        listed | beam.Map(lambda result: storage.write(path, pickle.dumps(result)))
        runners.execute(pipeline)

    # In a thread of its own, since Beam keeps the running step's state per thread.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        path = os.path.join(folder, "outputs")
        try:
            thread.submit(run_pipeline, path).result()
        except Exception as error:
            raise failures.cause(feed.run, error) from None
        return list(pickle.loads(storage.read(path)))


def _apply(elements: beam.PCollection, transform: Transform) -> Any:
    return transform(elements)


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


def _as_group(group: tuple[Any, Iterable[Item]], _: object) -> Iterator[Item]:
    yield calls.grouped(*group)


def _by_tag(item: Item, _: object) -> Iterator[tuple[str, Item]]:
    # Not Reshuffle's random keys: those differ when a runner recomputes part of a shuffle.
    yield item[0], item


def _ungrouped(group: tuple[str, Iterable[Item]], _: object) -> Iterable[Item]:
    return group[1]


def _as_outsider(element: Any, _: object) -> Iterator[Item]:
    yield calls.OUTSIDER, element


def _as_new(element: Any, _: object) -> Iterator[Item]:
    yield uuid.uuid4().hex, element
