"""Writes one TFRecord shard and collects its index."""

import hashlib
import struct
import zlib
from typing import IO

import numpy as np

from beam_jobs import storage, tfrecord
from beam_jobs.dataset.index import IndexBuilder
from beam_jobs.dataset.records import serializing
from beam_jobs.dataset.shards import TAIL_BYTES
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_SEEK_INTERVAL = 1 << 16
_COPIED_BELOW_BYTES = 1024  # Arrow copies a small record faster than NumPy makes a view of it
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no time or name, so that reruns give equal bytes
_GZIP_LEVEL = 4


class ShardWriter:
    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self.size = 0
        self.tail = b""
        self._records = 0
        self._offset = 0  # among the uncompressed bytes
        self._last_interval = -1
        self._crc = 0
        self.index = IndexBuilder()
        self._deflate = None
        if compression == "gzip":
            self._deflate = zlib.compressobj(_GZIP_LEVEL, wbits=-zlib.MAX_WBITS)
            self._emit(_GZIP_HEADER)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def add_records(self, parts: serializing.Parts, lengths: np.ndarray) -> None:
        count = len(lengths)
        data, bounds = _framed(parts, lengths)
        intervals = (self._offset + bounds[:-1]) // _SEEK_INTERVAL
        written = 0
        for record in np.flatnonzero(np.diff(intervals, prepend=self._last_interval)).tolist():
            start = int(bounds[record])
            file_offset = self._offset + start
            if self._deflate:  # after a full flush, inflating can start afresh
                self._compress(data[written:start], zlib.Z_FULL_FLUSH)
                written, file_offset = start, self.size
            point = self._records + record, self._offset + start, file_offset
            self.index.seek_points.append(point)
        if self._deflate:
            self._compress(data[written:], zlib.Z_NO_FLUSH)
        else:
            self._emit(data.data)
        self._records += count
        self._offset += len(data)
        self._last_interval = int(intervals[-1])

    def finish(self) -> None:
        if self._deflate:
            self._emit(self._deflate.flush() + struct.pack("<II", self._crc, self._offset % 2**32))

    def _compress(self, data: np.ndarray, flush: int) -> None:
        assert self._deflate
        self._crc = zlib.crc32(data.data, self._crc)
        self._emit(self._deflate.compress(data.data) + self._deflate.flush(flush))

    def _emit(self, data: bytes | memoryview) -> None:
        storage.write_through(self._file, data)
        self._digest.update(data)
        self.size += len(data)
        self.tail = (self.tail + bytes(data[-TAIL_BYTES:]))[-TAIL_BYTES:]


def _framed(parts: serializing.Parts, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of the records, each with its length and checksums, and the bounds of those."""
    headers = serializing.shares(tfrecord.headers(lengths), len(lengths))
    data, bounds = flat_bytes(serializing.join([headers, *parts, bytes(tfrecord.FOOTER_BYTES)]))
    starts, stops = bounds[:-1] + tfrecord.HEADER_BYTES, bounds[1:] - tfrecord.FOOTER_BYTES
    if lengths[0] < _COPIED_BELOW_BYTES:
        between = from_flat_bytes(data, np.stack([starts, stops], axis=1).reshape(-1))
        records = between.to_numpy(zero_copy_only=False)[::2]
    else:
        records = [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    tfrecord.words(data, "<u4")[stops] = tfrecord.masked_crcs(records)
    return data, bounds
