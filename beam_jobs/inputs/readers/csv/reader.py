"""CSV. Arrow parses it, a chunk of whole rows at a time; every cell comes out as text."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.raw import SAMPLE_BYTES, Fault, Part, Raw, Request, Spelling, locate, whole
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.csv.decimal import detect_decimal
from beam_jobs.inputs.readers.csv.dialect import Dialect, decode_head, detect_dialect
from beam_jobs.inputs.readers.csv.quotes import Quotes, last_row_start
from beam_jobs.inputs.readers.lines import Chunk, cut_chunks, cut_parts, too_long
from beam_jobs.inputs.values.cells import mask
from transforms.arrays.text import flat_bytes, from_flat_bytes

_ENCODING_SAMPLE = 4 * limits.MIB


class Layout(NamedTuple):
    path: str
    encoding: str
    dialect: Dialect
    decimal: str | None


def inspect(request: Request, path: str) -> Layout | None:
    """None for a file without a line of text."""
    head = streams.read_head(path, _ENCODING_SAMPLE)
    encoding = streams.detect_encoding(head, request.options.encoding)
    size = SAMPLE_BYTES
    while True:
        text, is_whole = decode_head(head[:size], encoding), len(head) < size
        if streams.is_binary(text):
            raise DataError(
                f"{path} is not text. If it is not damaged, set `input.format` or `input.encoding`."
            )
        if not request.options.encoding:
            streams.check_guess(head, encoding, path)
        if dialect := detect_dialect(text, is_whole, request, path):
            return Layout(path, encoding, dialect, detect_decimal(text, dialect, request, path))
        if is_whole:
            return None
        if size >= limits.FIELD_BYTES:
            raise DataError(too_long(path, 1, limits.FIELD_BYTES))
        size *= 8
        head = streams.read_head(path, max(size, _ENCODING_SAMPLE))


def _chunks(file: Layout, blocks: Iterable[bytes], lines: int) -> Iterator[Chunk]:
    dialect = file.dialect

    def boundary(data: bytes) -> int:
        return last_row_start(_unpad(data, dialect), dialect.delimiter)

    return cut_chunks(blocks, boundary, dialect.newline, limits.FIELD_BYTES, file.path, lines)


def _unpad(data: bytes, dialect: Dialect) -> bytes:
    """Moves an opening quote in front of its padding, since Arrow sees none after a space."""
    if not dialect.is_padded or b' "' not in data:
        return data
    mark = re.escape(dialect.delimiter.encode())
    field = rb"(?:^|(?<=[" + mark + rb'\r\n]))( *)"([^"]*(?:""[^"]*)*(?:"|\Z))'
    return re.sub(field, rb'"\1\2', data)


def _skip(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _preamble_lines(dialect: Dialect) -> int:
    return dialect.preamble.count(dialect.newline.decode())


def split(request: Request, path: str, task_bytes: int) -> list[Part]:
    file = inspect(request, path)
    if file is None or streams.is_compressed(path) or not streams.is_bytewise(file.encoding):
        return [Part()]
    errors = "surrogateescape" if file.encoding == "utf-8" else "replace"
    start = len(file.dialect.preamble.encode(file.encoding, errors))
    blocks = _skip(streams.read_blocks(path, min(task_bytes, limits.MIB)), start)
    return cut_parts(_chunks(file, blocks, _preamble_lines(file.dialect)), task_bytes, start)


def read(request: Request, path: str, part: Part) -> Iterator[Raw]:
    file = inspect(request, path)
    if file is None:
        return
    dialect = file.dialect
    # Each column of each batch has a fixed cost, which a wide file must spread over enough rows.
    size = request.batch_bytes * min(1 + len(request.wanted or ()) // 100, 4)
    blocks = streams.to_utf8(streams.read_blocks(path, size, part), file.encoding, path)
    lines = part.before
    if not part.start:
        blocks = _skip(blocks, len(dialect.preamble.encode(errors="surrogateescape")))
        lines = _preamble_lines(dialect)
    for chunk in _chunks(file, blocks, lines):
        yield parse(request, file, chunk._replace(is_last=chunk.is_last and part.stop is None))


def parse(request: Request, file: Layout, chunk: Chunk) -> Raw:
    dialect = file.dialect
    places = locate(request, dialect.names, file.path)
    table, faults = _parse_cells(file, chunk, sorted(set(places.values())))
    columns = {name: whole(table[str(place)]) for name, place in places.items()}
    if dialect.is_padded:
        columns = {name: _trim(cells) for name, cells in columns.items()}
    spelling = Spelling(
        file.decimal,
        request.options.missing_values or (),
        may_group_by_points=file.decimal is None and dialect.delimiter == ";",
        encoding=file.encoding,
    )
    detected = {**dialect.describe(), "decimal": file.decimal or ".", "encoding": file.encoding}
    return Raw(table.num_rows, columns, spelling, faults, detected)


def _trim(cells: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(cells.view(pa.string()), " ").view(pa.binary())
    return pc.if_else(pc.equal(trimmed, b""), None, trimmed)


def _parse_cells(
    file: Layout, chunk: Chunk, places: list[int]
) -> tuple[pa.Table, dict[int, Fault]]:
    dialect = file.dialect
    data = _unpad(chunk.data, dialect)
    if len(dialect.names) == 1 and chunk.is_last:
        data = data.rstrip(b"\r\n")
    if b'"' in data:
        _check_quotes(file, data, chunk.lines_before)
    if len(data) <= limits.FIELD_BYTES and not dialect.spare_fields:
        try:
            table = _parse_rows(data, dialect, places)
        except pa.ArrowInvalid:
            pass
        else:
            if len(dialect.names) == 1 or not _may_have_odd_rows(table, dialect, places):
                return table, {}
    return _parse_untidy(file, data, chunk.lines_before, places)


def _check_quotes(file: Layout, data: bytes, lines_before: int) -> None:
    position = Quotes(data, file.dialect.delimiter).misquoted()
    if position is not None:
        line = lines_before + data.count(file.dialect.newline, 0, position) + 1
        raise DataError(
            f"{file.path}, line {line:,}: a quote opens a field and is not closed at the field's "
            'end. The file is cut, or a quote in the text is not doubled ("", never \\").'
        )


def _parse_rows(data: bytes | np.ndarray, dialect: Dialect, places: list[int]) -> pa.Table:
    wanted, width = list(map(str, places)), len(dialect.names)
    if not len(data):
        return pa.table(dict.fromkeys(wanted, pa.nulls(0, pa.binary())))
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
            quote_char=may_have_quotes and '"',
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.binary()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _may_have_odd_rows(table: pa.Table, dialect: Dialect, places: list[int]) -> bool:
    """Whether in some row the cells that were read are all blank, or all like the header's."""
    blank = named = np.ones(table.num_rows, bool)
    for place in places:
        cells = whole(table[str(place)])
        blank = blank & ~mask(pc.greater_equal(cells, b"!"))
        name = dialect.names[place].encode(errors="surrogateescape")
        named = named & mask(pc.ends_with(cells, name))
        if not blank.any() and not named.any():
            return False
    return True


