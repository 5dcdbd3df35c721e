"""The first rows of the input as they are, for commands that work without a list of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import SAMPLE_BYTES, STEP_START, Raw, Request, Spelling, is_bytes
from beam_jobs.inputs.source import first_rows, read_files
from beam_jobs.inputs.values import numbers, times
from beam_jobs.inputs.values.cells import Parsed, invalid_utf8, plain, tidy
from beam_jobs.inputs.values.time_patterns import DAY_AND_MONTH

_MOST_BYTES = 32 * limits.MIB


@dataclass(frozen=True)
class Sample:
    """Bytes that are valid text come as strings, and so do all CSV cells and JSON numbers."""

    table: pa.Table  # without malformed rows
    format: str
    detected: dict[str, Any]
    header_seems_absent: bool
    is_whole: bool  # whether these are all the rows of the input
    spelling: Spelling

    def _text(self, name: str) -> pa.Array:
        return tidy(self.table[name].combine_chunks(), self.spelling)

    def has_missing(self, name: str) -> bool:
        """Of a text column read as numbers, flags or times, where NA and the like are missing."""
        return bool(self._text(name).null_count)

    def reads_as_numbers(self, name: str) -> bool:
        """Codes such as 042 do too; `reads_as_flags` is the narrower test for true and false."""
        return _is_clean(numbers.parse_floats(self._text(name), self.spelling))

    def reads_as_integers(self, name: str) -> bool:
        return _is_clean(numbers.parse_integers(self._text(name), "int64", self.spelling))

    def reads_as_flags(self, name: str) -> bool:
        return _is_clean(numbers.parse_flags(self._text(name), self.spelling))

    def time_reading(self, name: str) -> "TimeReading | None":
        """None unless all values of the text column are times."""
        text = self._text(name)
        seen = times.survey(text, self.spelling)
        day_first = seen.day_first > 0
        if not _is_clean(times.parse_times(text, self.spelling, day_first=day_first)):
            return None
        if seen.label != DAY_AND_MONTH.label:
            return TimeReading(seen.label or "%Y-%m-%d", is_ambiguous=False)
        is_ambiguous = bool(seen.doubtful) and not (seen.day_first or seen.month_first)
        return TimeReading("%d/%m/%Y" if day_first else "%m/%d/%Y", is_ambiguous)


@dataclass(frozen=True)
class TimeReading:
    date_format: str  # the order of the date's fields; a job needs no `format` to read it
    is_ambiguous: bool  # unless no sampled row shows whether the day or the month is first


def _is_clean(parsed: Parsed) -> bool:
    has_values = parsed.values.null_count < len(parsed.values)
    return has_values and not any(flags.any() for flags, _ in parsed.problems)


def sample_input(input: Input, files: Sequence[InputFile], rows: int = 10_000) -> Sample:
    """Up to `rows` rows, fewer if they are large or if a later file has other types."""
    request = Request(input, batch_bytes=SAMPLE_BYTES)
    first, _ = first_rows(request, files)
    tables: list[pa.Table] = []
    count = size = 0
    is_whole = True
    schema = pa.schema([])
    for raw in read_files(request, files):
        table = _sound_rows(raw)
        if not table.num_rows:
            continue
        if count >= rows or size > _MOST_BYTES or not _fits(table, schema):
            is_whole = False
            break
        schema = pa.unify_schemas([schema, table.schema])
        tables.append(table)
        count, size = count + table.num_rows, size + table.nbytes
    table = pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
    columns = [_readable(column.combine_chunks()) for column in table[:rows].columns]
    detected = dict(first.detected)
    return Sample(
        table=pa.table(columns, names=table.column_names),
        format=detected["format"],
        header_seems_absent=detected.pop("header_seems_absent", False),
        detected=detected,
        is_whole=is_whole and count <= rows,
        spelling=first.spelling,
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
