"""`decode`: bytes that hold numbers, as little-endian values, a tensor or an image."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import FILE, Fault, Raw, is_list, is_text
from beam_jobs.inputs.values import images, lists, tensors
from beam_jobs.inputs.values.batch import NO_LOGARITHM, Findings
from beam_jobs.inputs.values.cells import cells_of, is_present, lengths_of, to_numpy
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_LOOKED_AT = 2000


def _elements(column: Column, raw: Raw) -> lists.Elements:
    name = column.source_names[0]
    values = cells_of(raw, name)
    if is_list(values.type) and values.type.value_type == pa.uint8():  # as HDF5 keeps a JPEG
        values = from_flat_bytes(to_numpy(values.flatten()), offsets(lengths_of(values)))
    elements = lists.elements_of(values)
    cells = elements.values
    if cells.null_count == len(cells):
        cells = pa.nulls(len(cells), pa.large_binary())
    if not is_text(cells.type):
        raise JobError(
            f"{column.setting}: `decode` needs bytes, but the column {name!r} holds "
            f"{cells.type} values. Remove `decode`."
        )
    return elements._replace(values=cells.cast(pa.large_binary()))


def present_cells(column: Column, raw: Raw) -> tuple[pa.Array, pa.Array | None]:
    """The cells that are not null, those in lists too, and the files that they are in."""
    cells, counts, _ = _elements(column, raw)
    rows = np.repeat(np.arange(raw.rows), counts)[is_present(cells)]
    return cells.drop_null(), raw.columns[FILE].take(rows) if FILE in raw.columns else None


def _first_cells(column: Column, raws: Iterable[Raw]) -> Iterator[tuple[pa.Array, pa.Array | None]]:
    for cells, files in (present_cells(column, raw) for raw in raws):
        if len(cells):
            yield cells[:_LOOKED_AT], files and files[:_LOOKED_AT]


def settle(column: Column, raws: Iterable[Raw]) -> Column:
    """The column with the shape and the packed type that its first values have."""
    if column.is_image:
        return images.settle(column, _first_cells(column, raws))
    if column.shape is not None and (column.packed_dtype or column.decode == "tensor"):
        return column
    cells, _ = next(_first_cells(column, raws), (pa.array([], pa.binary()), None))
    if column.decode == "tensor":
        shapes = Counter(form[1] for form in map(tensors.tensor_form, cells.to_pylist()) if form)
        if not shapes:
            raise DataError(
                f"{column.setting}: the column {column.source_names[0]!r} holds no tensor of "
                "numbers from `tf.io.serialize_tensor`. For bare values, use `decode: raw`."
            )
        return replace(column, shape=shapes.most_common(1)[0][0])
    lengths = Counter(pc.binary_length(cells).to_pylist())
    if not lengths:
        raise JobError(f"{column.setting}: `decode` needs bytes, and the column has no values.")
    if column.shape is not None:
        is_narrow = lengths[column.size] > lengths[4 * column.size]
        return replace(column, packed_dtype="uint8" if is_narrow else "float32")
    ((length, _),) = lengths.most_common(1)
    if not column.packed_dtype:
        raise JobError(
            f"{column.setting}: {length} raw bytes may hold values of any type. "
            "Give `dtype` or `shape`."
        )
    return replace(column, shape=(max(length // np.dtype(column.packed_dtype).itemsize, 1),))


def unpack(column: Column, raw: Raw, findings: Findings) -> pa.Array:
    """All values of the column, row by row."""
    name, elements = column.source_names[0], _elements(column, raw)
    cells, misfits = lists.fixed_width(elements, ())
    reason = f"is a list, and `decode` reads one value{lists.STEPS_ADVICE}"
    findings.add_all(misfits, lambda row: Fault(name, lists.describe_size(elements, row), reason))
    if not column.may_be_missing:
        findings.add_all(~is_present(cells), lambda _: Fault(name, None, "is missing"))
    is_absent = ~is_present(cells) & ~findings.is_bad
    findings.is_bad |= is_absent  # for now, so that the decoders pass over them
    values = _decode(column, cells, raw, findings)
    findings.is_bad &= ~is_absent
    mask = is_absent.repeat(column.size) if is_absent.any() else None
    return pa.array(values.reshape(-1), mask=mask)


def _decode(column: Column, cells: pa.Array, raw: Raw, findings: Findings) -> np.ndarray:
    if column.is_image:
        return images.unpack(column, cells, raw.columns.get(FILE), findings)
    name = column.source_names[0]
    values = (tensors.unpack if column.decode == "tensor" else _unpack_raw)(column, cells, findings)
    if values.dtype.kind == "f":
        bad = ~np.isfinite(values) if column.must_be_finite else np.isnan(values)
        findings.add_all(
            np.asarray(bad.any(axis=1)),
            lambda row: Fault(name, values[row][bad[row]][0], "is not a finite number"),
        )
    if column.is_logged:
        is_low = np.asarray((values <= -1).any(axis=1))
        findings.add_all(is_low, lambda row: Fault(name, values[row].min(), NO_LOGARITHM))
    return values


def _unpack_raw(column: Column, cells: pa.Array, findings: Findings) -> np.ndarray:
    dtype = np.dtype("uint8" if column.stored_dtype == "bool" else column.stored_dtype)
    expected = column.size * dtype.itemsize
    lengths = to_numpy(pc.binary_length(cells))
    fits = lengths == expected
    reason = f"is not the {expected} bytes of {column.size} {dtype} values; see `shape` and `dtype`"
    source = column.source_names[0]
    findings.add_all(~fits, lambda row: Fault(source, f"{lengths[row]} bytes", reason))
    if fits.all():
        data = flat_bytes(cells)[0]
    else:
        data = np.zeros((len(cells), expected), np.uint8)
        data[fits] = flat_bytes(cells.filter(fits))[0].reshape(-1, expected)
    values = np.require(data.reshape(-1).view(dtype), requirements="A").reshape(-1, column.size)
    return values != 0 if column.stored_dtype == "bool" else values
