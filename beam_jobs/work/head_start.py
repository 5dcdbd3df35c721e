"""Reads input on a spare core during the seconds in which Beam and TensorFlow are imported.

A helper process calls the reading steps in input order, and leaves each result in the work folder.
The pipeline's first such step kills it; what it has not finished, for whatever reason, the pipeline
does itself. A thread would gain nothing, since importing holds the GIL.
"""

import contextlib
import dataclasses
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from beam_jobs import storage
from beam_jobs.formats import InputFile, ReadTask
from beam_jobs.work import notes, reading
from beam_jobs.work.run import Run
from beam_jobs.work.tallies import Portion

# Not `-m`, which would look in the current directory first.
_PROGRAM = f"""
import sys
sys.path[:] = sys.argv[2:]
from {__name__} import _read_ahead
_read_ahead(sys.argv[1])
"""

_helpers: dict[str, subprocess.Popen] = {}


def is_worthwhile(run: Run, files: Sequence[InputFile]) -> bool:
    """Images and remote stores would have the helper wait for the same imports."""
    assert run.source
    return (
        "tensorflow_transform" not in sys.modules
        and sum(file.size for file in files) > run.source.task_bytes
        and all(column.decode != "image" for column in run.columns)
        and all(map(storage.is_local, (run.work, *(file.path for file in files))))
    )


@contextlib.contextmanager
def reading_ahead(run: Run) -> Iterator[None]:
    """Surrounds a pipeline that runs in this process, once the run's folders are set up."""
    description = run.scratch("head-start.pickle")
    storage.write(description, pickle.dumps(dataclasses.replace(run, s3_options={})))
    with contextlib.suppress(OSError):
        _helpers[run.name] = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, description, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    try:
        yield
    finally:
        if helper := _helpers.pop(run.name, None):
            with helper:
                helper.kill()


def tasks_of(run: Run, group: tuple[InputFile, ...]) -> list[ReadTask] | None:
    return _take(run, _tasks_note(group))


def portion_of(run: Run, task: ReadTask) -> Portion | None:
    return _take(run, _portion_note(task))


def _take(run: Run, note: str) -> Any:
    if (helper := _helpers.get(run.name)) is None:
        return None
    helper.kill()
    helper.wait()
    try:
        return notes.load(run, note)
    except FileNotFoundError:
        return None


def _tasks_note(group: tuple[InputFile, ...]) -> str:
    return f"tasks-{group[0].number}"


def _portion_note(task: ReadTask) -> str:
    return f"portion-{task.key[0]}-{task.key[1]}"


def _read_ahead(description: str) -> None:
    threading.Thread(target=_exit_with_driver, daemon=True).start()
    run = pickle.loads(storage.read(description))
    for group in reading.group_files(run, None):
        tasks = list(reading.cut_files(run, group))
        notes.save(run, _tasks_note(group), tasks)
        for task in tasks:
            notes.save(run, _portion_note(task), next(reading.read_portion(run, task)))


def _exit_with_driver() -> None:
    """The pipe closes however the driver ends. The next run may then clear the work folder."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
