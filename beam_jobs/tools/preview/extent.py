"""About how many rows files have, from a small part of a few of them."""

import bz2
import gzip
import lzma
import struct
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.lib import format as npy

from beam_jobs import limits, storage
from beam_jobs.dataset.read.shards import FRAME_BYTES
from beam_jobs.inputs import InputFile
from beam_jobs.inputs.raw import STEP_START, Part, Request, match_names
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.detection import format_of, read_raw
from beam_jobs.job.run import Run

_FILES_MEASURED = 8
_PLACES_MEASURED = 16
_HEAD_BYTES = 8 * limits.MIB
_PLACE_BYTES = limits.MIB // 8
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


def estimate_rows(run: Run, files: Sequence[InputFile]) -> int:
    assert run.source
    request = run.source.request
    if run.source.detected["format"] == "images":
        return len(files)
    filled = sorted((file for file in files if file.size), key=lambda file: file.size)
    picks = np.unique(np.linspace(0, len(filled) - 1, _FILES_MEASURED).round().astype(int))
    measured = [filled[pick] for pick in picks]
    density = sum(_rows_of(request, file) for file in measured) / sum(f.size for f in measured)
    return round(density * sum(file.size for file in filled))


def _rows_of(request: Request, file: InputFile) -> float:
    format = format_of(request.options, file)
    if format == "parquet":
        with streams.open_seekable(file.path) as opened:
            return pq.read_metadata(opened).num_rows
    if format == "npz":
        return _array_length(request, file)
    head = streams.read_head(file.path, _HEAD_BYTES)
    if not head:
        return 0
    size = len(head) if len(head) < _HEAD_BYTES else _content_bytes(file, head)
    if format == "tfrecord":
        return size * _records_per_byte(head) * _steps_per_record(request, file)
    newline = b"\n" if b"\n" in head else b"\r"
    rows = head.count(newline)
    if format == "csv":
        codes = np.frombuffer(head, np.uint8)
        is_quoted = np.logical_xor.accumulate(codes == ord('"'))
        rows = int(((codes == ord(newline)) & ~is_quoted).sum())
    if size != file.size or size == len(head) or not rows:
        return size * rows / len(head)
    # Lines grow along a file, as its counters and times gain digits.
    starts = np.linspace(0, size - _PLACE_BYTES, _PLACES_MEASURED).astype(int).tolist()
    lines = sum(storage.read(file.path, start, _PLACE_BYTES).count(newline) for start in starts)
    return size * lines / (len(starts) * _PLACE_BYTES) * rows / head.count(newline)


def _content_bytes(file: InputFile, head: bytes) -> float:
    """The size once decompressed, if all of the file shrank as its head did."""
    with streams.open_stored(file.path) as stored:
        compression = streams.compression_of(stored.read(12))
        if compression is None:
            return file.size
        if compression not in _OPENERS:
            return file.size * len(head) / len(zlib.compress(head))
        stored.seek(0)
        _OPENERS[compression](stored).read(len(head))
        return file.size * len(head) / stored.tell()


def _records_per_byte(head: bytes) -> float:
    records = place = 0
    while place + FRAME_BYTES <= len(head):
        records, place = (
            records + 1,
            place + struct.unpack_from("<Q", head, place)[0] + FRAME_BYTES,
        )
    return records / max(place, 1)


def _steps_per_record(request: Request, file: InputFile) -> float:
    raw = next(read_raw(request, file, Part()), None) if request.sequences else None
    if raw is None or STEP_START not in raw.columns:
        return 1
    return raw.rows / max(raw.columns[STEP_START].true_count, 1)


def _array_length(request: Request, file: InputFile) -> int:
    with streams.open_seekable(file.path) as opened, zipfile.ZipFile(opened) as archive:
        members = archive.namelist()
        names = [member.removesuffix(".npy") for member in members]
        for place in match_names(request.wanted or (), names).values():
            with archive.open(members[place]) as array:
                is_short = npy.read_magic(array) == (1, 0)
                header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
                return header(array)[0][0]
    return 0
