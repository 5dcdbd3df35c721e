"""Chunks of whole rows to columns. Arrow parses them; cells are text, codes or plain floats."""

import functools
import re
from codecs import BOM_UTF8
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from beam_jobs import limits
from beam_jobs.config.feature import Span
from beam_jobs.inputs.formats.csv import untidy
from beam_jobs.inputs.formats.csv.dialect import CsvDialect
from beam_jobs.inputs.formats.csv.head import kinds
from beam_jobs.inputs.formats.lines import Chunk, TextFile
from beam_jobs.inputs.raw import (
    BATCH_BYTES,
    Fault,
    Raw,
    Request,
    locate,
    match_names,
    whole,
)
from beam_jobs.inputs.values.cells import mask, plain
from beam_jobs.inputs.values.numbers import parse_floats

_TOTAL = re.compile(
    rb'(?i)\W*((grand )?(total[est]?|totaal|sum(me|a)?|gesamt))[:" ]*([,;\t|].*| -?)\d'
)


class Parser:
    """Parses the rows of one CSV file."""

    def __init__(self, request: Request, file: TextFile, dialect: CsvDialect) -> None:
        self.request, self.file, self.dialect, self.spelling = request, file, dialect, file.spelling

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        """The place of each wanted column.

        They are not sought before there is a chunk, since a damaged file lacks columns for another
        reason.
        """
        return locate(self.request, self.dialect.names, self.file.path)

    @functools.cached_property
    def _floats(self) -> set[int]:
        """The places that Arrow may try to read as numbers. The head's text settles shapes."""
        spelling, uses = self.spelling, self.request.wanted or {}
        is_odd = spelling.decimal == "," or spelling.may_group_by_points or spelling.missing_values
        if is_odd or self.dialect.is_padded or self.request.batch_bytes < BATCH_BYTES:
            return set()
        return self._places_of({name for name, use in uses.items() if use == "float"})

    @functools.cached_property
    def _coded(self) -> set[int]:
        return set() if self.dialect.is_padded else self._places_of(self.request.coded)

    def _places_of(self, names: Collection[str]) -> set[int]:
        """The places of `names`, but for those that the job also reads under another spelling."""
        others = {place for name, place in self._places.items() if name not in names}
        return set(self._places.values()) - others

    def parse(self, chunk: Chunk) -> Raw:
        dialect, spelling = self.dialect, self.spelling
        table, faults = self._cells(chunk)
        choice = self.request.options.total_row
        if chunk.is_last and choice != "keep" and ends_with_total(chunk.data, dialect):
            reason = "is a total; set `input.total_row` to `skip`, or to `keep` if it is data"
            faults[table.num_rows - 1] = Fault(None, None, reason, "input.total_row", "skip")
            if choice == "skip":
                table = table[:-1]
                del faults[table.num_rows]
        columns = {name: whole(table[str(place)]) for name, place in self._places.items()}
        if dialect.is_padded:
            columns = {name: _trim(cells) for name, cells in columns.items()}
        if dialect.unit_rows and chunk.is_first:
            faults |= self._unit_faults(columns)
        detected = dialect.describe() | {
            "decimal": spelling.decimal or ".",
            "encoding": spelling.encoding,
        }
        return Raw(table.num_rows, columns, spelling, faults, detected, self._hint(table.num_rows))

    def _cells(self, chunk: Chunk) -> tuple[pa.Table, dict[int, Fault]]:
        dialect, path, read = self.dialect, self.file.path, list(self._places.values())
        data = untidy.without_spacing(chunk.data, dialect)
        if len(dialect.names) == 1 and chunk.is_last:
            data = data.rstrip(b"\r\n")
        chunk = chunk._replace(data=data)
        has_quotes = dialect.has_quotes and b'"' in data  # Arrow is faster without
        garbled = untidy.check_quotes(chunk, dialect, read, path) if has_quotes else []
        if len(data) <= limits.FIELD_BYTES and not dialect.has_spare_field and not garbled:
            table = self._tidy_cells(data, has_quotes)
            if table is None and self._floats:
                self._floats.clear()  # for good, or each chunk might be parsed twice
                table = self._tidy_cells(data, has_quotes)
            if table is not None:
                return table, {}
        sound, places, faults = untidy.sift(chunk, dialect, garbled, self._fewest_fields(), path)
        return self._in_arrow(sound, has_quotes).take(places), faults

    def _tidy_cells(self, data: bytes, has_quotes: bool) -> pa.Table | None:
        """The cells as Arrow parses them; None if some row needs a closer look."""
        try:
            table = self._in_arrow(data, has_quotes, self._floats)
        except pa.ArrowInvalid:
            return None
        # Only its text tells an infinity from a number that is too large.
        chunks = [chunk for place in self._floats for chunk in table[str(place)].chunks]
        is_finite = pc.all(
            pc.is_finite(pa.chunked_array(chunks, pa.float64())), min_count=0
        ).as_py()
        return table if is_finite and not self._may_have_odd_rows(table) else None

    def _in_arrow(
        self, data: bytes | np.ndarray, has_quotes: bool, floats: Collection[int] = ()
    ) -> pa.Table:
        types = {str(place): pa.binary() for place in sorted(self._places.values())}
        types |= {str(place): pa.float64() for place in floats}
        types |= {str(place): pa.dictionary(pa.int32(), pa.binary()) for place in self._coded}
        if not len(data):
            return pa.schema(types).empty_table()
        if bytes(data[:3]) == BOM_UTF8:  # Arrow drops one, so that a value would depend on the cut
            data = BOM_UTF8 + bytes(data)
        names = list(map(str, range(len(self.dialect.names))))
        return arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _may_have_odd_rows(self, table: pa.Table) -> bool:
        """Whether in some row the cells that were read are all blank, or all like the header's."""
        if len(self.dialect.names) == 1:
            return False
        blank, named = np.ones((2, table.num_rows), bool)
        holds = pc.match_substring if " " in (self.dialect.header or "") else pc.ends_with
        for place in dict.fromkeys((*self._floats, *self._places.values())):  # the quickest first
            cells, name = plain(whole(table[str(place)])), self.dialect.names[place]
            if place in self._floats:
                blank &= mask(cells.is_null())
                named &= kinds([name]) != "t"
            else:
                blank &= ~mask(pc.greater_equal(cells, b"!"))
                named &= mask(holds(cells, name.encode(errors="surrogateescape")))
            if not blank.any() and not named.any():
                return False
        return True

    def _fewest_fields(self) -> int:
        """The fewest fields that a row may have.

        A range of steps that reaches the last column may end early, with the row.
        """
        names = self.dialect.names
        for span in (entry for entry in self.request.options.steps if isinstance(entry, Span)):
            ends = match_names([span.first, span.last], names)
            if span.first in ends and ends.get(span.last) == len(names) - 1:
                return ends[span.first] + 1
        return len(names)

    def _unit_faults(self, columns: dict[str, pa.Array]) -> dict[int, Fault]:
        count = self.dialect.unit_rows
        rows = count + (self.request.options.header_rows or 1)
        reason = f"is no number; if the header goes on with units, set `input.header_rows: {rows}`"
        uses = self.request.wanted or {}
        for name, cells in columns.items():
            is_bad = parse_floats(plain(cells[: count + 20]), self.spelling).is_bad
            is_numeric = uses[name] in ("float", "integer") if uses else not is_bad[count:].any()
            if is_numeric and is_bad[:count].any():
                fault = Fault(name, None, reason, "input.header_rows", rows)
                return {row: fault._replace(value=cells[row]) for row in range(count)}
        return {}

    def _hint(self, rows: int) -> str:
        if not rows and self.dialect.header is not None:
            return (
                f"{self.file.path}, line {self.dialect.skipped_lines + 1}: there is a header, but "
                "no rows below it. If that line is data, set `input.header: false`."
            )
        if self.dialect.header_seems_absent:
            return "Its first row looks like data: set `input.header: false` or `input.columns`."
        if rows and len(self._places) == 1:
            return "It reads as one column: see `input.delimiter` and `input.skip_rows`."
        return ""


def ends_with_total(data: bytes, dialect: CsvDialect) -> bool:
    """Whether the last row alone begins with a word such as Total."""
    data = data.rstrip(b"\r\n\x1a\t ,;|")
    start = data.rfind(dialect.newline) + 1
    label = len(dialect.names) > 1 and _TOTAL.match(data, start)
    return bool(label and not re.search(rb'(?m)^[ \t",;|]*' + label[1] + rb"\b", data[:start]))


def _trim(cells: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(cells.view(pa.string()), " ").view(pa.binary())
    return pc.if_else(pc.equal(trimmed, b""), None, trimmed)
