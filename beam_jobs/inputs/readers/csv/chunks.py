"""One chunk of whole rows to columns. Arrow parses it; cells are text, or else plain floats."""

import contextlib
import re
from codecs import BOM_UTF8
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from beam_jobs import limits
from beam_jobs.config.feature import Span
from beam_jobs.errors import DataError
from beam_jobs.inputs.raw import Fault, Raw, Request, Spelling, locate, match_names, whole
from beam_jobs.inputs.readers.csv.dialect import Dialect
from beam_jobs.inputs.readers.csv.head import agree, kinds, share_values
from beam_jobs.inputs.readers.csv.quotes import Quotes
from beam_jobs.inputs.readers.lines import Chunk, too_long
from beam_jobs.inputs.values.cells import mask
from beam_jobs.inputs.values.numbers import parse_floats
from transforms.arrays.text import flat_bytes, from_flat_bytes

_TOTAL = re.compile(
    rb'(?i)\W*((grand )?(total[est]?|totaal|sum(me|a)?|gesamt))[:" ]*([,;\t|].*| -?)\d'
)
_PLAIN_QUOTES = "If quotes are plain text in this file, set `input.quoting: false`"
_MERGERS_CHECKED = 100  # in a chunk


class Layout(NamedTuple):
    path: str
    dialect: Dialect
    spelling: Spelling
    floats: frozenset[str] = frozenset()  # columns that Arrow may try to read as plain numbers
    first_step: int | None = None  # the place of a range of steps that may end early, with the row


def parse(request: Request, file: Layout, chunk: Chunk) -> Raw:
    dialect, spelling = file.dialect, file.spelling
    places = locate(request, dialect.names, file.path)
    for span in (entry for entry in request.options.steps if isinstance(entry, Span)):
        ends = match_names([span.first, span.last], dialect.names)
        if ends.get(span.last) == len(dialect.names) - 1:
            file = file._replace(first_step=ends.get(span.first))
    as_text = {place for name, place in places.items() if name not in file.floats}
    types = {p: pa.binary() if p in as_text else pa.float64() for p in sorted(places.values())}
    table, faults = _parse_cells(file, chunk, types)
    choice = request.options.total_row
    if chunk.is_last and choice != "keep" and (total := total_row(chunk.data, dialect)):
        reason = "is a total; set `input.total_row` to `skip`, or to `keep` if it is data"
        faults[table.num_rows - 1] = Fault(None, total, reason)
        if choice == "skip":
            table = table[:-1]
            del faults[table.num_rows]
    columns = {name: whole(table[str(place)]) for name, place in places.items()}
    if dialect.is_padded:
        columns = {name: _trim(cells) for name, cells in columns.items()}
    if dialect.unit_rows and chunk.lines_before == dialect.preamble_lines:
        faults |= _unit_faults(request, file, columns)
    detected = {**dialect.describe(), "decimal": spelling.decimal or "."}
    return Raw(
        table.num_rows, columns, spelling, faults, detected | {"encoding": spelling.encoding}
    )


def total_row(data: bytes, dialect: Dialect) -> bytes | None:
    """The last row, if it alone begins with a word such as Total."""
    data = data.rstrip(b"\r\n\x1a\t ,;|")
    start = data.rfind(dialect.newline) + 1
    label = len(dialect.names) > 1 and _TOTAL.match(data, start)
    if not label or re.search(rb'(?m)^[ \t",;|]*' + label[1] + rb"\b", data[:start]):
        return None
    return data[start:]


def _unit_faults(request: Request, file: Layout, columns: dict[str, pa.Array]) -> dict[int, Fault]:
    count = file.dialect.unit_rows
    rows = count + (request.options.header_rows or 1)
    reason = f"is no number; if the header goes on with units, set `input.header_rows: {rows}`"
    for name, use in (request.wanted or {}).items():
        cells = columns[name][:count]
        if use in ("float", "integer") and parse_floats(cells, file.spelling).is_bad.any():
            return {row: Fault(name, cell, reason) for row, cell in enumerate(cells)}
    return {}


def unpad(data: bytes, dialect: Dialect) -> bytes:
    """Moves an opening quote in front of its padding, since Arrow sees none after a space."""
    if not dialect.is_padded or not dialect.has_quotes or b' "' not in data:
        return data
    mark = re.escape(dialect.delimiter.encode())
    field = rb"(?:^|(?<=[" + mark + rb'\r\n]))( *)"([^"]*(?:""[^"]*)*(?:"|\Z))'
    return re.sub(field, rb'"\1\2', data)


