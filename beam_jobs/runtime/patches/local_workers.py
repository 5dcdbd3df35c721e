"""Contains the servers and processes that Beam starts for workers on this machine.

Beam has no option for any of this. Its unauthenticated gRPC servers listen on every interface,
and when a worker process dies it raises in a thread that nobody joins, and waits forever. So for
the length of a run, a few of Beam's modules get stand-ins for `grpc` and `subprocess`.
"""

import contextlib
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import grpc
from apache_beam.runners.portability import local_job_service

from beam_jobs.errors import RunError
from beam_jobs.runtime.patches.replacing import replaced

# Beam's own command goes through a shell, which splits a path with spaces and hides the pid.
_WORKER_COMMAND = (sys.executable, "-m", "apache_beam.runners.worker.sdk_worker_main")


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
    """The gRPC servers that these modules start meanwhile cannot be reached from outside."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(replaced(module, "grpc", _LoopbackGrpc()))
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
def supervised(on_death: Callable[[Exception], None]) -> Iterator[None]:
    """Reports a worker that dies. At the end no process is left to write to the run's folders."""
    previous, processes = threading.excepthook, _Processes()

    def hook(event: threading.ExceptHookArgs) -> None:
        if event.thread and event.thread.name == "run_worker":
            on_death(RunError(f"A worker died: {event.exc_value}."))
        else:
            previous(event)

    with (
        replaced(threading, "excepthook", hook),
        replaced(local_job_service, "subprocess", processes),
    ):
        try:
            yield
        finally:
            processes.end()
