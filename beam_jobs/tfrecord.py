"""TFRecord framing: a length, its checksum, the data and its checksum, over and over."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np

from beam_jobs import limits

HEADER_BYTES, FOOTER_BYTES = 12, 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES  # what TFRecord adds to the data of each record

Bytes = bytes | np.ndarray  # an array is of uint8, and may be a view of a mapped file

_MASK_DELTA = 0xA282EAD8
_BAD_LENGTH = "the length fails its checksum; the file is damaged or is not a TFRecord file"
_BAD_DATA = "the data fails its checksum; the file is damaged"
_CUT = "the file is cut in the middle of this record"
_read_length = struct.Struct("<Q").unpack_from


class FrameError(ValueError):
    def __init__(self, problem: str, record: int = 0) -> None:
        super().__init__(problem)
        self.record = record  # from 0, counted from where the reading began


def masked_crc(data: Bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


def masked_crcs(values: Sequence[Bytes] | np.ndarray) -> np.ndarray:
    crcs = np.fromiter(map(google_crc32c.value, values), np.uint32, len(values))
    return ((crcs >> 15) | (crcs << 17)) + np.uint32(_MASK_DELTA)


def unmask(crcs: np.ndarray) -> np.ndarray:
    rotated = crcs - np.uint32(_MASK_DELTA)
    return (rotated << 15) | (rotated >> 17)


def headers(lengths: np.ndarray) -> np.ndarray:
    """The `[records, 12]` bytes that go before data of these lengths."""
    distinct, which = np.unique(lengths, return_inverse=True)
    packed = distinct.astype("<u8").view(np.uint8).reshape(-1, 8)
    return np.hstack([packed, footers(packed)]).take(which, axis=0)


def footers(records: Sequence[Bytes] | np.ndarray) -> np.ndarray:
    """The `[records, 4]` bytes that go after these data."""
    return masked_crcs(records).astype("<u4").view(np.uint8).reshape(-1, FOOTER_BYTES)


def starts_with_record(head: Bytes) -> bool:
    crc = int.from_bytes(bytes(head[8:HEADER_BYTES]), "little")
    return len(head) >= HEADER_BYTES and masked_crc(head[:8]) == crc


def record_at(data: Bytes, offset: int = 0) -> Bytes:
    """The checked data of the frame at `offset`. Of an array it is a view."""
    start = offset + HEADER_BYTES
    if not starts_with_record(data[offset:start]):
        raise FrameError(_CUT if start > len(data) else _BAD_LENGTH)
    stop = start + _read_length(bytes(data[offset:start]))[0]
    if stop + FOOTER_BYTES > len(data):
        raise FrameError(_CUT)
    record = data[start:stop]
    if masked_crc(record) != int.from_bytes(bytes(data[stop : stop + FOOTER_BYTES]), "little"):
        raise FrameError(_BAD_DATA)
    return record


class Frames(NamedTuple):
    """Whole frames whose lengths have passed their checksums."""

    data: Bytes
    offsets: np.ndarray  # where each frame starts, and where the last one stops
    before: int = 0  # records above these

    def records(self) -> list[Bytes]:
        """The checked data of each frame."""
        starts, stops = self.offsets[:-1] + HEADER_BYTES, self.offsets[1:] - FOOTER_BYTES
        records = [self.data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        if records and (wrong := masked_crcs(records) != words(self.data, "<u4")[stops]).any():
            raise FrameError(_BAD_DATA, self.before + int(wrong.argmax()))
        return records


def find_frames(data: Bytes, before: int = 0) -> Frames:
    """The whole frames at the start of `data`. Whatever follows them is left alone."""
    offsets = _follow_lengths(data)
    if len(offsets) > 1:
        expected = headers(np.diff(offsets) - FRAME_BYTES).view("<u4")[:, 2]
        if (wrong := expected != words(data, "<u4")[offsets[:-1] + 8]).any():
            raise FrameError(_BAD_LENGTH, before + int(wrong.argmax()))
    return Frames(data, offsets, before)


def read_frames(
    blocks: Iterable[bytes], before: int = 0, most_bytes: int = limits.OUTPUT_RECORD_BYTES
) -> Iterator[Frames]:
    """All frames of a stream that comes in blocks of any size."""
    pending, held, needed = [], 0, HEADER_BYTES
    for block in blocks:
        pending.append(block)
        held += len(block)
        if held < needed:
            continue
        data = b"".join(pending)
        frames = find_frames(data, before)
        if len(frames.offsets) > 1:
            yield frames
            before += len(frames.offsets) - 1
        rest = data[frames.offsets[-1] :]
        pending, held, needed = [rest], len(rest), HEADER_BYTES
        if held >= HEADER_BYTES:
            if not starts_with_record(rest):
                raise FrameError(_BAD_LENGTH, before)
            (length,) = _read_length(rest)
            if length > most_bytes:
                limit = round(most_bytes / limits.MIB)
                raise FrameError(f"it has {length:,} bytes; the limit is {limit} MiB", before)
            needed = length + FRAME_BYTES
    if held:
        raise FrameError(_CUT, before)


def words(data: Bytes, dtype: str) -> np.ndarray:
    """A view of bytes in which element `n` is the value that starts at byte `n`."""
    kind = np.dtype(dtype)
    return np.ndarray((len(data) - kind.itemsize + 1,), kind, data, 0, (1,))


def _follow_lengths(data: Bytes) -> np.ndarray:
    """The offsets that divide the whole frames at the start of `data`, by their lengths.

    Records are often all of one length, which spares a step in Python for each.
    """
    view = memoryview(data)  # type: ignore[arg-type]
    if len(view) < FRAME_BYTES or (length := _read_length(view)[0]) + FRAME_BYTES > len(view):
        return np.zeros(1, np.int64)
    even = np.arange(0, len(view) + 1, length + FRAME_BYTES)
    matching = np.append(words(data, "<u8")[even[:-1]] == length, False).argmin()
    position, uneven = int(even[matching]), []
    while position + FRAME_BYTES <= len(view):
        position += _read_length(view, position)[0] + FRAME_BYTES
        if position <= len(view):
            uneven.append(position)
    return np.concatenate([even[: matching + 1], np.array(uneven, np.int64)])