def _unalign(data: bytes, dialect: Dialect) -> bytes:
    """Leaves one space of each run, and none at either end of a line."""
    quotes = Quotes(b"\n" + data + b"\n", " ", dialect.has_quotes)
    codes, spaces = quotes.codes, quotes.delimiters()
    firsts, lasts = spaces[codes[spaces - 1] != ord(" ")], spaces[codes[spaces + 1] != ord(" ")]
    is_kept = np.ones(len(codes), bool)
    is_kept[spaces] = False
    is_kept[firsts] = ~np.isin(codes[[firsts - 1, lasts + 1]], list(b"\r\n")).any(axis=0)
    return codes[is_kept][1:-1].tobytes()


def _trim(cells: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(cells.view(pa.string()), " ").view(pa.binary())
    return pc.if_else(pc.equal(trimmed, b""), None, trimmed)


def _parse_cells(
    file: Layout, chunk: Chunk, types: dict[int, pa.DataType]
) -> tuple[pa.Table, dict[int, Fault]]:
    dialect, places = file.dialect, list(types)
    data = (_unalign if dialect.is_aligned else unpad)(chunk.data, dialect)
    if len(dialect.names) == 1 and chunk.is_last:
        data = data.rstrip(b"\r\n")
    garbled = _check_quotes(file, data, chunk.lines_before, places)
    if len(data) <= limits.FIELD_BYTES and not dialect.has_spare_field and not len(garbled):
        with contextlib.suppress(pa.ArrowInvalid):
            table = _parse_rows(data, dialect, types)
            # Only its text tells an infinity from a number that is too large.
            floats = (table[str(place)] for place in places if types[place] == pa.float64())
            is_finite = all(pc.all(pc.is_finite(each), min_count=0).as_py() for each in floats)
            if is_finite and (
                len(dialect.names) == 1 or not _may_have_odd_rows(table, dialect, places)
            ):
                return table, {}
    if pa.float64() in types.values():
        return _parse_cells(file, chunk, dict.fromkeys(types, pa.binary()))
    return _parse_untidy(file, data, chunk.lines_before, places, garbled)


def _check_quotes(file: Layout, data: bytes, lines_before: int, places: list[int]) -> np.ndarray:
    """Refuses quotes that merge rows, and gives the rows in which they garble a wanted cell."""
    dialect = file.dialect
    if not dialect.has_quotes or b'"' not in data:
        return np.zeros(0, np.int64)

    def refuse(position: int, problem: str) -> DataError:
        line = lines_before + data.count(dialect.newline, 0, position) + 1
        return DataError(f"{file.path}, line {line:,}: a quote opens a field {problem}.")

    quotes = Quotes(data, dialect.delimiter)
    garbled = quotes.garbled()
    if (position := quotes.unclosed(garbled)) is not None:
        cause = 'The file is cut, or a quote in the text is not doubled ("", never \\")'
        raise refuse(position, f"and is not closed at the field's end. {cause}. {_PLAIN_QUOTES}")
    is_trusted = dialect.quoting or (dialect.header or "").startswith('"')
    if not is_trusted and len(dialect.names) > 1:
        for start, stop in quotes.rows_of_full_lines(len(dialect.names))[:_MERGERS_CHECKED]:
            if _are_rows(data[start:stop].decode(errors="replace"), dialect):
                advice = f"{_PLAIN_QUOTES}; if those lines are one value, `true`"
                raise refuse(start, f"and takes in lines that look like rows. {advice}")
    starts = garbled[0]
    if not len(starts):
        return starts
    offsets, marks = quotes.row_offsets(), quotes.delimiters()
    rows = np.searchsorted(offsets, starts, side="right") - 1
    fields = np.searchsorted(marks, starts) - np.searchsorted(marks, offsets[rows])
    return rows[np.isin(fields, places)]


def _are_rows(text: str, dialect: Dialect) -> bool:
    mark = re.escape(dialect.delimiter)
    if re.search(rf'(?m)(^|{mark})"[^"\n]*{mark}[^"\n]*"({mark}|\r?$)', text):
        return False  # its writer does quote, or that delimiter would be a field's end
    lines = text.replace('"', "").split("\n")
    first, *others = (kinds(line.split(dialect.delimiter)) for line in lines)
    is_prose = dialect.delimiter + " " in text and not dialect.is_padded and "n" not in first
    return not is_prose and all(
        agree(first, other) or share_values(first, other) for other in others
    )


def _parse_rows(
    data: bytes | np.ndarray, dialect: Dialect, types: dict[int, pa.DataType]
) -> pa.Table:
    wanted, width = list(map(str, types)), len(dialect.names)
    if not len(data):
        return pa.table({str(place): pa.nulls(0, kind) for place, kind in types.items()})
    if bytes(data[:3]) == BOM_UTF8:  # Arrow drops one, which would make a value depend on the cut
        data = BOM_UTF8 + bytes(data)
    may_have_quotes = not isinstance(data, bytes) or b'"' in data  # Arrow is faster without
    return arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        arrow_csv.ReadOptions(
            column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.has_quotes and may_have_quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict(zip(wanted, types.values(), strict=True)),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _may_have_odd_rows(table: pa.Table, dialect: Dialect, places: list[int]) -> bool:
    """Whether in some row the cells that were read are all blank, or all like the header's."""
    blank = named = np.ones(table.num_rows, bool)
    holds = pc.match_substring if " " in (dialect.header or "") else pc.ends_with
    for place in places:
        cells = whole(table[str(place)])
        if cells.type == pa.float64():
            blank, named = (
                blank & mask(cells.is_null()),
                named & (kinds([dialect.names[place]]) != "t"),
            )
        else:
            name = dialect.names[place].encode(errors="surrogateescape")
            blank, named = (
                blank & ~mask(pc.greater_equal(cells, b"!")),
                named & mask(holds(cells, name)),
            )
        if not blank.any() and not named.any():
            return False
    return True


def _parse_untidy(
    file: Layout, data: bytes, lines_before: int, places: list[int], garbled: np.ndarray
) -> tuple[pa.Table, dict[int, Fault]]:
    """Drops blank rows, and gives Arrow only those of the right width. The others become nulls.

    Arrow's own `invalid_row_handler` fails on a row that is not UTF-8, and knows no line numbers.
    """
    dialect = file.dialect
    width = len(dialect.names)
    quotes = Quotes(data, dialect.delimiter, dialect.has_quotes)
    offsets = quotes.row_offsets()
    rows = from_flat_bytes(quotes.codes, offsets)
    newlines = np.flatnonzero(quotes.codes == ord(dialect.newline))
    lines = lines_before + np.searchsorted(newlines, offsets[:-1]) + 1
    if (is_long := np.diff(offsets) > limits.FIELD_BYTES).any():
        raise DataError(too_long(file.path, int(lines[is_long.argmax()]), limits.FIELD_BYTES))
    fields = np.diff(np.searchsorted(quotes.delimiters(), offsets)) + 1

    def matches(pattern: str) -> np.ndarray:
        return mask(pc.match_substring_regex(rows, pattern))

    mark, empty = f"\\x{ord(dialect.delimiter):02x}", r'[ \t]*(" *")?[ \t]*'
    is_row = ~matches(rf"^{empty}({mark}{empty})*\x1a?[\r\n]*$") | (width == 1)
    if file.first_step is not None:
        lacking = np.where(fields > file.first_step, width - fields, 0).clip(0)
        delimiter, end, gap = (pa.scalar(text, rows.type) for text in (dialect.delimiter, "\n", ""))
        bare = pc.replace_substring_regex(rows, r"[\r\n]+$", "")
        rows = pc.binary_join_element_wise(bare, pc.binary_repeat(delimiter, lacking), end, gap)
        fields += lacking
    fits = fields == width
    if dialect.has_spare_field:
        fits &= matches(rf"{mark}{empty}[\r\n]*$")
    is_header = np.zeros(len(rows), bool)
    if dialect.header and width > 1:
        header = dialect.header.encode(errors="surrogateescape")
        header = (_unalign if dialect.is_aligned else unpad)(header, dialect)
        spellings = [bom + header + end for bom in (b"", BOM_UTF8) for end in (b"", b"\n", b"\r\n")]
        is_header = mask(pc.is_in(rows, pa.array(spellings, rows.type)))
    is_good = is_row & fits & ~is_header
    is_good[garbled] = False
    table = _parse_rows(
        flat_bytes(rows.filter(is_good))[0], dialect, dict.fromkeys(places, pa.binary())
    )
    table = table.take(pa.array((np.cumsum(is_good) - 1)[is_row], mask=~is_good[is_row]))
    faults = {}
    numbers = np.cumsum(is_row) - 1
    for row in np.flatnonzero(is_row & ~is_good):
        expected = width - dialect.has_spare_field * (fields[row] == width)
        reason = f"has {fields[row]} field{'s' * int(fields[row] != 1)}, not {expected}"
        if is_header[row]:
            reason = "repeats the header"
        elif fits[row]:
            reason = f"has text after a closing quote. {_PLAIN_QUOTES}"
        elif fields[row] > expected:
            reason += f"; a value that holds {dialect.delimiter!r} needs quotes"
        value = data[offsets[row] : offsets[row + 1]].rstrip(b"\r\n")
        faults[int(numbers[row])] = Fault(None, value, f"line {lines[row]} {reason}")
    return table, faults
