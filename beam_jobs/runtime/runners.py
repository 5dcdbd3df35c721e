"""Chooses the Beam runner, and runs a pipeline on it without hanging or reaching out."""

import argparse
import contextlib
import functools
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableRunner
from apache_beam.runners.runner import PipelineState
from apache_beam.runners.worker import worker_pool_main

from beam_jobs import limits, storage
from beam_jobs.errors import JobError, RunError, did_you_mean, option
from beam_jobs.runtime import patches, staging

_DIRECT_NAMES = ("", "direct", "switchingdirect", "fnapi")
_LOCAL_NAMES = (*_DIRECT_NAMES, "bundlebaseddirect", "interactive", "prism")
_JOB_SERVER_ARTIFACTS = {"flink": "flink-1.20", "spark": "spark-3"}
_SECONDS_TO_CANCEL = 20


def _short_name(runner: str) -> str:
    """A runner's short name, such as "flink" for FlinkRunner, however it was spelled."""
    return runner.rpartition(".")[2].lower().removesuffix("runner")


def _runner_name(options: pipeline_options.PipelineOptions) -> str:
    return _short_name(options.view_as(pipeline_options.StandardOptions).runner or "")


def check_runner(name: str, paths: Iterable[str]) -> None:
    """Refuses Dask, and Dataflow if any of the `paths` that workers will need is local."""
    if "dask" in name.lower():
        raise JobError(
            "DaskRunner is refused: it skips steps and can corrupt side inputs without an error. "
            "Use the default runner, Flink, Spark or Dataflow."
        )
    if "dataflow" in name.lower():
        for path in filter(storage.is_local, paths):
            raise JobError(f"Dataflow's workers cannot reach {path}; use a gs:// path.")


def check_options(arguments: Sequence[str], workers: int | None, paths: Iterable[str]) -> None:
    """Refuses wrong options before a run has written anything."""
    # Beam checks them as it makes a pipeline, whose temporary folder only running would remove.
    storage.delete_folder(make_pipeline(arguments, workers, paths).local_tempdir)


def make_pipeline(
    arguments: Sequence[str] = (), workers: int | None = None, paths: Iterable[str] = ()
) -> beam.Pipeline:
    options = _parse(arguments)
    name = _runner_name(options)
    check_runner(name, paths)  # first, as Beam calls Google when it checks Dataflow's options
    if options.view_as(pipeline_options.StandardOptions).streaming:
        raise JobError("This is a batch job; remove --streaming.")
    if name in _DIRECT_NAMES:
        _refuse_unknown(options, arguments)
        if not any(argument.startswith("--direct_num_workers") for argument in arguments):
            workers = workers or limits.usable_cores()
        return _direct_pipeline(options, workers)
    if workers is not None:
        raise JobError(
            f"{option('workers')} is for the DirectRunner; give this runner its own option."
        )
    _require_job_server(name, options)
    try:
        return beam.Pipeline(options=options)
    except (ValueError, TypeError, ImportError) as error:
        raise JobError(f"Beam refuses these options: {str(error).strip()}") from None


def is_local(pipeline: beam.Pipeline) -> bool:
    """Whether a pipeline runs on this machine, shuffles in memory, and never repeats a stage."""
    runner = pipeline.runner
    return isinstance(runner, _LocalRunner) or _short_name(type(runner).__name__) in _LOCAL_NAMES


def is_in_process(arguments: Sequence[str]) -> bool:
    """Whether these options have the workers be threads of this process."""
    options = _parse(arguments)
    return _runner_name(options) in _DIRECT_NAMES and _is_in_memory(options)


def stage_package(pipeline: beam.Pipeline) -> None:
    """Has Beam install this package on workers that are not of this machine's Python."""
    setup = pipeline.options.view_as(pipeline_options.SetupOptions)
    staged = setup.extra_packages or []
    if not is_local(pipeline) and staging.wheel() not in staged:
        setup.extra_packages = [*staged, staging.wheel()]


def _is_in_memory(options: pipeline_options.PipelineOptions) -> bool:
    return bool(options.view_as(pipeline_options.DirectOptions).direct_running_mode == "in_memory")


def _require_job_server(name: str, options: pipeline_options.PipelineOptions) -> None:
    """Refuses a runner that needs a job server and has none.

    Beam would download a jar and run it, for an engine version that it guesses.
    """
    given = options.get_all_options()
    if given["job_endpoint"]:
        return
    if name == "portable":
        raise JobError("PortableRunner needs --job_endpoint=HOST:PORT, that of a Beam job server.")
    if name not in _JOB_SERVER_ARTIFACTS:
        return
    flag = f"{name}_job_server_jar"
    if not (jar := given[flag]):
        artifact = f"beam-runners-{_JOB_SERVER_ARTIFACTS[name]}-job-server:{beam.__version__}"
        raise JobError(
            f"{name.title()}Runner needs Beam's job server: --job_endpoint=HOST:PORT for one that "
            f"runs, or --{flag} with the path or URL of a jar such as org.apache.beam:{artifact}."
        )
    if storage.is_local(jar) and not os.path.isfile(jar):
        raise JobError(f"--{flag}: there is no file {jar}.")


