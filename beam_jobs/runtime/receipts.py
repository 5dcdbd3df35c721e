"""What a finished call of a step leaves in the work folder: its results, and its files' checksums.

A retry or a resumed run takes the results from the receipt. That is also what lets a step release
its input: no later attempt at the same call needs it.
"""

import contextlib
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import google_crc32c
import numpy as np

from beam_jobs import storage
from beam_jobs.errors import RunError
from beam_jobs.job import monitor
from beam_jobs.job.run import Run

FOLDER = "receipts"
_CHUNK_BYTES = 8 << 20
_CRC_BYTES = 4


class LostWorkError(RunError):
    """A file that a step needs has gone from the work folder."""


@dataclass(frozen=True)
class Receipt:
    results: list[Any]
    checksums: dict[str, int]  # by path
    journal: monitor.Journal


def save(run: Run, key: str, receipt: Receipt) -> None:
    content = f"{run.name}\n".encode() + pickle.dumps(receipt)
    storage.write(run.scratch(f"{FOLDER}/{key}"), _crc_of(content) + content)


def find(run: Run, key: str) -> Receipt | None:
    """None unless the receipt and each of its files are as they were written."""
    try:
        stored = storage.read(run.scratch(f"{FOLDER}/{key}"))
    except FileNotFoundError:
        return None
    content = stored[_CRC_BYTES:]
    if stored[:_CRC_BYTES] != _crc_of(content):
        return None
    # Paths hold the name of the run that wrote them. All names are unique and of one length.
    writer, _, pickled = content.partition(b"\n")
    receipt: Receipt = pickle.loads(pickled.replace(writer, run.name.encode()))
    is_intact = all(_is_intact(run, path, crc) for path, crc in receipt.checksums.items())
    return receipt if is_intact else None


def check_not_lost(run: Run, error: Exception) -> None:
    if isinstance(error, FileNotFoundError) and run.work in str(error):
        raise LostWorkError(
            f"Files have gone from the work folder {run.work}. Run the job again."
        ) from error


@contextlib.contextmanager
def checksums(run: Run) -> Iterator[dict[str, int]]:
    """Of the run's files that this thread writes meanwhile."""
    found: dict[str, int] = {}

    def tap(path: str, file: IO[bytes]) -> Any:
        return _Summing(file, path, found) if path.startswith((run.folder, run.work)) else file

    token = storage.tap.set(tap)
    try:
        yield found
    finally:
        storage.tap.reset(token)


class _Summing:
    def __init__(self, file: IO[bytes], path: str, sums: dict[str, int]) -> None:
        self._file, self._path, self._sums = file, path, sums
        sums[path] = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: Any) -> int:
        # As an array, because the library takes neither a memoryview nor Arrow's buffers.
        view = np.frombuffer(data, np.uint8)
        self._sums[self._path] = google_crc32c.extend(self._sums[self._path], view)
        return self._file.write(data)


def _is_intact(run: Run, path: str, expected: int) -> bool:
    crc = 0
    try:
        with storage.open_file(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                crc = google_crc32c.extend(crc, chunk)
                monitor.of(run.name).report("resume")
    except FileNotFoundError:
        # It was released. If not, the step that needs it will find it lost.
        return path.startswith(storage.join(run.work, ""))
    return crc == expected


def _crc_of(content: bytes) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(_CRC_BYTES, "little")
