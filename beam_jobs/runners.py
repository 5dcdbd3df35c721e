"""Chooses the Beam runner, and runs a pipeline on it without hanging or reaching out."""

import contextlib
import io
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import apache_beam as beam
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.job import utils as job_utils
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.runner import PipelineState

from beam_jobs.errors import JobError, RunError, suggest

_DIRECT_NAMES = ("", "direct", "switchingdirect", "fnapi")


def runner_name(options: pipeline_options.PipelineOptions) -> str:
    """Such as "flink" for FlinkRunner, however it was spelled."""
    given = options.view_as(pipeline_options.StandardOptions).runner or ""
    return given.rpartition(".")[2].lower().removesuffix("runner")


def refuse_unsound(name: str) -> None:
    if "dask" in name.lower():
        raise JobError(
            "DaskRunner is refused: it skips steps and can corrupt side inputs without an error. "
            "Use the default runner, Flink, Spark or Dataflow."
        )


def make_pipeline(arguments: Sequence[str] = (), workers: int | None = None) -> beam.Pipeline:
    options = _parse(arguments)
    name = runner_name(options)
    refuse_unsound(name)
    if options.view_as(pipeline_options.StandardOptions).streaming:
        raise JobError("This is a batch job; remove --streaming.")
    if name in _DIRECT_NAMES:
        _refuse_unknown(arguments)
        return _direct_pipeline(options, workers)
    if workers is not None:
        raise JobError("--workers is for the DirectRunner; give this runner its own option.")
    try:
        return beam.Pipeline(options=options)
    except (ValueError, TypeError, ImportError) as error:
        raise JobError(f"Beam refuses these options: {str(error).strip()}") from None


def is_in_process(pipeline: beam.Pipeline) -> bool:
    mode = pipeline.options.view_as(pipeline_options.DirectOptions).direct_running_mode
    return isinstance(pipeline.runner, fn_runner.FnApiRunner) and mode != "multi_processing"


def _parse(arguments: Sequence[str]) -> pipeline_options.PipelineOptions:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = pipeline_options.PipelineOptions(list(arguments))
            options.get_all_options()
    except SystemExit:
        raise JobError(complaint.getvalue().rpartition("error: ")[2].strip()) from None
    return options


def _refuse_unknown(arguments: Sequence[str]) -> None:
    """Beam would pass over a misspelled flag, since other runners have flags of their own."""
    parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, conflict_handler="resolve")
    for kind in pipeline_options.PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
    _, unknown = parser.parse_known_args(list(arguments))
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = suggest(flag, parser._option_string_actions)
        raise JobError(f"Unknown option {flag}." + (f" {hint}" if hint.startswith("Did") else ""))


def _direct_pipeline(
    options: pipeline_options.PipelineOptions, workers: int | None
) -> beam.Pipeline:
    """The DirectRunner's batch engine; the runner of that name would first download Prism.

    Its in-memory mode gives each worker a thread and opens no socket. Threads are enough, because
    Arrow, NumPy and TensorFlow release the GIL.
    """
    direct = options.view_as(pipeline_options.DirectOptions)
    is_given = any(flag.startswith("--direct_num_workers") for flag in options._flags)
    if workers or not is_given:
        direct.direct_num_workers = workers or _usable_cores()
    # It warns that in-memory workers do not run in parallel, which holds for pure Python only.
    logging.getLogger(fn_runner.__name__).addFilter(_is_not_about_parallelism)
    known = {
        f"beam:option:{k}:v1": v for k, v in options.get_all_options().items() if v is not None
    }
    provision = beam_provision_api_pb2.ProvisionInfo(
        pipeline_options=job_utils.dict_to_struct(known)
    )
    runner = fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(provision))
    return beam.Pipeline(runner, options)


def _is_not_about_parallelism(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("If direct_num_workers is not equal to 1")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def execute(pipeline: beam.Pipeline) -> None:
    """Runs it to its end. If this is interrupted, a job on a cluster is cancelled."""
    outcome: Future[None] = Future()
    started = []

    def run() -> None:
        try:
            started.append(pipeline.run())
            state = started[0].wait_until_finish()
            if state not in (PipelineState.DONE, None):
                raise RunError(f"The Beam job ended in the state {state}.")
            _settle(outcome, None)
        except BaseException as error:
            _settle(outcome, error)

    # In a thread, so that this one stays free to notice a signal or a dead worker.
    with _watch_worker_processes(outcome):
        threading.Thread(target=run, name="beam-jobs", daemon=True).start()
        try:
            outcome.result()
        except KeyboardInterrupt:
            with contextlib.suppress(Exception):
                started[0].cancel()
            raise


def _settle(outcome: Future[None], error: BaseException | None) -> None:
    if not outcome.done():
        outcome.set_exception(error) if error else outcome.set_result(None)


@contextlib.contextmanager
def _watch_worker_processes(outcome: Future[None]) -> Iterator[None]:
    """When a worker process dies, Beam raises in a thread that nobody joins, and waits forever."""
    previous = threading.excepthook

    def hook(event: threading.ExceptHookArgs) -> None:
        if event.thread and event.thread.name == "run_worker":
            _settle(outcome, RunError(f"A worker died: {event.exc_value}."))
        else:
            previous(event)

    threading.excepthook = hook
    try:
        yield
    finally:
        threading.excepthook = previous
