"""Beam stops a job server that it has started in `atexit`, which the command does not run."""

import contextlib
from collections.abc import Iterator
from typing import Any

from beam_jobs.runtime.patches.replacing import replaced


@contextlib.contextmanager
def stopped_afterwards(runner: Any) -> Iterator[None]:
    make = runner.default_job_server
    with contextlib.ExitStack() as stack:

        def make_and_keep(options: object) -> object:
            server = make(options)
            stack.callback(server.stop)
            return server

        with replaced(runner, "default_job_server", make_and_keep):
            yield
