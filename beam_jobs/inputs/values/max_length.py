"""`max_length`: lists of any length as their first N items, and the lengths that they had."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import SEARCH_ROWS, Fault, Raw, is_list, is_text
from beam_jobs.inputs.values import lists
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import cells_of


def _lists(column: Column, raw: Raw) -> pa.Array:
    values = cells_of(raw, column.source_names[0])
    return lists.split_text(values, raw.spelling) if is_text(values.type) else values


def settle(column: Column, raws: Iterable[Raw]) -> Column:
    """The column with its whole shape and that of an item.

    `shape` may be that of an item or of the whole; without it, the data shows an item's.
    """
    if len(column.source_names) > 1:
        raise JobError(f"{column.setting}: `max_length` reads one column, not several.")
    if column.shape is None:
        item = _usual_item(column, raws)
    else:
        item = column.shape[1:] if column.shape[:1] == (column.max_length,) else column.shape
    if (size := (column.max_length or 0) * math.prod(item)) > limits.PADDED_VALUES:
        raise JobError(
            f"{column.setting}: `max_length` pads each row to {size:,} values, and the limit is "
            f"{limits.PADDED_VALUES:,}. Lower it, or make each item a row with `input.steps`."
        )
    shape = () if column.is_length else (column.max_length or 0, *item)
    return replace(column, shape=shape, item_shape=item)


def _usual_item(column: Column, raws: Iterable[Raw]) -> tuple[int, ...]:
    rows = 0
    for raw in raws:
        values = _lists(column, raw)
        if not is_list(values.type) and values.null_count < len(values):
            raise JobError(
                f"{column.setting}: `max_length` is for lists, but the column "
                f"{column.source_names[0]!r} holds single {values.type} values."
            )
        if is_list(values.type) and (shape := lists.usual_shape(values.flatten())) is not None:
            return () if raw.spelling.wraps_values and shape == (1,) else shape
        if (rows := rows + raw.rows) > SEARCH_ROWS:
            break
    return ()


def cut(column: Column, raw: Raw, findings: Findings) -> Raw:
    """The rows with the column's source as lists of one length, or else as their lengths.

    A missing list is an empty one. The padding is any valid value, since the transform masks it.
    """
    name, item = column.source_names[0], column.item_shape
    source = _lists(column, raw)
    elements = values, counts, sizes = lists.elements_of(source)
    width = math.prod(item)
    fits = counts % width == 0
    if len(sizes) > 1:  # else the values are flat, and only `shape` divides them
        fits &= counts == sizes[0] * width
    if len(sizes) == 1 + len(item):
        for size, wanted in zip(sizes[1:], item, strict=True):
            fits &= (size == wanted) | (counts == 0)
    expected = " x ".join(map(str, ["any number", *item]))
    findings.add_all(
        ~fits,
        lambda row: Fault(
            name, source[row], f"has {lists.describe_size(elements, row)}, not {expected}"
        ),
    )
    if column.is_length:
        return replace(raw, columns={name: pa.array(counts // width)})
    offsets = np.arange(column.size)
    places = np.where(
        offsets < counts[:, None], (np.cumsum(counts) - counts)[:, None] + offsets, len(values)
    )
    padded = _with_padding(values).take(places.reshape(-1))
    for axis in reversed(column.shape or ()):
        padded = pa.FixedSizeListArray.from_arrays(padded, axis)
    return replace(raw, columns={name: padded})


def _with_padding(values: pa.Array) -> pa.Array:
    if pa.types.is_null(values.type):
        values = values.cast(pa.string())
    zero = pa.array(["0"] if is_text(values.type) else [0])
    return pa.concat_arrays([values, zero.cast(values.type)])
