"""Markers between the stages, from which a killed job goes on."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.blocks import Streams
from beam_jobs.job.work import WorkFolder, files_in
from beam_jobs.runtime import runners
from beam_jobs.runtime.tasks import Do, Given


class Checkpoint(beam.PTransform):
    """A stage whose one result, of the type `kind`, is saved as a marker under the stage's label.

    If an earlier attempt has left that marker, the stage is left out of the pipeline. With `frees`,
    the blocks that went into the stage are removed once it is done, unless they came out again.
    That happens only on the local runner: a cluster that loses a worker repeats earlier stages.
    """

    def __init__(
        self,
        stage: beam.PTransform,
        work: Given[WorkFolder],
        kind: Any = Streams,
        frees: bool = False,
    ) -> None:
        super().__init__(stage.label)
        self._stage, self._marker = stage, stage.label
        self._work, self._kind, self._frees = work, kind, frees

    def expand(self, inputs: Any) -> beam.PCollection:
        first = inputs[0] if isinstance(inputs, tuple) else inputs
        work, marker = self._work, self._marker
        if isinstance(work, WorkFolder) and work.has(marker):
            return first | Restore(marker, work, self._kind)
        is_freed = self._frees and runners.is_local(first.pipeline)
        spent = beam.pvalue.AsSingleton(first) if is_freed else None
        return self._stage.expand(inputs) | Do(save, work, marker, spent)


class Restore(beam.PTransform):
    """Gives the result that was saved under `marker`, whatever its input is."""

    def __init__(self, marker: str, work: Given[WorkFolder], kind: Any = Streams) -> None:
        super().__init__(f"Restore{marker}")
        self._marker, self._work, self._kind = marker, work, kind

    def expand(self, unused: beam.PCollection) -> beam.PCollection:
        return unused.pipeline | beam.Impulse() | Do(restore, self._work, self._marker, self._kind)


def restore(work: WorkFolder, _: bytes, marker: str, kind: Any) -> Iterator[Any]:
    yield work.load(marker, kind, checks_files=True)


def save(work: WorkFolder, result: object, marker: str, spent: Streams | None) -> Iterator[Any]:
    work.save(marker, result)
    names = {file.name for file in files_in(spent)} - {file.name for file in files_in(result)}
    storage.delete_at_once(map(work.path_of, sorted(names)))
    yield result
