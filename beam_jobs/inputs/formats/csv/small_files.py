"""Small files that are alike share the large fixed cost of settling a file and of a parse."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence

import numpy as np

from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import Numbered
from beam_jobs.inputs.formats.csv.decimal import find_decimal
from beam_jobs.inputs.formats.csv.parser import Parser, total_row
from beam_jobs.inputs.formats.csv.quotes import Quotes
from beam_jobs.inputs.formats.lines import Chunk
from beam_jobs.inputs.raw import SAMPLE_BYTES


def alike_bodies(parser: Parser, files: Sequence[InputFile]) -> Iterator[bytes]:
    """The rows of each file, for as long as `parser` is what the file would get by itself."""
    request, dialect, decimal, size = parser.request, parser.dialect, parser.spelling.decimal, 0
    # With `columns` alone, each file may have a header or not.
    has_start = dialect.preamble[-1:] == "\n" if dialect.header else request.options.header is False
    is_odd = dialect.has_spare_field or dialect.is_padded or dialect.delimiter == " "
    if not has_start or is_odd or len(dialect.names) == 1 or parser.spelling.encoding != "utf-8":
        return
    for file in files:
        if size > request.batch_bytes or file.size >= SAMPLE_BYTES:
            return
        data = streams.read_head(file.path, SAMPLE_BYTES)
        text = data.decode(errors="replace")
        body = data[len(dialect.preamble.encode(errors="surrogateescape")) :]
        is_alike = text.startswith(dialect.preamble) and "\ufffd" not in text and "\0" not in text
        if not is_alike or len(data) >= SAMPLE_BYTES or body.startswith(BOM_UTF8):
            return
        # Without a comma in any cell, 1.125 is a fraction whether or not the file shows that.
        is_plain = dialect.delimiter == "," and '"' not in text and decimal != ","
        if not is_plain and find_decimal(text, dialect, request, file.path) != decimal:
            return
        if total_row(body, dialect):
            return
        size += len(body)
        yield body if body.endswith(b"\n") or not body else body + b"\n"


def parse_as_one(
    parser: Parser, files: Sequence[InputFile], bodies: list[bytes]
) -> Numbered | None:
    """None unless every line is a sound row, since only then is each row's file known."""
    data, stops = b"".join(bodies), np.cumsum(list(map(len, bodies)))
    try:
        raw = parser.parse(Chunk(data, 0, is_first=True, is_last=False))
    except DataError:  # which must name the right file
        return None
    offsets = Quotes(data, parser.dialect.delimiter, parser.dialect.has_quotes).row_offsets()
    ends = np.searchsorted(offsets, stops)
    if raw.faults or raw.rows != len(offsets) - 1 or (offsets[ends] != stops).any():
        return None
    return raw, np.repeat([file.number for file in files], np.diff(ends, prepend=0))
