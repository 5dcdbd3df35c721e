"""Keeps the logs of TensorFlow and Beam off the terminal."""

import contextlib
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import TextIO

from beam_jobs.cli import process
from beam_jobs.errors import DataError, JobError, RunError

_TAIL_BYTES = 4000


@contextlib.contextmanager
def hushed(is_verbose: bool) -> Iterator[TextIO]:
    """Yields the real standard error, and sends all else that is printed to a scratch file.

    It moves file descriptors, since much of the noise comes from C++. Standard output is moved
    even if verbose, to carry only the summary. After an unforeseen error the log's end is shown.
    """
    if is_verbose:
        logging.basicConfig(level=logging.INFO)
    _flush()
    saved_out, saved_error = os.dup(1), os.dup(2)
    with (
        tempfile.TemporaryFile() as log,
        open(saved_error, "w", errors="backslashreplace") as terminal,
    ):
        for descriptor in (1, 2):
            os.dup2(saved_error if is_verbose else log.fileno(), descriptor)
        try:
            yield terminal
        except Exception as error:
            if not isinstance(error, JobError | DataError | RunError | OSError):
                _flush()
                log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                terminal.write(log.read().decode(errors="replace"))
            raise
        finally:
            _flush()
            os.dup2(saved_out, 1)
            os.close(saved_out)
            if process.is_ours and not is_verbose:
                _keep_to_ourselves(saved_error)
            else:
                os.dup2(saved_error, 2)


def _keep_to_ourselves(standard_error: int) -> None:
    """Beam's threads outlive a failed run, and what they print would run into our last lines."""
    logging.disable()
    threading.excepthook = lambda _: None
    sys.stderr = open(os.dup(standard_error), "w", 1, errors="backslashreplace")  # noqa: SIM115


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):  # the log's disk may be the one that is full
            stream.flush()
