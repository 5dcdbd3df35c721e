"""Takes a run's pipeline to the draft of a manifest."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.errors import JobError
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from beam_jobs.job.work import DRAFT, FILES, WorkFolder
from beam_jobs.pipeline.wiring import Phase, Wiring
from beam_jobs.runtime import frameworks, patches, runners, tasks
from beam_jobs.runtime.tasks import CheckWorkers, Do

_EARLY_BYTES = 32 << 20  # of rows; fewer are read in less time than a pipeline takes to start


def run_pipeline(run: Run, beam_args: Sequence[str], workers: int | None) -> None:
    """Runs the job's pipeline as far as the draft of the manifest.

    The driver commits, not a worker: a job that outlives its driver must change nothing.
    """
    wiring = Wiring(run)

    def build(phase: Phase) -> Callable[[], None]:
        pipeline = runners.make_pipeline(beam_args, workers)
        phase(_start(pipeline, run))
        return runners.prepare(pipeline)

    def ending(phase: Phase, files: beam.PCollection) -> beam.PCollection:
        with run.work.waiting("import TensorFlow"):
            frameworks.import_transform()
        return phase(files) | Do(save_draft, run.work)

    try:
        with patches.labels_left_alone():
            if _starts_early(run, beam_args):
                # Importing TensorFlow and building a pipeline each keep one core busy for seconds.
                # So the job runs in phases, and each works on rows while the next is being built.
                *early, last = wiring.phases()
                with ThreadPoolExecutor(1) as builder:
                    for execute in builder.map(build, [*early, partial(ending, last)]):
                        execute()
            else:
                execute = build(partial(ending, wiring.build))
                execute()
    except Exception as error:
        raise tasks.cause_of(run.work, error) from None


def _starts_early(run: Run, beam_args: Sequence[str]) -> bool:
    is_worth_it = (run.size or 0) > _EARLY_BYTES and "tensorflow_transform" not in sys.modules
    return is_worth_it and runners.is_in_process(beam_args)


def _start(pipeline: beam.Pipeline, run: Run) -> beam.PCollection:
    """Starts a pipeline, and gives a PCollection of the one list of the input's files."""
    start = pipeline | beam.Impulse()
    if not runners.is_local(pipeline):
        runners.stage_package(pipeline)
        start |= CheckWorkers(_modules_needed(run))
    return start | Do(list_files, run.work, run.other_inputs)


def _modules_needed(run: Run) -> list[str]:
    tokenize = run.job.input.tokenize
    return [__name__, *(["tokenizers"] if tokenize and tokenize.file else [])]


def list_files(work: WorkFolder, _: bytes, others: Sequence[str] = ()) -> Iterator[list[InputFile]]:
    """Gives the list of the input's files, and checks that a worker reaches the first.

    The list is in the work folder, as a million paths would not fit into a pipeline's description.
    """
    files = work.load(FILES, list[InputFile])
    for path in (*others, *(file.path for file in files[:1])):
        if not storage.stat(path):
            raise JobError(
                f"A worker cannot reach {path}. Put it on storage that all workers share."
            )
    yield files


def save_draft(work: WorkFolder, draft: Manifest) -> Iterator[None]:
    storage.write(work.path_of(DRAFT), draft.to_json())
    return iter(())
