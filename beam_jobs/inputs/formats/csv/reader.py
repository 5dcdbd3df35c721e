"""CSV as a format among the others. Each file is settled by itself."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import lines, streams
from beam_jobs.inputs.formats.base import Numbered, Reader, even_parts
from beam_jobs.inputs.formats.csv import untidy
from beam_jobs.inputs.formats.csv.dialect import find_decimal, find_dialect
from beam_jobs.inputs.formats.csv.head import open_head
from beam_jobs.inputs.formats.csv.parser import Parser, ends_with_total
from beam_jobs.inputs.raw import HEAD_BYTES, Part, Raw, Request

_HEADER_KEYS = ("columns", "header", "header_rows", "skip_rows")


class Csv(Reader):
    name = "csv"
    suffixes = "csv|tsv|tab|psv"
    keys = (*_HEADER_KEYS, "delimiter", "encoding", "quoting", "total_row")
    is_text = True
    # Each column of a batch has a fixed cost, and waits for the GIL often. But a batch of over
    # `limits.FIELD_BYTES` would have to be searched for long rows.
    batch_scale = 3

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        return True

    def parts(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        parser = _open(request, file.path)
        return even_parts(file.size, file, size) if parser and parser.file.can_be_cut else ()

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        if parser := _open(request, path):
            yield from map(parser.parse, parser.file.chunks(request.batch_bytes, part))

    def read_files(
        self, request: Request, files: Sequence[InputFile], part: Part
    ) -> Iterator[Numbered]:
        """Reads several whole files, or a part of one.

        Small files that are alike share the large fixed cost of a dialect and of a parse.
        """
        while files:
            parser = _open(request, files[0].path) if len(files) > 1 else None
            bodies = list(_alike_bodies(parser, files)) if parser else []
            count = max(len(bodies), 1)
            run, files = files[:count], files[count:]
            if parser and count > 1 and (joined := _parse_as_one(parser, run, bodies)):
                yield joined
            else:
                yield from super().read_files(request, run, part)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        def count(head: bytes, newline: bytes) -> int:
            codes = np.frombuffer(head, np.uint8)
            is_quoted = np.logical_xor.accumulate(codes == ord('"'))
            return int(((codes == ord(newline)) & ~is_quoted).sum())

        return lines.estimate_rows(file, count)

    def narrow(self, request: Request, name: str) -> Request:
        """The request unchanged, as a decimal mark is settled by all the columns of the job."""
        return request


def _open(request: Request, path: str) -> Parser | None:
    if not (opened := open_head(request.options, path)):
        return None
    head, spelling = opened
    dialect = find_dialect(head, request, path)
    decimal = find_decimal(head.text, dialect, request, path)
    spelling = replace(
        spelling,
        decimal=decimal,
        may_group_by_points=decimal is None and dialect.delimiter == ";",
        is_decimal_found=not request.options.decimal,
    )
    rows = untidy.rows_of(dialect, head.text)
    file = lines.TextFile(
        path, spelling, rows, limits.FIELD_BYTES, dialect.newline, dialect.preamble
    )
    return Parser(request, file, dialect)


def _alike_bodies(parser: Parser, files: Sequence[InputFile]) -> Iterator[bytes]:
    """The rows of each file, for as long as `parser` is what the file would get by itself."""
    request, dialect, decimal, size = parser.request, parser.dialect, parser.spelling.decimal, 0
    # With `columns` alone, each file may have a header or not.
    has_start = dialect.preamble[-1:] == "\n" if dialect.header else request.options.header is False
    is_odd = dialect.has_spare_field or dialect.is_padded or dialect.delimiter == " "
    if not has_start or is_odd or len(dialect.names) == 1 or parser.spelling.encoding != "utf-8":
        return
    for file in files:
        if size > request.batch_bytes or file.size >= HEAD_BYTES:
            return
        data = streams.read_head(file.path, HEAD_BYTES)
        text = data.decode(errors="replace")
        body = data[len(dialect.preamble.encode(errors="surrogateescape")) :]
        is_alike = text.startswith(dialect.preamble) and "\ufffd" not in text and "\0" not in text
        if not is_alike or len(data) >= HEAD_BYTES or body.startswith(BOM_UTF8):
            return
        # Without a comma in any cell, 1.125 is a fraction whether or not the file shows that.
        is_plain = dialect.delimiter == "," and '"' not in text and decimal != ","
        if not is_plain and find_decimal(text, dialect, request, file.path) != decimal:
            return
        if ends_with_total(body, dialect):
            return
        size += len(body)
        yield body if body.endswith(b"\n") or not body else body + b"\n"


def _parse_as_one(
    parser: Parser, files: Sequence[InputFile], bodies: list[bytes]
) -> Numbered | None:
    """Parses several files as one chunk, and gives each row's file.

    None unless every line is a sound row, since only then is each row's file known.
    """
    data, stops = b"".join(bodies), np.cumsum(list(map(len, bodies)))
    try:
        raw = parser.parse(lines.Chunk(data, str, is_first=True, is_last=False))
    except DataError:  # which must name the right file
        return None
    offsets = untidy.Quotes(data, parser.dialect.delimiter, parser.dialect.has_quotes).row_offsets()
    ends = np.searchsorted(offsets, stops)
    if raw.faults or raw.rows != len(offsets) - 1 or (offsets[ends] != stops).any():
        return None
    return raw, np.repeat([file.number for file in files], np.diff(ends, prepend=0))
