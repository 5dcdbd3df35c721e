"""Takes a run's pipeline to the draft of a manifest."""

from collections.abc import Iterator, Sequence

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from beam_jobs.job.work import DRAFT, FILES, WorkFolder
from beam_jobs.pipeline.wiring import Wiring
from beam_jobs.runtime import runners, tasks
from beam_jobs.runtime.patches import notebooks
from beam_jobs.runtime.tasks import Do


def run_pipeline(run: Run, beam_args: Sequence[str], workers: int | None) -> None:
    """The driver commits, not a worker: a job that outlives its driver must change nothing."""
    pipeline = runners.make_pipeline(beam_args, workers)
    runners.stage_package(pipeline)
    try:
        with notebooks.labels_left_alone():
            files = pipeline | beam.Impulse() | Do(list_files, run.work)
            Wiring(run).build(files) | Do(save_draft, run.work)
            runners.execute(pipeline)
    except Exception as error:
        raise tasks.cause_of(run.work, error) from None


def list_files(work: WorkFolder, _: bytes) -> Iterator[list[InputFile]]:
    """From the work folder, since a million paths would not fit into a pipeline's description."""
    yield work.load(FILES, list[InputFile])


def save_draft(work: WorkFolder, draft: Manifest) -> Iterator[None]:
    storage.write(work.path_of(DRAFT), draft.to_json())
    return iter(())
