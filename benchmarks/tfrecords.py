"""Writes TFRecords without TensorFlow, and without the code under test."""

import struct
from collections.abc import Mapping

import google_crc32c
import numpy as np
import pyarrow as pa


def examples(columns: Mapping[str, np.ndarray]) -> list[bytes]:
    """A tf.train.Example for each index of the first axis; a uint8 row becomes one bytes value."""
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder  # the peers lack it

    lists = {name: _lists(values) for name, values in columns.items()}
    return RecordBatchToExamplesEncoder().encode(pa.RecordBatch.from_pydict(lists))


def frame(record: bytes) -> tuple[bytes, bytes, bytes]:
    length = struct.pack("<Q", len(record))
    return length + _checksum(length), record, _checksum(record)


def _lists(values: np.ndarray) -> pa.Array:
    bounds = np.arange(len(values) + 1)
    if values.dtype == np.uint8:
        return pa.LargeListArray.from_arrays(
            bounds, pa.array([row.tobytes() for row in values], pa.large_binary())
        )
    flat = np.ascontiguousarray(values).reshape(-1)
    # pa.array would import pandas, which takes longer than a small job does.
    return pa.LargeListArray.from_arrays(_wrap(bounds * values[0].size), _wrap(flat))


def _wrap(values: np.ndarray) -> pa.Array:
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
