"""Sets up a run's folders, and takes its pipeline to the draft of a manifest."""

import dataclasses
import errno
from collections.abc import Iterator, Sequence

import apache_beam as beam

from beam_jobs import pipeline as wiring
from beam_jobs import runners, storage
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.folder import OutputFolder
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import JobError
from beam_jobs.formats import InputFile
from beam_jobs.work import failures, inputs, monitor, shipping
from beam_jobs.work.run import Run
from beam_jobs.work.steps import PROBE, Stage

_DRAFT = "draft.json"
_LASTING_ERRORS = (
    errno.EEXIST,
    errno.ENOTDIR,
    errno.ENOENT,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
)


def begin(run: Run, pipeline: beam.Pipeline, files: Sequence[InputFile]) -> Run:
    """Writes what the workers need to find; they check first of all that they do."""
    runners.refuse_local_paths(type(pipeline.runner).__name__, (run.folder, run.work))
    run = dataclasses.replace(run, ships_code=not runners.is_in_process(pipeline))
    OutputFolder(run.job.output.path).begin(run.name, run.work)
    try:
        storage.write(run.scratch(PROBE), b"")
    except OSError as error:
        if error.errno not in _LASTING_ERRORS:
            raise
        raise JobError(f"Cannot write to the work folder {run.work}: {error.strerror}.") from None
    inputs.save_files(run, files)
    if run.ships_code:
        shipping.upload_code(run)
    return run


def run_pipeline(run: Run, pipeline: beam.Pipeline, files: Sequence[InputFile]) -> Manifest:
    """The driver commits, not a worker: a job that outlives its driver must change nothing."""
    run = begin(run, pipeline, files)
    try:
        wiring.build(run, pipeline | beam.Impulse()) | _SaveDraft(run)
        runners.execute(pipeline)
    except Exception as error:
        cause = monitor.of(run.name).failure or failures.recover(str(error))
        if cause is None:
            raise
        raise cause from None
    path = run.scratch(_DRAFT)
    return manifests.parse(storage.read(path), path)


class _SaveDraft(Stage):
    def expand(self, draft: beam.PCollection) -> beam.PCollection:
        return self.each(draft, save_draft)


def save_draft(run: Run, draft: Manifest) -> Iterator[None]:
    storage.write(run.scratch(_DRAFT), draft.to_json())
    return iter(())
