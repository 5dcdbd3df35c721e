"""About how many rows a file has that does not say so, from a small part of it."""

from collections.abc import Callable

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams

HEAD_BYTES = 8 * limits.MIB
_PLACES_MEASURED = 16
_PLACE_BYTES = limits.MIB // 8


def content_bytes(file: InputFile, head: bytes) -> float:
    """The size once decompressed, if all of the file shrank as its first HEAD_BYTES did."""
    if len(head) < HEAD_BYTES:
        return len(head)
    return file.size * len(head) / streams.stored_bytes(file.path, len(head))


def estimate_lines(file: InputFile, count: Callable[[bytes, bytes], int] = bytes.count) -> float:
    """`count(head, newline)` gives the rows in the file's first bytes."""
    head = streams.read_head(file.path, HEAD_BYTES)
    newline = b"\n" if b"\n" in head else b"\r"
    size, rows = content_bytes(file, head), count(head, newline)
    if size != file.size or size == len(head) or not rows:
        return size * rows / max(len(head), 1)
    # Lines grow along a file, as its counters and times gain digits.
    starts = np.linspace(0, size - _PLACE_BYTES, _PLACES_MEASURED).astype(int).tolist()
    lines = sum(storage.read(file.path, start, _PLACE_BYTES).count(newline) for start in starts)
    return size * lines / (len(starts) * _PLACE_BYTES) * rows / head.count(newline)
