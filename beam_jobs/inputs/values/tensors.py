"""The bytes of `tf.io.serialize_tensor`, without TensorFlow: a header, and then raw values."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import mask, to_numpy
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings.specs import TENSOR_TYPES, Form

# The numbers of the fields of TensorProto, TensorShapeProto and its Dim.
_DTYPE, _SHAPE, _CONTENT, _AXIS, _SIZE = 1, 2, 4, 2, 1


def tensor_form(data: bytes) -> Form | None:
    """The dtype and the shape; None if `data` is no serialized tensor of numbers."""
    from google.protobuf.message import DecodeError

    try:
        tensor = dict(_fields(data))
        axes = [axis for number, axis in _fields(tensor[_SHAPE]) if number == _AXIS]
        shape = tuple(operator.index(dict(_fields(axis)).get(_SIZE, 0)) for axis in axes)
        dtype, content = TENSOR_TYPES[tensor[_DTYPE]], tensor.get(_CONTENT, b"")
        is_whole = len(content) == math.prod(shape) * np.dtype(dtype).itemsize
    except (DecodeError, KeyError, TypeError):
        return None
    return Form(dtype, shape) if is_whole and data.endswith(content) else None


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """A TensorProto's fields by number, since importing its class takes all of TensorFlow."""
    from google.protobuf import empty_pb2, unknown_fields

    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(field.field_number, field.data) for field in fields]


def unpack_steps(
    name: str, cells: pa.Array, step_shape: tuple[int, ...], findings: Findings
) -> pa.Array:
    """Tensors whose first axis is time, each as one flat list."""
    episodes, counts = [], np.zeros(len(cells), np.int64)
    for row, cell in enumerate(cells.to_pylist()):
        values = cell if isinstance(cell, list) else [cell] * (cell is not None)
        form = tensor_form(values[0]) if len(values) == 1 else None
        if not values or (form and form.shape[:1] == (0,)):
            continue
        if form and form.shape and form.shape[1:] == step_shape:
            counts[row] = math.prod(form.shape)
            size = counts[row] * np.dtype(form.dtype).itemsize
            episodes.append(np.frombuffer(values[0], form.dtype, offset=len(values[0]) - size))
        else:
            shape = ", ".join(["steps", *map(str, step_shape)])
            reason = f"is not one tensor of the shape [{shape}]; see `shape`"
            findings.add(row, Fault(name, list(form.shape) if form else None, reason))
    flat = pa.array(np.concatenate(episodes)) if episodes else pa.nulls(0)
    return pa.LargeListArray.from_arrays(offsets(counts), flat)


def unpack(column: Column, cells: pa.Array, findings: Findings) -> np.ndarray:
    """`[rows, column.size]` values. Rows of one length and one header are unpacked together."""
    values = np.zeros((len(cells), column.size), column.stored_dtype)
    lengths, wanted = to_numpy(pc.binary_length(cells)), column.shape or ()
    for rows, form in _alike(cells, lengths):
        is_bad = np.ones(len(rows), bool)
        if form is None:
            reason = "is not a tensor of numbers from `tf.io.serialize_tensor`"
        elif math.prod(form.shape) != column.size or (
            len(form.shape) == len(wanted) and form.shape != wanted
        ):
            reason = f"is a tensor of the shape {list(form.shape)}, not {list(wanted)}; see `shape`"
        else:
            data = flat_bytes(cells.take(rows))[0].reshape(len(rows), -1)
            own = data[:, -column.size * np.dtype(form.dtype).itemsize :].copy().view(form.dtype)
            with np.errstate(all="ignore"):
                values[rows] = own
            is_float = values.dtype.kind == "f"
            is_lost = np.isinf(values[rows]) > np.isinf(own) if is_float else values[rows] != own
            is_bad = np.asarray(is_lost.any(axis=1))
            reason = f"has {form.dtype} values that {values.dtype} cannot hold; see `dtype`"
        for row in rows[is_bad].tolist():
            findings.add(row, Fault(column.source_names[0], f"{lengths[row]} bytes", reason))
    return values


def _alike(cells: pa.Array, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, Form | None]]:
    """The rows that have one length and one header, with their form."""
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        while len(rows):
            first = cells[rows[0]].as_py() or b""
            if (form := tensor_form(first)) is None:
                yield rows[:1], None
                rows = rows[1:]
                continue
            header = first[: len(first) - math.prod(form.shape) * np.dtype(form.dtype).itemsize]
            is_alike = mask(pc.starts_with(cells.take(rows), header))
            yield rows[is_alike], form
            rows = rows[~is_alike]
