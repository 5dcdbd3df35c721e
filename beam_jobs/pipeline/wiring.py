"""The path of a row through the stages. The whole job is one Beam pipeline, on any runner.

    ReadRows -> Sort -> Scan -> Fit -> AlignSeries, Shuffle, Pack -> WriteShards -> DraftManifest

A job has only the stages that it needs. `Shuffle` is a `Sort` by a hash, and `AttachTargets` comes
before it. Under `--after`, `AddLastRows` and `SaveLastRows` take series from day to day.

Rows stay in Arrow files of the work folder, called blocks. Between two stages flows a PCollection
of one `Streams`, which lists those blocks in order; within a stage, each block is a task. A
`Checkpoint` saves a stage's result, so that a resumed run skips the stage.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import apache_beam as beam

from beam_jobs.blocks import scanning
from beam_jobs.blocks.last_rows import Handover
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.reading import Reading
from beam_jobs.blocks.sorting import SequenceOrder, ShuffledOrder
from beam_jobs.blocks.writing import Planning, ShardSettings
from beam_jobs.inputs import is_unordered
from beam_jobs.job.fitted import Fitted, Fitting
from beam_jobs.job.run import Run
from beam_jobs.pipeline.align import AlignSeries
from beam_jobs.pipeline.collection import Renumber
from beam_jobs.pipeline.last_rows import AddLastRows, SaveLastRows
from beam_jobs.pipeline.manifest import DraftManifest, JobFacts
from beam_jobs.pipeline.pack import Pack
from beam_jobs.pipeline.read import Numbering, ReadRows
from beam_jobs.pipeline.scan import Scan
from beam_jobs.pipeline.shards import WriteShards
from beam_jobs.pipeline.sort import Sort
from beam_jobs.pipeline.targets import AttachTargets, wanted_by
from beam_jobs.runtime import frameworks
from beam_jobs.runtime.checkpoints import Checkpoint, Restore, save
from beam_jobs.runtime.tasks import Do, Given

T = TypeVar("T")
Phase = Callable[[beam.PCollection], beam.PCollection]  # of a job, from the list of its files

_SCANNED = "Scanned"


class Wiring:
    """Gives each stage its own arguments, and joins the stages.

    Under `WriteDataset` only the running pipeline sees the rows that settle the run's columns and
    folder. `settled` is then a PCollection of that one `Run`, and `run` has what the job says.
    """

    def __init__(self, run: Run, settled: beam.PCollection | None = None) -> None:
        self._run, self._job, self._settled = run, run.job, settled
        self._work = self._given("Work", lambda run: run.work)

    def build(self, files: beam.PCollection) -> beam.PCollection:
        """Joins all stages, from the one list of the input's files to the draft of the manifest."""
        counts = self.read(files)
        return self.finish(counts, self.scan(self.sort(counts)))

    def phases(self) -> list[Phase]:
        """`build` as three pipelines, which run one after another. Only the last needs TensorFlow.

        Each starts from the markers of those before it, and can be built before they are there.
        """
        work = self._work

        def counts(start: beam.PCollection) -> beam.PCollection:
            return start | Restore(ReadRows.__name__, work, InputCounts)

        return [
            self.read,
            lambda start: self.scan(self.sort(counts(start))) | Do(save, work, _SCANNED, None),
            lambda start: self.finish(counts(start), start | Restore(_SCANNED, work)),
        ]

    def finish(self, counts: beam.PCollection, streams: beam.PCollection) -> beam.PCollection:
        """Joins the stages that take the scanned rows to the draft of the manifest."""
        fitted = self.fit(streams)
        written = self.write(self.lay_out(streams, fitted), fitted, counts, streams)
        results: tuple[beam.PCollection, ...] = (written, counts, streams, fitted)
        if self._run.goes_on:
            results += (streams | SaveLastRows(self._work, self._handover),)
        return results | DraftManifest(self._work, self._given("Facts", JobFacts.of))

    def read(self, files: beam.PCollection) -> beam.PCollection:
        """Reads the files, and gives the `InputCounts`, which list the blocks in input order."""
        how = self._given("Reading", Reading.of)
        stage = ReadRows(self._work, how, Numbering(self._job, self._run.allow_empty))
        return files | Checkpoint(stage, self._work, InputCounts)

    def sort(self, counts: beam.PCollection) -> beam.PCollection:
        """Gives the `Streams` in series and time order, with the last rows of earlier days."""
        streams = counts | "ListBlocks" >> beam.Map(lambda found: found.streams)
        run, has_ids = self._run, not is_unordered(self._job)
        if run.earlier and run.earlier.last_rows:
            streams |= Checkpoint(AddLastRows(self._work, self._handover), self._work)
        if run.has_sort_keys:
            streams |= Sort(self._work, SequenceOrder(has_ids), run.is_large)
        if not has_ids:  # a PCollection has no order, so its rows get their ids once sorted
            streams |= Checkpoint(Renumber(self._work, self._job.ids.start), self._work, frees=True)
        return streams

    def scan(self, streams: beam.PCollection) -> beam.PCollection:
        """Applies the row operations: aggregates, joins, inserted rows, checks and the split."""
        rounds = [each.rounds for each in scanning.passes(self._run)]
        if not rounds:
            return streams
        passes = [
            self._given(f"Pass{number}", functools.partial(_scan_pass, number))
            for number in range(len(rounds))
        ]
        return streams | Scan(self._work, passes, rounds)

    def fit(self, streams: beam.PCollection) -> beam.PCollection:
        """Gives the `Fitted`: the transform that tf.Transform has fitted on train, and saved."""
        frameworks.import_transform()  # before `Fit` imports it, which would switch to Keras 2
        from beam_jobs.pipeline.fit import Fit

        fit = Fit(self._work, Fitting.of(self._run), self._given("Fitting", Fitting.of))
        return streams | Checkpoint(fit, self._work, Fitted)

    def lay_out(self, streams: beam.PCollection, fitted: beam.PCollection) -> beam.PCollection:
        """Moves rows to where the layout wants them.

        These stages free the blocks of `streams`, so they wait until `fitted` is there.
        """
        run, job, work = self._run, self._job, self._work
        is_packed = job.samples and job.samples.pack
        if run.alignment > 1 or job.shuffle or is_packed:
            streams |= "AwaitFit" >> beam.Map(lambda own, _: own, beam.pvalue.AsSingleton(fitted))
        if run.alignment > 1:
            streams |= Checkpoint(AlignSeries(work, run.alignment), work, frees=True)
        if job.targets and (job.shuffle or is_packed):
            streams |= Checkpoint(AttachTargets(work, wanted_by(job)), work, frees=True)
        if job.shuffle:
            streams |= Sort(work, ShuffledOrder(job.shuffle.seed), run.is_large)
        if job.samples and is_packed:
            streams |= Checkpoint(Pack(work, job.samples), work, frees=True)
        return streams

    def write(
        self,
        laid_out: beam.PCollection,
        fitted: beam.PCollection,
        counts: beam.PCollection,
        scanned: beam.PCollection,
    ) -> beam.PCollection:
        """Encodes the rows and writes the shards. Gives their plan, and each split's totals."""
        planning, settings = self._given("Planning", _planning), self._given("Shards", _settings)
        return (laid_out, fitted, counts, scanned) | WriteShards(self._work, planning, settings)

    @functools.cached_property
    def _handover(self) -> Given[Handover]:
        return self._given("Handover", Handover.of)

    def _given(self, label: str, derive: Callable[[Run], T]) -> Given[T]:
        """An argument that depends on the settled run: its value, or else a side input."""
        if self._settled is None:
            return derive(self._run)
        return beam.pvalue.AsSingleton(self._settled | f"Settle{label}" >> beam.Map(_call, derive))


def _scan_pass(number: int, run: Run) -> scanning.Pass:
    return scanning.passes(run)[number]


def _call(run: Any, derive: Any) -> Any:
    return derive(run)


def _planning(run: Run) -> Planning:
    return Planning(run.job, run.columns, may_be_empty=run.allow_empty or run.after is not None)


def _settings(run: Run) -> ShardSettings:
    return ShardSettings.of(run.job, run.columns, run.specs)
