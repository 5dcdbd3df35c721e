"""Turns a missing or damaged file of a dataset into a `DataError` that names it."""

import contextlib
import hashlib
from collections.abc import Iterator

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError


@contextlib.contextmanager
def reading(path: str, *others: type[Exception]) -> Iterator[None]:
    """Names the file in errors of reading it. `others` are its parser's own kinds of error."""
    kinds: tuple[type[Exception], ...] = (ValueError, TypeError, AttributeError, *others)
    try:
        yield
    except (JobError, DataError):
        raise
    except FileNotFoundError:
        raise DataError(f"{path} is missing.") from None
    except kinds as error:
        raise DataError(f"{path} is damaged ({error!r}).") from None


def require(condition: object, problem: str) -> None:
    if not condition:
        raise DataError(problem)


def check_sha256(path: str, found: str, expected: str | None) -> None:
    if found != expected:
        raise DataError(f"{path} is damaged: its checksum is wrong.")


def read_checked(path: str, sha256: str | None) -> bytes:
    with reading(path):
        content = storage.read(path)
    check_sha256(path, hashlib.sha256(content).hexdigest(), sha256)
    return content
