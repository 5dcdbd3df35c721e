"""`run`: checks a job, and writes its dataset unless that is there already."""

import argparse
import contextlib
import importlib.util
import logging
import os
from collections.abc import Sequence
from typing import Any

from beam_jobs import inputs, storage
from beam_jobs.api import freshness, progress
from beam_jobs.api.attempt import Attempt
from beam_jobs.api.summary import summarize
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.folder import OutputFolder
from beam_jobs.errors import DataError, JobError, RunError, explain_absent, option
from beam_jobs.job import monitor, preparation


def run(
    job: JobSource,
    *,
    data: Any = None,
    overwrite: bool = False,
    after: str | os.PathLike[str] | None = None,
    allow_empty: bool = False,
    workers: int | None = None,
    beam_args: Sequence[str] = (),
) -> dict[str, Any]:
    """Runs the job at a path, or given as a mapping, and returns its summary.

    Its warnings go to the logger `beam_jobs`.

    Args:
        data: In place of `input.path`: a DataFrame or other Arrow-compatible table, a dict of
            arrays, or a finite `tf.data.Dataset` of dicts.
        overwrite: Replaces a dataset of another job or input.
        after: An earlier output whose transform is reused and whose ids are continued.
        allow_empty: An input without rows gives a dataset without records.
        workers: Threads of the DirectRunner; one per core by default.
        beam_args: Beam's own options, such as `--runner=...`.

    Raises:
        JobError: The job is wrong, or the output is already there.
        DataError: The input is bad.
    """
    with progress.in_notebook() as listener:
        summary = drive(job, (), data, overwrite, after, allow_empty, workers, beam_args, listener)
    for warning in summary["warnings"]:
        logging.getLogger(__name__).warning(warning)
    return summary


def drive(
    source: JobSource,
    overrides: Sequence[tuple[str, Any]],
    data: Any,
    overwrite: bool,
    after: str | os.PathLike[str] | None,
    allow_empty: bool,
    workers: int | None,
    beam_args: Sequence[str],
    listener: monitor.Listener | None,
) -> dict[str, Any]:
    """Does the work of `run`, with the further arguments that only the command line needs."""
    _check_installed()
    if workers is not None and workers < 1:
        raise JobError(f"{option('workers')} must be at least 1, not {workers}.")
    s3_options = _s3_options(beam_args)
    storage.configure(s3_options)
    job = read_job(source, overrides) if data is None else preparation.read_job_for_data(source)
    run = preparation.declare(job, after, allow_empty=allow_empty, s3_options=s3_options)
    job_file = storage.absolute(source) if isinstance(source, str | os.PathLike) else None
    files = preparation.find_input(job, job_file) if data is None else []
    if files and inputs.names_images(job):
        run = preparation.identify(run, inputs.stamp_images(job, files))
    output = OutputFolder(job.output.path)

    def summary_if_up_to_date() -> dict[str, Any] | None:
        existing = output.current()
        if existing and freshness.is_up_to_date(existing, run, files, overwrite):
            return summarize(run, existing, "up to date")
        return None

    if summary := summary_if_up_to_date():
        _clear_dead_runs(output)
        return summary
    try:
        run = preparation.open_input(run, files) if files else run
    except (JobError, DataError):  # so no earlier attempt had this job and input
        _clear_dead_runs(output)
        raise
    if beam_args:  # wrong ones are refused before anything is written
        from beam_jobs.runtime import runners

        paths = (*(file.path for file in files), *run.other_inputs, run.folder, run.work.path)
        runners.check_options(beam_args, workers, paths)
    attempt = Attempt(output, files, overwrite, workers, beam_args, listener)
    with output.lock():
        if summary := summary_if_up_to_date():  # another run has finished meanwhile
            return summary
        if not files:
            return summarize(run, attempt.write_data(run, data))
        manifest, resumed = attempt.write_files(run)
        return summarize(run, manifest, resumed=resumed)


def _check_installed() -> None:
    """Fails early if Beam, TensorFlow or tf.Transform is missing, since they are imported late."""
    for name in ("apache_beam", "tensorflow", "tensorflow_transform"):
        if not importlib.util.find_spec(name):
            raise explain_absent(ModuleNotFoundError(f"No module {name}", name=name), "`run`")


def _s3_options(beam_args: Sequence[str]) -> dict[str, str]:
    if isinstance(beam_args, str):
        raise JobError("beam_args is a list of options, not one string.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in storage.OPTION_NAMES:
        parser.add_argument(f"--{name}", nargs="?")
    return {k: v for k, v in vars(parser.parse_known_args(list(beam_args))[0]).items() if v}


def _clear_dead_runs(output: OutputFolder) -> None:
    with contextlib.suppress(JobError, RunError, OSError):  # it may be read-only, or in use
        if storage.list_names(output.path):
            with output.lock():
                output.clear_dead_runs()
