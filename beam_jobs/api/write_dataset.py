"""`WriteDataset`: the job as a PTransform, for rows that come from the user's own pipeline."""

import dataclasses
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.api.summary import summarize
from beam_jobs.config import read_job
from beam_jobs.config.input import Input
from beam_jobs.config.reading import JobSource
from beam_jobs.config.rows import RowKeys
from beam_jobs.dataset.folder import OutputFolder, new_run_name
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import JobError, RunError
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job import preparation, tokenizer_copy
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFolder
from beam_jobs.pipeline.collection import Spill
from beam_jobs.pipeline.wiring import Wiring
from beam_jobs.runtime import resuming, runners
from beam_jobs.runtime.tasks import Deal, Do


class WriteDataset(beam.PTransform):
    """Writes a bounded PCollection as a dataset, and yields the summary.

    An element is a dict, a `beam.Row`, a NamedTuple, a RecordBatch or a serialized
    `tf.train.Example`. `job` is a job file or mapping; its `input.path` is not needed. Ids count
    the rows in the order that `sequence` gives, and without that in no particular order.
    """

    def __init__(
        self,
        job: JobSource,
        *,
        overwrite: bool = False,
        after: str | os.PathLike[str] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__()
        given = read_job(job, [("input.path", memory.COLLECTION)])
        # Its other keys say how to read files.
        kept = {
            key: getattr(given.input, key)
            for key in ("path", "timezone", "join", *RowKeys.model_fields)
        }
        self._job = given.model_copy(update={"input": Input.model_construct(**kept)})
        self._overwrite, self._after, self._allow_empty = overwrite, after, allow_empty
        sequence = self._job.sequence
        if self._job.needs_order and not sequence.order_by:
            raise JobError(
                "A PCollection has no order, so a job that joins rows or splits by time needs "
                "sequence.order_by."
            )
        if sequence.series_per_file or sequence.starts_when or sequence.ends_when:
            raise JobError(
                "series_per_file, starts_when and ends_when go by the order of files, which a "
                "PCollection lacks. Name the series with sequence.series_by."
            )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        """Builds the stages and writes nothing, as each execution sets up a run of its own."""
        pipeline = rows.pipeline
        run = self._declare(rows)
        runners.stage_package(pipeline)
        begun = pipeline | beam.Impulse() | "SetUp" >> beam.Map(_set_up, run, self._overwrite)
        work = beam.pvalue.AsSingleton(begun | "Work" >> beam.Map(lambda run: run.work))
        files = rows | Spill(work, run.source_names)
        tokenizer_files = tokenizer_copy.read_files(run.job)
        settled = files | Do(settle, work, beam.pvalue.AsSingleton(begun), tokenizer_files)
        draft = Wiring(run, settled).build(files)
        return (draft, begun) | Commit(self._overwrite)

    def _declare(self, rows: beam.PCollection) -> Run:
        output, options = self._job.output, rows.pipeline.options.get_all_options()
        paths = filter(None, (output.path, output.work_dir))
        runners.check_runner(type(rows.pipeline.runner).__name__, paths)
        if not rows.is_bounded:
            raise JobError("WriteDataset needs a bounded PCollection.")
        s3_options = {name: options[name] for name in storage.OPTION_NAMES if options.get(name)}
        storage.configure(s3_options)
        run = preparation.declare(
            self._job, self._after, allow_empty=self._allow_empty, s3_options=s3_options
        )
        _refuse_to_replace(run, self._overwrite)
        return run


class Commit(beam.PTransform):
    """Makes a run's draft the dataset's manifest.

    It takes the draft and the `Run`, and gives the run's summary.
    """

    def __init__(self, overwrite: bool) -> None:
        super().__init__()
        self._overwrite = overwrite

    def expand(self, inputs: Any) -> beam.PCollection:
        draft, run = inputs
        # Dealt first: were it fused to the task before, a retry would need files that it removes.
        dealt = draft | beam.WithKeys(0) | Deal()
        return dealt | beam.Map(_commit, beam.pvalue.AsSingleton(run), self._overwrite)


def _set_up(_: bytes, declared: Run, overwrite: bool) -> Run:
    storage.configure(declared.s3_options)
    _refuse_to_replace(declared, overwrite)
    run = dataclasses.replace(declared, name=new_run_name(), started=time.time())
    resuming.set_up(run, ())
    return run


def settle(
    work: WorkFolder, files: Sequence[InputFile], begun: Run, tokenizer_files: Mapping[str, bytes]
) -> Iterator[Run]:
    on_worker = dataclasses.replace(
        begun, job=tokenizer_copy.job_with_copies(begun, tokenizer_files)
    )
    with memory.unnamed(files, "the PCollection"):
        yield dataclasses.replace(preparation.open_input(on_worker, files), job=begun.job)


def _commit(draft: Manifest, run: Run, overwrite: bool) -> Any:
    storage.configure(run.s3_options)
    paths = (shard.path for split in draft.splits.values() for shard in split.shards)
    if not all(name.startswith(run.name) for name in (draft.run, *paths)):
        raise RunError("The runner has set up the run twice. Run the pipeline again.")
    output = OutputFolder(run.job.output.path)
    with output.lock(wait=True):
        manifest = output.commit(draft, lambda _: _refuse_to_replace(run, overwrite))
    return summarize(run, manifest)


def _refuse_to_replace(run: Run, overwrite: bool) -> None:
    folder = run.job.output.path
    if OutputFolder(folder).current() and not overwrite:
        raise JobError(f"{folder} already holds a dataset. Pass overwrite=True to replace it.")
