"""Arrow text as flat NumPy arrays."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WHOLE_WITH_POINT = r"^([-+]?\d+)\.0$"  # as a series' key, this is the same as its group


def flat_bytes(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """All bytes of `text`, and the offsets from 0 that divide them. A null has no bytes."""
    text = text.cast(pa.large_binary())
    if text.null_count:
        text = text.fill_null(b"")
    if not len(text):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, text.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def byte_lengths(text: pa.Array) -> np.ndarray:
    """The length of each string, whether or not they are dictionary-encoded. A null has none."""
    if pa.types.is_dictionary(text.type):
        lengths = pc.binary_length(text.dictionary).take(text.indices)
    else:
        lengths = pc.binary_length(text)
    return np.asarray(lengths.fill_null(0), np.int64)


def from_flat_bytes(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The inverse of `flat_bytes`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def looks_of(text: pa.Array) -> pa.Array:
    """Bytes that are equal for texts that differ only in outer spaces or Unicode form."""
    with contextlib.suppress(pa.ArrowInvalid):  # in raw bytes a space is a byte like any other
        text = pc.utf8_normalize(pc.utf8_trim_whitespace(text.cast(pa.large_string())), "NFD")
    return text.cast(pa.large_binary())
