"""The bytes of `tf.io.serialize_tensor`, without TensorFlow: a header, and then raw values."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import to_numpy
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings.specs import TENSOR_TYPES

# A TensorProto's dtype, its shape with a size for each axis, and the length of its content.
_VARINT = r"[\x80-\xff]{0,8}[\x00-\x7f]"
_AXIS = rf"\x12[\x02-\x0a]\x08({_VARINT})"
_HEADER = rf"\x08[\x00-\x7f]\x12[\x00-\x7f](?:{_AXIS.replace('(', '(?:')})*\x22{_VARINT}"
_HEADER_BYTES = 144
_NO_ROWS = rf"\x08[\x00-\x7f]\x12[\x00-\x7f]\x12\x00(?:{_AXIS})*"  # a size of 0 is left out


def tensor_form(data: bytes) -> tuple[str, tuple[int, ...]] | None:
    """The dtype and the shape; None if `data` is no serialized tensor of numbers."""
    header = re.match(_HEADER.encode(), data)
    if header is None or data[1] not in TENSOR_TYPES:
        return None
    sizes = re.findall(_AXIS.encode(), data[4 : 4 + data[3]])
    shape = tuple(sum((byte & 127) << 7 * n for n, byte in enumerate(size)) for size in sizes)
    dtype = TENSOR_TYPES[data[1]]
    is_whole = len(data) - header.end() == math.prod(shape) * np.dtype(dtype).itemsize
    return (dtype, shape) if is_whole else None


def unpack_steps(
    name: str, cells: pa.Array, step_shape: tuple[int, ...], findings: Findings
) -> pa.Array:
    """Tensors whose first axis is time, each as one flat list."""
    episodes, counts = [], np.zeros(len(cells), np.int64)
    for row, cell in enumerate(cells.to_pylist()):
        values = cell if isinstance(cell, list) else [cell] * (cell is not None)
        if not values or re.fullmatch(_NO_ROWS.encode(), values[0]):
            continue
        form = tensor_form(values[0]) if len(values) == 1 else None
        if form and form[1] and form[1][1:] == step_shape:
            counts[row] = math.prod(form[1])
            size = counts[row] * np.dtype(form[0]).itemsize
            episodes.append(np.frombuffer(values[0], form[0], offset=len(values[0]) - size))
        else:
            shape = ", ".join(["steps", *map(str, step_shape)])
            reason = f"is not one tensor of the shape [{shape}]; see `shape`"
            findings.add(row, Fault(name, list(form[1]) if form else None, reason))
    flat = pa.array(np.concatenate(episodes)) if episodes else pa.nulls(0)
    return pa.LargeListArray.from_arrays(offsets(counts), flat)


def unpack(column: Column, cells: pa.Array, findings: Findings) -> np.ndarray:
    """`[rows, column.size]` values. Rows of one length and one header are unpacked together."""
    values = np.zeros((len(cells), column.size), column.stored_dtype)
    heads = pc.extract_regex(pc.binary_slice(cells, 0, _HEADER_BYTES), f"^(?P<header>{_HEADER})")
    headers = to_numpy(pc.dictionary_encode(heads.flatten()[0], "encode").indices)
    lengths = to_numpy(pc.binary_length(cells))
    kinds = lengths.astype(np.int64) * len(cells) + headers
    order = np.argsort(kinds, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(cells) else ():
        form, wanted = tensor_form(cells[rows[0]].as_py() or b""), column.shape or ()
        is_bad = np.ones(len(rows), bool)
        if form is None:
            reason = "is not a tensor of numbers from `tf.io.serialize_tensor`"
        elif math.prod(form[1]) != column.size or (
            len(form[1]) == len(wanted) and form[1] != wanted
        ):
            reason = f"is a tensor of the shape {list(form[1])}, not {list(wanted)}; see `shape`"
        else:
            data = flat_bytes(cells.take(rows))[0].reshape(len(rows), -1)
            own = data[:, -column.size * np.dtype(form[0]).itemsize :].copy().view(form[0])
            with np.errstate(all="ignore"):
                values[rows] = own
            is_float = values.dtype.kind == "f"
            is_lost = np.isinf(values[rows]) > np.isinf(own) if is_float else values[rows] != own
            is_bad = np.asarray(is_lost.any(axis=1))
            reason = f"has {form[0]} values that {values.dtype} cannot hold; see `dtype`"
        for row in rows[is_bad].tolist():
            findings.add(row, Fault(column.source_names[0], f"{lengths[row]} bytes", reason))
    return values
