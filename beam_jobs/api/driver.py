"""`run`: checks a job, runs its pipeline, and commits the result or leaves nothing behind."""

import argparse
import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from beam_jobs import inputs, storage
from beam_jobs.api import freshness
from beam_jobs.api.summary import summarize
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.errors import JobError, RunError
from beam_jobs.inputs import InputFile
from beam_jobs.job import monitor, preparation
from beam_jobs.job.run import Run
from beam_jobs.runtime import folders, frameworks

if TYPE_CHECKING:
    import apache_beam as beam

_START = "start"  # the stage of importing Beam and TensorFlow


def run(
    job: JobSource,
    *,
    overwrite: bool = False,
    after: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
) -> dict[str, Any]:
    """Runs the job at a path, or given as a mapping, and returns its summary.

    Args:
        overwrite: Replaces a dataset of another job or input.
        after: An earlier output whose transform is reused and whose ids are continued.
        workers: Threads of the DirectRunner; one per core by default.
        beam_args: Beam's own options, such as `--runner=...`.

    Raises:
        JobError: The job is wrong, or the output is already there.
        DataError: The input is bad.
    """
    return drive(job, overwrite=overwrite, after=after, workers=workers, beam_args=beam_args)


def drive(
    source: JobSource,
    *,
    overrides: Sequence[tuple[str, Any]] = (),
    overwrite: bool = False,
    after: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
    listener: monitor.Listener | None = None,
) -> dict[str, Any]:
    """`run`, with what only the command line needs."""
    started = time.monotonic()
    if workers is not None and workers < 1:
        raise JobError(f"--workers must be at least 1, not {workers}.")
    s3_options = _s3_options(beam_args)
    storage.configure(s3_options)
    request = preparation.make_request(read_job(source, overrides), after)
    job = request.job
    job_file = storage.absolute(source) if isinstance(source, str | os.PathLike) else None
    files = preparation.find_input(job, job_file)
    output = OutputFolder(job.output.path)

    def current_if_up_to_date() -> Manifest | None:
        existing = output.current()
        return (
            existing
            if existing and freshness.is_up_to_date(existing, request, files, overwrite)
            else None
        )

    if existing := current_if_up_to_date():
        with contextlib.suppress(RunError, OSError), output.lock():
            output.sweep_if_alone()
        return summarize(output.path, existing, True, time.monotonic() - started)

    opened = inputs.open_source(job, files)
    planned = dataclasses.replace(
        preparation.make_run(request, opened.columns, opened),
        s3_options=s3_options,
        keeps_receipts=True,
    )
    monitor.watch(planned.name, listener)
    planned.expect(_START, 1)

    @functools.cache
    def pipeline() -> "beam.Pipeline":
        with frameworks.importing():
            from beam_jobs.runtime import runners

        paths = (*(file.path for file in files), output.path, planned.work)
        return runners.make_pipeline(beam_args, workers, paths)

    if beam_args:
        pipeline()  # wrong options are refused before anything is written
    with output.lock():
        if existing := current_if_up_to_date():  # another run has finished meanwhile
            return summarize(output.path, existing, True, time.monotonic() - started)
        output.sweep_if_alone()
        with _cleaning_up(output, planned):
            folders.set_up(planned, files)
            try:
                draft = _launch(planned, pipeline())
            except Exception:
                _check_unchanged(files)  # a file that was being written explains most errors
                raise
            _check_unchanged(files)
            manifest = output.commit(
                draft, lambda other: freshness.is_up_to_date(other, request, files, overwrite)
            )
    return summarize(output.path, manifest, False, time.monotonic() - started)


def _launch(run: Run, pipeline: "beam.Pipeline") -> Manifest:
    frameworks.import_transform()
    from beam_jobs.api import launch

    run.advance(_START, 1)
    return launch.run_pipeline(run, pipeline)


def _s3_options(beam_args: Sequence[str]) -> dict[str, str]:
    if isinstance(beam_args, str):
        raise JobError("beam_args is a list of options, not one string.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in storage.OPTION_NAMES:
        parser.add_argument(f"--{name}", nargs="?")
    return {k: v for k, v in vars(parser.parse_known_args(list(beam_args))[0]).items() if v}


@contextlib.contextmanager
def _cleaning_up(output: OutputFolder, run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        monitor.of(run.name).cancel()
        with contextlib.suppress(Exception):  # what is left, the next run clears
            output.abandon(run.name)
        raise


def _check_unchanged(files: Sequence[InputFile]) -> None:
    for file in files:
        now = storage.stat(file.path)
        if now is None or (now.size, now.stamp) != (file.size, file.stamp):
            raise RunError(
                f"The input {file.path} changed during the run, so nothing was written. "
                "Run the job again once the file is complete."
            ) from None
