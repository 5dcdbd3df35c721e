"""Settings and quiet logs for the command's process. `beam_jobs.run` leaves these to its caller."""

import contextlib
import ctypes
import gc
import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import TextIO

from beam_jobs.errors import DataError, JobError, RunError

# A job already has a thread per core, and no use for a GPU's memory.
_SETTINGS = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "-1",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MIMALLOC_PURGE_DELAY": "1000",  # ms; Arrow would hand back pages that the next batch needs
    "TF_USE_LEGACY_KERAS": "1",  # tf.Transform needs Keras 2, so Keras 3 need not be imported too
}
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, for the same reason with NumPy and TensorFlow.
_MALLOC_SETTINGS = {-1: 256 << 20, -3: 32 << 20}
# The imports make a million objects that all stay, and Python would search them again and again.
_GC_THRESHOLDS = (100_000, 50, 100)
_SWITCH_SECONDS = 0.0001  # a worker waits this long for the GIL while TensorFlow is imported
_TAIL_BYTES = 4000  # of the hidden log, shown after an unforeseen error

is_ours = False  # whether the process ends with the command


def tune() -> None:
    """Tunes the process. Call it first, as NumPy and Arrow read their settings on import."""
    global is_ours
    is_ours = True
    gc.set_threshold(*_GC_THRESHOLDS)
    sys.setswitchinterval(_SWITCH_SECONDS)
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    if sys.platform == "linux":
        for number, size in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(number, size)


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
            if is_ours and not is_verbose:
                _keep_to_ourselves(saved_error)
            else:
                os.dup2(saved_error, 2)


def _keep_to_ourselves(standard_error: int) -> None:
    """Silences logs and threads' errors, and points `sys.stderr` at the real standard error.

    Beam's threads outlive a failed run, and what they print would run into our last lines.
    """
    logging.disable()
    threading.excepthook = lambda _: None
    sys.stderr = open(os.dup(standard_error), "w", 1, errors="backslashreplace")  # noqa: SIM115


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):  # the log's disk may be the one that is full
            stream.flush()