def _parse(arguments: Sequence[str]) -> pipeline_options.PipelineOptions:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = pipeline_options.PipelineOptions(list(arguments))
            options.get_all_options()
    except SystemExit:
        raise JobError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    return options


def _refuse_unknown(options: pipeline_options.PipelineOptions, arguments: Sequence[str]) -> None:
    """Refuses an unknown flag, which Beam would pass over as other runners have their own flags."""
    parsers: list[argparse.ArgumentParser] = []
    known = options.get_all_options(add_extra_args_fn=parsers.append)
    if unknown := parsers[0].parse_known_args(list(arguments))[1]:
        flag = unknown[0].partition("=")[0]
        hint = did_you_mean(flag, (f"--{name}" for name in known))
        raise JobError(f"Unknown option {flag}. {hint}".rstrip())


def _direct_pipeline(
    options: pipeline_options.PipelineOptions, workers: int | None
) -> beam.Pipeline:
    """The DirectRunner's batch engine; the runner of that name would first download Prism.

    Its in-memory mode gives each worker a thread and opens no socket. Threads are enough, because
    Arrow, NumPy and TensorFlow release the GIL.
    """
    if workers:
        options.view_as(pipeline_options.DirectOptions).direct_num_workers = workers
    encoded = JobServiceHandle.encode_pipeline_options(options.get_all_options())
    provision = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
    runner = _LocalRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision))
    return beam.Pipeline(runner, options)


class _LocalRunner(fn_runner.FnApiRunner):
    """A runner whose `run` only translates a pipeline, and gives the function that executes it."""

    def run_via_runner_api(self, *arguments: Any) -> Callable[[], Any]:
        return functools.partial(super().run_via_runner_api, *arguments)


def execute(pipeline: beam.Pipeline) -> None:
    """Runs a pipeline to its end. If this is interrupted, a cluster is asked to cancel the job."""
    prepare(pipeline)()


def prepare(pipeline: beam.Pipeline) -> Callable[[], None]:
    """Gives a function that executes the pipeline later.

    A local pipeline is translated now, which takes up to a second.
    """
    if not isinstance(pipeline.runner, _LocalRunner):
        return functools.partial(_execute_elsewhere, pipeline)
    with patches.logs_filtered():
        return functools.partial(_execute_here, pipeline, pipeline.run())


def _execute_here(pipeline: beam.Pipeline, translated: Callable[[], Any]) -> None:
    def run() -> None:
        with patches.logs_filtered():
            translated().wait_until_finish()

    outcome: Future[object] = Future()
    with contextlib.ExitStack() as stack:
        if not _is_in_memory(pipeline.options):
            stack.enter_context(patches.on_loopback(worker_handlers, local_job_service))
            stack.enter_context(patches.workers_supervised(functools.partial(_fail, outcome)))
        _in_background(run, outcome).result()


def _execute_elsewhere(pipeline: beam.Pipeline) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(patches.on_loopback(worker_pool_main))
        stack.enter_context(_explaining_lost_contact(pipeline))
        if isinstance(pipeline.runner, PortableRunner):
            stack.enter_context(patches.job_server_stopped(pipeline.runner))
        job = pipeline.run()  # in this thread: starting a job server sets a signal handler
        outcome = _in_background(job.wait_until_finish, Future())
        try:
            state = outcome.result()
        except KeyboardInterrupt:
            # Waits, so that no worker writes into a folder that is being removed.
            _in_background(job.cancel, Future())
            futures.wait([outcome], _SECONDS_TO_CANCEL)
            raise
    if state not in (PipelineState.DONE, None):
        raise RunError(f"The Beam job ended in the state {state}.")


@contextlib.contextmanager
def _explaining_lost_contact(pipeline: beam.Pipeline) -> Iterator[None]:
    endpoint = pipeline.options.view_as(pipeline_options.PortableOptions).job_endpoint
    server = f"The job server at {endpoint}" if endpoint else "The job server"
    try:
        yield
    except grpc.FutureTimeoutError:
        raise RunError(f"{server} does not answer.") from None
    except grpc.RpcError as error:
        raise RunError(f"{server} failed: {error.details() or error.code().name}") from None


def _in_background(call: Callable[[], object], outcome: Future[object]) -> Future[object]:
    """Runs `call` in a thread, so that the caller is free to notice a signal or a dead worker."""

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            _fail(outcome, error)

    threading.Thread(target=run, name="beam-jobs", daemon=True).start()
    return outcome


def _fail(outcome: Future[object], error: BaseException) -> None:
    with contextlib.suppress(futures.InvalidStateError):  # the first outcome stands
        outcome.set_exception(error)
