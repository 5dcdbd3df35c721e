"""Runs the command in a forked process, with a fault at the first write to a matching path.

The fork server has imported TensorFlow already, which saves most of each run's time.
"""

import contextlib
import errno
import multiprocessing
import os
import re
import signal
import sys
import time

from beam_jobs import storage
from beam_jobs.cli.main import main_and_exit
from beam_jobs.runtime import frameworks
from tests.pipeline.direct import eager_runs
from tests.support import ROOT

_OWN_MODULES = ("api.launch", "cli.run", "pipeline.fit", "pipeline.shards")
_PRELOADED = ("tensorflow_transform.beam", *(f"beam_jobs.{name}" for name in _OWN_MODULES))


def start(arguments, log, fault=None, at=None, is_eager=False):
    """Without a Beam runner if `is_eager`, for a test that is about the driver alone."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *_PRELOADED])
    given = (list(map(str, arguments)), str(log), fault, at, is_eager)
    process = context.Process(target=_run, args=given)
    with contextlib.ExitStack() as stack:  # the server looks for this module in its own directory
        stack.callback(os.chdir, os.getcwd())
        os.chdir(ROOT)
        process.start()
    return process


def finish(process):
    process.join(120)
    if process.is_alive():
        process.kill()
        raise AssertionError("the command hangs")
    return process.exitcode


def watched_storage(on_event):
    """Stand-ins for `create` and `delete`, which tell of a file just before it appears or goes."""
    create, delete = storage.create, storage.delete

    @contextlib.contextmanager
    def watched_create(path, durable=False):
        with create(path, durable) as file:
            yield file
            on_event(f"write {path}")

    def watched_delete(paths):
        for path in paths:
            on_event(f"delete {path}")
            delete([path])

    return watched_create, watched_delete


def _strike(fault, log):
    if fault == "full disk":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if fault == "failing write":
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    if fault == "pause":
        with open(f"{log}.paused", "w"):
            pass
        while os.path.exists(f"{log}.paused"):
            time.sleep(0.05)
    else:
        os.kill(os.getpid(), signal.Signals[fault])
        time.sleep(0.3)


def _run(arguments, log, fault, at, is_eager):
    frameworks.import_transform()
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    struck = []

    def maybe_strike(event):
        if at and re.search(at, event) and (not struck or fault == "full disk"):
            struck.append(event)
            _strike(fault, log)

    storage.create, storage.delete = watched_storage(maybe_strike)
    sys.argv = ["beam-jobs", *arguments]
    with eager_runs(1 << 20, 100, 256, 1 << 20) if is_eager else contextlib.nullcontext():
        main_and_exit()
