"""Arrays to tf.train.Example records, a whole batch at a time.

The protobuf wire format is written directly. That keeps the order of features fixed, so equal data
gives equal bytes, and small integers are never widened to 64 bits on the way.
"""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

# The first byte of a length-delimited field, by its number.
_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"
_LIST_FIELDS = {"float32": _FIELD_2, "int64": _FIELD_3}  # anything else is a bytes_list

# Bytes that are the same in every record, or that differ. Their total length goes likewise.
Parts = list[bytes | memoryview | pa.Array]
Length = int | np.ndarray
Columns = Mapping[str, tuple[str, np.ndarray | pa.Array]]


def serialize(columns: Columns, records: int) -> tuple[Parts, np.ndarray]:
    """From each feature's stored dtype and values to the parts of each Example, and its length.

    They are not joined yet, so that the values are copied only once, into their frames.
    """
    parts: Parts = []
    total: Length = 0
    for name, (dtype, values) in columns.items():
        value = _field(_LIST_FIELDS.get(dtype, _FIELD_1), *_value_list(dtype, values, records))
        key_parts, key_length = _field(_FIELD_1, [name.encode()], len(name.encode()))
        value_parts, value_length = _field(_FIELD_2, *value)
        entry, length = _field(_FIELD_1, key_parts + value_parts, key_length + value_length)
        parts += entry
        total = total + length
    parts, total = _field(_FIELD_1, parts, total)
    return parts, np.broadcast_to(total, records)


def join(parts: Parts) -> pa.Array:
    """Each record's parts as one value."""
    if not any(isinstance(part, pa.Array) for part in parts):  # one record
        data = np.frombuffer(bytearray().join(parts), np.uint8)
        return from_flat_bytes(data, np.array([0, len(data)]))
    arguments: list[pa.Array | pa.Scalar] = []
    for differ, group in itertools.groupby(parts, lambda part: isinstance(part, pa.Array)):
        some = list(group)
        arguments += some if differ else [pa.scalar(b"".join(some), pa.large_binary())]
    return pc.binary_join_element_wise(*arguments, pa.scalar(b"", pa.large_binary()))


def fixed_width(values: np.ndarray, records: int) -> pa.Array:
    """The bytes of `values`, in equal shares."""
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return from_flat_bytes(data, np.arange(records + 1) * (len(data) // records))


def shares(values: np.ndarray, records: int) -> pa.Array | memoryview:
    """`fixed_width` as a part. For one record, making an Arrow array costs more than it saves."""
    if records > 1:
        return fixed_width(values, records)
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def empty_text(count: int) -> pa.Array:
    return pa.nulls(count, pa.large_binary())


def _value_list(dtype: str, values: np.ndarray | pa.Array, records: int) -> tuple[Parts, Length]:
    if dtype == "string":
        data, bounds = flat_bytes(values)
        each, _ = _field(_FIELD_1, [from_flat_bytes(data, bounds)], np.diff(bounds))
        return _regroup(join(each), records)
    if dtype != "int64":
        little_endian = values.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
        return _field(_FIELD_1, [shares(little_endian, records)], little_endian.nbytes // records)
    if values.dtype == bool or (values.min() >= 0 and values.max() < 128):
        small = values.astype(np.uint8, copy=False)
        return _field(_FIELD_1, [shares(small, records)], values.size // records)
    return _field(_FIELD_1, *_regroup(_varints(values.reshape(-1)), records))


def _regroup(values: pa.Array, records: int) -> tuple[Parts, Length]:
    data, bounds = flat_bytes(values)
    bounds = np.ascontiguousarray(bounds[:: len(values) // records])
    return [from_flat_bytes(data, bounds)], np.diff(bounds)


def _field(tag: bytes, parts: Parts, length: Length) -> tuple[Parts, Length]:
    if isinstance(length, np.ndarray) and length.min() < length.max():
        prefix = _varints(length)
        return [tag, prefix, *parts], 1 + np.diff(flat_bytes(prefix)[1]) + length
    constant = length if isinstance(length, int) else int(length[0])
    header = tag + _varint(constant)
    return [header, *parts], len(header) + constant


@functools.lru_cache(1 << 14)
def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _varints(values: np.ndarray) -> pa.Array:
    """Encodes varints: seven bits to a byte, lowest first; the high bit says that more follow."""
    rest = values.astype(np.int64).view(np.uint64) if values.dtype.kind == "i" else values.copy()
    width = len(_varint(int(rest.max())))
    rest = rest.astype(np.min_scalar_type(rest.max()), copy=False)
    groups = np.empty((len(rest), width), np.uint8)
    lengths = np.ones(len(rest), np.uint8)
    for place in range(width):
        has_more = (rest > 127).view(np.uint8)
        groups[:, place] = rest.astype(np.uint8) | (has_more << 7)
        lengths += has_more
        rest >>= 7
    if lengths.min() == width:
        return fixed_width(groups, len(groups))
    return from_flat_bytes(groups[np.arange(width) < lengths[:, None]], offsets(lengths))
