"""`ReadDataset`: the elements of a written dataset as a PCollection."""

import inspect
import os
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.dataset.layouts.elements import element
from beam_jobs.dataset.read import opening
from beam_jobs.dataset.read.batches import Batches
from beam_jobs.errors import JobError
from beam_jobs.runtime import runners
from beam_jobs.runtime.tasks import Deal

_FEWEST_TASKS = 64
_MOST_ELEMENTS_PER_TASK = 1 << 17
_ELEMENTS_READ_TOGETHER = 256


class ReadDataset(beam.PTransform):
    """Gives each element of `beam_jobs.open` once, or each batch of `batch_size`, in no order.

    It starts a pipeline, or follows `WriteDataset`, whose dataset it reads unless it has a `path`.
    `options` are the other arguments of `open`.
    """

    def __init__(
        self,
        path: storage.Paths | None = None,
        split: str = "train",
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        inspect.signature(opening.open).bind(path, split, **options)
        self._arguments = {"path": path, "split": split, **options}
        for name in ("path", "history"):  # a worker has another working directory
            if (paths := self._arguments.get(name)) is not None:
                listed = [paths] if isinstance(paths, str | os.PathLike) else paths
                self._arguments[name] = [storage.absolute(each) for each in listed]
        self._batch_size = batch_size

    def expand(self, given: Any) -> beam.PCollection:
        pipeline, paths = given.pipeline, self._arguments["path"]
        options = pipeline.options.get_all_options()
        s3_options = {name: options[name] for name in storage.OPTION_NAMES if options.get(name)}
        runners.stage_package(pipeline)
        if isinstance(given, beam.pvalue.PBegin):
            if paths is None:
                raise JobError("ReadDataset needs a path, unless it follows WriteDataset.")
            # A wrong argument then stops the program here, and not on a worker.
            _open(paths, self._arguments, self._batch_size, s3_options)
            found = given | beam.Create([paths])
        elif paths is None:
            found = given | "FindOutput" >> beam.Map(lambda summary: summary["output"])
        else:
            found = given | "Await" >> beam.combiners.Count.Globally() | beam.Map(lambda _: paths)
        return (
            found
            | beam.FlatMap(_plan_reads, self._arguments, self._batch_size, s3_options)
            | Deal()
            | "Read" >> beam.ParDo(_ReadFn(self._batch_size is not None, s3_options))
        )


def _open(
    path: Any, arguments: Mapping[str, Any], batch_size: int | None, s3_options: Mapping[str, str]
) -> Batches:
    """Opens a dataset as batches, even for single elements, since that is many times faster."""
    storage.configure(s3_options)
    data = opening.open(**{**arguments, "path": path})
    if batch_size is None and not data.manifest.layout.has_lanes:
        batch_size = max(min(data.source(0, 1).most_prepared, _ELEMENTS_READ_TOGETHER), 1)
    return data.batches(batch_size)


def _plan_reads(path: Any, arguments: Any, batch_size: Any, s3_options: Any) -> Iterator[Any]:
    """Cuts the reading of a dataset into tasks, each a range of batches.

    The batches' pickle is small, and knows the run that it reads.
    """
    batches = _open(path, arguments, batch_size, s3_options)
    data, pickled = batches.data, pickle.dumps(batches)
    shards = len(data.source(0, 1).shard_lengths)
    count = min(max(_FEWEST_TASKS, shards, len(data) // _MOST_ELEMENTS_PER_TASK), len(batches))
    for number in range(count):
        first, stop = (len(batches) * each // count for each in (number, number + 1))
        yield number, (pickled, first, stop)


class _ReadFn(beam.DoFn):
    def __init__(self, gives_batches: bool, s3_options: Mapping[str, str]) -> None:
        super().__init__()
        self._gives_batches, self._s3_options = gives_batches, s3_options
        self._opened: dict[bytes, Batches] = {}

    def process(self, task: Any) -> Iterator[Any]:
        pickled, first, stop = task
        if pickled not in self._opened:
            storage.configure(self._s3_options)
            self._opened = {pickled: pickle.loads(pickled)}
        batches = self._opened[pickled]
        for batch in map(batches.__getitem__, range(first, stop)):
            if self._gives_batches or batches.size is None:
                yield batch
            else:
                yield from (element(batch, n) for n in range(len(batch["example_id"])))
