"""TFRecord framing: a length, its checksum, the data and its checksum, over and over."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling
from beam_jobs.inputs.readers import examples, streams
from beam_jobs.tfrecord import masked_crcs, starts_with_record

_HEADER, _FOOTER = 12, 4
_FRAME = _HEADER + _FOOTER
_read_length = struct.Struct("<Q").unpack_from


class _Frames(NamedTuple):
    data: bytes
    offsets: np.ndarray  # where each record's frame starts, and where the last one stops
    before: int


def _words(data: bytes, positions: np.ndarray, dtype: str) -> np.ndarray:
    count = len(data) - np.dtype(dtype).itemsize + 1
    return np.ndarray((count,), dtype, data, strides=(1,))[positions]


def _offsets(data: bytes) -> np.ndarray:
    """Follows the lengths as far as whole frames reach."""
    if len(data) < _FRAME:
        return np.zeros(1, np.int64)
    (length,) = _read_length(data)
    if length + _FRAME <= len(data):
        even = np.arange(0, len(data) + 1, length + _FRAME)
        if (_words(data, even[:-1], "<u8") == length).all() and len(data) - even[-1] < _FRAME:
            return even
        matching = np.append(_words(data, even[:-1], "<u8") == length, False).argmin()
        offsets = even[: matching + 1].tolist()
    else:
        offsets = [0]
    position, last = offsets[-1], len(data) - _FRAME
    while position <= last:
        position += _read_length(data, position)[0] + _FRAME
        offsets.append(position)
    return np.array(offsets[:-1] if position > len(data) else offsets, np.int64)


def _damaged(path: str, record: int, problem: str) -> DataError:
    return DataError(f"{path}, record {record:,}: {problem}.")


def _frames(path: str, block_bytes: int, part: Part) -> Iterator[_Frames]:
    """Whole frames whose lengths have passed their checksums."""
    pending, held, needed, before = [], 0, _HEADER, part.before
    bad_length = "the length fails its checksum; the file is damaged or is not a TFRecord file"
    try:
        for block in streams.read_blocks(path, block_bytes, part):
            pending.append(block)
            held += len(block)
            if held < needed:
                continue
            data = b"".join(pending)
            offsets = _offsets(data)
            if len(offsets) > 1:
                lengths, which = np.unique(np.diff(offsets) - _FRAME, return_inverse=True)
                crcs = masked_crcs([struct.pack("<Q", length) for length in lengths])[which]
                if (wrong := crcs != _words(data, offsets[:-1] + 8, "<u4")).any():
                    raise _damaged(path, before + int(wrong.argmax()) + 1, bad_length)
                yield _Frames(data, offsets, before)
                before += len(offsets) - 1
            rest = data[offsets[-1] :]
            pending, held, needed = [rest], len(rest), _HEADER
            if held >= _HEADER:
                if not starts_with_record(rest):
                    raise _damaged(path, before + 1, bad_length)
                needed = _read_length(rest)[0] + _FRAME
                if needed - _FRAME > limits.INPUT_RECORD_BYTES:
                    limit = limits.INPUT_RECORD_BYTES // limits.MIB
                    problem = f"it has {needed - _FRAME:,} bytes; the limit is {limit} MiB"
                    raise _damaged(path, before + 1, problem)
    except streams.BrokenStream as error:
        raise DataError(f"{error}, at record {before + 1:,}.") from None
    if held:
        raise _damaged(path, before + 1, "the file is cut in the middle of this record")


def read_records(path: str, block_bytes: int, part: Part) -> Iterator[tuple[list[bytes], int]]:
    """Lists of verified records, each with the number of records before it."""
    for data, offsets, before in _frames(path, block_bytes, part):
        starts, stops = offsets[:-1] + _HEADER, offsets[1:] - _FOOTER
        records = list(map(data.__getitem__, map(slice, starts.tolist(), stops.tolist())))
        if (wrong := masked_crcs(records) != _words(data, stops, "<u4")).any():
            problem = "the data fails its checksum; the file is damaged"
            raise _damaged(path, before + int(wrong.argmax()) + 1, problem)
        yield records, before


def spell_name(name: str) -> list[bytes]:
    """Bytes that a file with this feature must hold: the end of its length, and the name."""
    key = name.encode()
    return [bytes([len(key)]) + key if len(key) < 128 else key]


def split(request: Request, path: str, task_bytes: int) -> list[Part]:
    """Follows the lengths, since a search for a frame could find one inside a record's data."""
    if streams.is_compressed(path):
        return [Part()]
    parts, position = [Part()], 0
    for _, offsets, before in _frames(path, min(task_bytes, limits.MIB), Part()):
        if position - parts[-1].start >= task_bytes:
            parts[-1] = replace(parts[-1], stop=position)
            parts.append(Part(position, before=before))
        position += int(offsets[-1])
        parts[-1] = replace(parts[-1], size=position - parts[-1].start)
    return parts


def read(request: Request, path: str, part: Part) -> Iterator[Raw]:
    spelling = Spelling(request.options.decimal, request.options.missing_values or ())
    sequences = request.sequences
    for records, before in read_records(path, request.batch_bytes, part):
        if sequences is None:
            sequences = examples.are_sequences(records)
        for raw in examples.decode(records, before, request.wanted, sequences):
            raw.spelling = spelling
            raw.detected = {"records": "SequenceExample" if sequences else "Example"}
            yield raw
