"""All that reaches into Beam. Recheck it when upgrading Beam.

Beam has no option for any of this, so each patch holds for the length of a `with` block. Its
unauthenticated gRPC servers listen on every interface, and when a worker process dies it raises in
a thread that nobody joins, and waits forever. So a few of its modules get stand-ins for `grpc` and
`subprocess`.
"""

import contextlib
import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.io.filesystems import FileSystems
from apache_beam.runners.portability import local_job_service

from beam_jobs.errors import DataError, JobError, RunError

_LOGGERS = ("apache_beam.runners.common", "apache_beam.runners.portability.fn_api_runner.fn_runner")
# Beam's own command goes through a shell, which splits a path with spaces and hides the pid.
_WORKER_COMMAND = (sys.executable, "-m", "apache_beam.runners.worker.sdk_worker_main")


@contextlib.contextmanager
def _replaced(owner: object, name: str, stand_in: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _LoopbackGrpc:
    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)

    def server(self, *arguments: Any, **options: Any) -> grpc.Server:
        server = grpc.server(*arguments, **options)
        bind = server.add_insecure_port
        server.add_insecure_port = lambda address: bind(address.replace("[::]", "127.0.0.1"))
        return server


@contextlib.contextmanager
def on_loopback(*modules: ModuleType) -> Iterator[None]:
    """Keeps the gRPC servers that these modules start meanwhile from being reached from outside."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(_replaced(module, "grpc", _LoopbackGrpc()))
        yield


class _Processes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: list[subprocess.Popen] = []
        self._has_ended = False

    def Popen(self, _command: str, env: dict[str, str], **_: Any) -> subprocess.Popen:
        with self._lock:
            if self._has_ended:
                raise RunError("The run has been stopped.")
            self._started.append(subprocess.Popen(_WORKER_COMMAND, env=env))
            return self._started[-1]

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
        for process in self._started:
            process.kill()
            process.wait()


@contextlib.contextmanager
def workers_supervised(on_death: Callable[[Exception], None]) -> Iterator[None]:
    """Reports a worker that dies. At the end no process is left to write to the run's folders."""
    previous, processes = threading.excepthook, _Processes()

    def hook(event: threading.ExceptHookArgs) -> None:
        if event.thread and event.thread.name == "run_worker":
            on_death(RunError(f"A worker died: {event.exc_value}."))
        else:
            previous(event)

    with (
        _replaced(threading, "excepthook", hook),
        _replaced(local_job_service, "subprocess", processes),
    ):
        try:
            yield
        finally:
            processes.end()


@contextlib.contextmanager
def job_server_stopped(runner: Any) -> Iterator[None]:
    """Stops, at the end of the block, any job server that the runner has started.

    Beam would stop it in `atexit`, which the command does not run.
    """
    make = runner.default_job_server
    with contextlib.ExitStack() as stack:

        def make_and_keep(options: object) -> object:
            server = make(options)
            stack.callback(server.stop)
            return server

        with _replaced(runner, "default_job_server", make_and_keep):
            yield


@contextlib.contextmanager
def logs_filtered() -> Iterator[None]:
    """Keeps two misleading messages of Beam's out of the caller's log."""

    def is_wanted(record: logging.LogRecord) -> bool:
        # A traceback where the caller gets a short error, and a warning that in-memory workers
        # do not run in parallel, which holds for pure Python only.
        error = record.exc_info and record.exc_info[1]
        return not (
            isinstance(error, JobError | DataError | RunError)
            or str(record.msg).startswith("If direct_num_workers is not equal to 1")
        )

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(is_wanted)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(is_wanted)


@contextlib.contextmanager
def file_system_options_kept() -> Iterator[None]:
    """Restores the options of Beam's file systems at the end of the block.

    Making a pipeline sets them for the whole process, which a worker's other tasks share.
    """
    before = FileSystems._pipeline_options
    try:
        yield
    finally:
        FileSystems.set_options(before)


def labels_left_alone() -> contextlib.AbstractContextManager[None]:
    """Keeps Beam from altering the labels of transforms under IPython.

    Only for that, it would import its interactive mode, which adds log handlers and fails with
    pandas 3.
    """
    return _replaced(beam.pipeline, "alter_label_if_ipython", lambda *_: None)
