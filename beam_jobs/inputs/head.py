"""The first rows of the input as they are, for commands that work without a list of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.formats.registry import read_files
from beam_jobs.inputs.raw import HEAD_BYTES, STEP_START, Fault, Raw, Request, Spelling, is_bytes
from beam_jobs.inputs.source import first_rows
from beam_jobs.inputs.values.cells import invalid_utf8, mask, plain

_MOST_BYTES = 32 * limits.MIB


@dataclass(frozen=True)
class Head:
    """The first rows of the input, and what was found out about them.

    Bytes that are valid text come as strings, and so do all CSV cells and JSON numbers.
    """

    table: pa.Table  # without malformed rows
    files: np.ndarray  # a number for each row, which changes with its file or its own series
    has_own_series: bool  # as SequenceExamples and HDF5 groups have
    reader: Reader
    detected: dict[str, Any]
    is_whole: bool  # whether these are all the rows of the input
    spelling: Spelling
    faults: tuple[Fault, ...]  # of the malformed rows


def read_head(
    input: Input, files: Sequence[InputFile], rows: int = 10_000, names: Sequence[str] = ()
) -> Head:
    """Up to `rows` rows, fewer if they are large or if a later file has other types.

    A header is known by `names`.
    """
    request = Request(input, batch_bytes=HEAD_BYTES, hints=tuple(names))
    first, _, reader = first_rows(request, files)
    tables: list[pa.Table] = []
    numbers: list[int] = []
    faults: list[Fault] = []
    size, last_file = 0, None
    is_whole = True
    schema = pa.schema([])
    for number, raw in ((f.number, raw) for f in files for raw in read_files(request, [f])):
        table = _sound_rows(raw)
        faults += raw.faults.values()
        if not table.num_rows:
            continue
        if len(numbers) >= rows or size > _MOST_BYTES or not _fits(table, schema):
            is_whole = False
            break
        schema = pa.unify_schemas([schema, table.schema])
        tables.append(table)
        starts = np.zeros(table.num_rows, int)
        if STEP_START in raw.columns and not raw.faults:
            starts += mask(raw.columns[STEP_START])
        starts[0] |= number != last_file
        numbers += (np.cumsum(starts) + (numbers[-1] if numbers else -1)).tolist()
        last_file = number
        size += table.nbytes
    table = pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
    columns = [_readable(column.combine_chunks()) for column in table[:rows].columns]
    return Head(
        table=pa.table(columns, names=table.column_names),
        files=np.array(numbers[:rows]),
        has_own_series=STEP_START in first.columns,
        reader=reader,
        detected=dict(first.detected),
        is_whole=is_whole and len(numbers) <= rows,
        spelling=first.spelling,
        faults=tuple(faults),
    )


def _sound_rows(raw: Raw) -> pa.Table:
    table = pa.table(
        {name: plain(cells) for name, cells in raw.columns.items() if name != STEP_START}
    )
    if not raw.faults or not table.num_columns:
        return table
    return table.take(np.delete(np.arange(raw.rows), list(raw.faults)))


def _fits(table: pa.Table, schema: pa.Schema) -> bool:
    kinds = {field.name: field.type for field in schema if field.type != pa.null()}
    return all(
        field.type in (kinds.get(field.name, field.type), pa.null()) for field in table.schema
    )


def _readable(values: pa.Array) -> pa.Array:
    if is_bytes(values.type) and invalid_utf8(values) is None:
        return values.cast(pa.string())
    return values
