"""Keeps two misleading messages of Beam's out of the caller's log."""

import contextlib
import logging
from collections.abc import Iterator

from beam_jobs.errors import DataError, JobError, RunError

_LOGGERS = ("apache_beam.runners.common", "apache_beam.runners.portability.fn_api_runner.fn_runner")


@contextlib.contextmanager
def filtered() -> Iterator[None]:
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
