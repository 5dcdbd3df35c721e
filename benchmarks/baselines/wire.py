"""`table`'s windows as TFRecords by NumPy alone, for the baselines that lack TensorFlow."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from benchmarks import tfrecords
from benchmarks.workloads.layouts import BOARD, TABLE_NUMBERS

_FLOAT_LIST, _INT64_LIST = 2, 3  # field numbers in tf.train.Feature

_WIDTHS = np.zeros(256, np.intp)
_WIDTHS[[ord(character) for character in BOARD.widths]] = list(BOARD.widths.values())
_CHANNELS = np.full(256, BOARD.depth, np.uint8)
_CHANNELS[[ord(piece) for piece, _ in BOARD.channels]] = [channel for _, channel in BOARD.channels]


def padding(categories: int) -> dict[str, np.generic]:
    return dict.fromkeys(TABLE_NUMBERS, np.float32(0)) | {
        "category": np.uint8(categories + 1),
        "board": np.uint8(BOARD.depth),
        "example_id": np.int64(-1),
        "reset": np.False_,
        "valid": np.False_,
    }


def boards(column: pa.Array) -> np.ndarray:
    _, bounds, data = column.buffers()
    size = np.frombuffer(bounds, np.int32)[len(column)]
    characters = np.frombuffer(data, np.uint8, size).astype(np.intp)
    squares = np.full(len(column) * BOARD.positions, BOARD.depth, np.uint8)
    channels = _CHANNELS.take(characters)
    # A separator lands on the square of the next character, which then overwrites it.
    squares[0] = channels[0]
    squares[_WIDTHS.take(characters[:-1]).cumsum()] = channels[1:]
    return squares.reshape(len(column), -1)


def records(cells: Mapping[str, np.ndarray], windows: np.ndarray) -> Iterator[bytes]:
    """The framed records of `[windows, cells]` arrays. Protobuf merges concatenated messages."""
    for number, window in enumerate(windows):
        own = {name: values[number] for name, values in cells.items()} | {"window": window[None]}
        parts: list[bytes | memoryview] = []
        for name, values in own.items():
            # Floats and small integers are their own wire format.
            data = _varints(values) if values.dtype == np.int64 else values
            parts += prefix(name, data), data.data
        yield from tfrecords.frame(b"".join(parts))


def _varints(values: np.ndarray) -> np.ndarray:
    unsigned = values.view(np.uint64)
    shifts = 7 * np.arange(len(_varint(int(unsigned.max()))), dtype=np.uint64)
    rests = unsigned[:, None] >> shifts
    groups = rests.astype(np.uint8) | (rests > 127).view(np.uint8) << 7
    return groups[(rests > 0) | (shifts == 0)]


def prefix(name: str, values: np.ndarray) -> bytes:
    """The bytes that make the raw `values` behind them an Example of one feature."""

    def enclose(field: int, inner: bytes) -> bytes:
        return bytes([field << 3 | 2]) + _varint(len(inner) + values.nbytes) + inner

    feature = enclose(_FLOAT_LIST if values.dtype == np.float32 else _INT64_LIST, enclose(1, b""))
    key = b"\x0a" + _varint(len(name)) + name.encode()
    return enclose(1, enclose(1, key + enclose(2, feature)))


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