def _parse_untidy(
    file: Layout, data: bytes, lines_before: int, places: list[int]
) -> tuple[pa.Table, dict[int, Fault]]:
    """Drops blank rows, and gives Arrow only those of the right width. The others become nulls."""
    dialect = file.dialect
    width = len(dialect.names)
    quotes = Quotes(data, dialect.delimiter)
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
    is_good = is_row & (fields == width)
    if dialect.spare_fields:
        is_good &= matches(rf"{mark}{empty}[\r\n]*$")
    is_header = np.zeros(len(rows), bool)
    if dialect.header and width > 1:
        header = dialect.header.encode(errors="surrogateescape")
        spellings = [bom + header + end for bom in (b"", BOM_UTF8) for end in (b"", b"\n", b"\r\n")]
        is_header = mask(pc.is_in(rows, pa.array(spellings, rows.type)))
        is_good &= ~is_header
    table = _parse_rows(flat_bytes(rows.filter(is_good))[0], dialect, places)
    table = table.take(pa.array((np.cumsum(is_good) - 1)[is_row], mask=~is_good[is_row]))
    faults = {}
    numbers = np.cumsum(is_row) - 1
    for row in np.flatnonzero(is_row & ~is_good):
        expected = width - dialect.spare_fields * (fields[row] == width)
        reason = f"has {fields[row]} field{'s' * int(fields[row] != 1)}, not {expected}"
        if is_header[row]:
            reason = "repeats the header"
        elif fields[row] > expected:
            reason += f"; a value that holds {dialect.delimiter!r} needs quotes"
        value = data[offsets[row] : offsets[row + 1]].rstrip(b"\r\n")
        faults[int(numbers[row])] = Fault(None, value, f"line {lines[row]} {reason}")
    return table, faults
