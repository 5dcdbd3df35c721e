"""CSV files to chunks: a large one in parts, and many small ones as one."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import BATCH_BYTES, SAMPLE_BYTES, Part, Raw, Request, Spelling, is_text
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.base import Numbered
from beam_jobs.inputs.readers.csv.chunks import Layout, parse, total_row, unpad
from beam_jobs.inputs.readers.csv.decimal import find_decimal
from beam_jobs.inputs.readers.csv.dialect import find_dialect
from beam_jobs.inputs.readers.csv.head import Head
from beam_jobs.inputs.readers.csv.quotes import Quotes, last_row_start
from beam_jobs.inputs.readers.lines import Chunk, cut_chunks, cut_parts, too_long

_ENCODING_SAMPLE = 4 * limits.MIB


def open_head(options: Input, path: str) -> tuple[Head, Spelling] | None:
    """None for a file without a line of text."""
    data = streams.read_head(path, _ENCODING_SAMPLE)
    encoding = streams.detect_encoding(data, options.encoding)
    doubt = streams.encoding_doubt(data, encoding, options.encoding, path)
    size = SAMPLE_BYTES
    while True:
        decoder = codecs.getincrementaldecoder(encoding)(_error_handler(encoding))
        text, is_whole = decoder.decode(data[:size]), len(data) < size
        if streams.is_binary(text):
            raise DataError(
                f"{path} is not text. If it is not damaged, set `input.format` or `input.encoding`."
            )
        if all((head := Head(text, is_whole, options)).rows.values()):
            return head, replace(Spelling.given(options), encoding=encoding, doubt=doubt)
        if is_whole:
            return None
        if size >= limits.FIELD_BYTES:
            raise DataError(too_long(path, 1, limits.FIELD_BYTES))
        size *= 8
        data = streams.read_head(path, max(size, _ENCODING_SAMPLE))


def _error_handler(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "replace"


def _inspect(request: Request, path: str) -> Layout | None:
    if not (opened := open_head(request.options, path)):
        return None
    head, spelling = opened
    dialect = find_dialect(head, request.options, request.wanted or request.hints, path)
    decimal = find_decimal(head.text, dialect, request, path)
    may_group = decimal is None and dialect.delimiter == ";"
    doubt = f"{spelling.doubt} {dialect.doubt}".strip()
    spelling = replace(spelling, decimal=decimal, may_group_by_points=may_group, doubt=doubt)
    is_odd = decimal == "," or may_group or spelling.missing_values or dialect.is_padded
    is_sample = request.batch_bytes < BATCH_BYTES  # whose text settles shapes
    floats = (name for name, use in (request.wanted or {}).items() if use == "float")
    return Layout(path, dialect, spelling, frozenset(() if is_odd or is_sample else floats))


def _chunks(file: Layout, blocks: Iterable[bytes], lines: int) -> Iterator[Chunk]:
    dialect = file.dialect

    def boundary(data: bytes) -> int:
        return last_row_start(unpad(data, dialect), dialect.delimiter, dialect.has_quotes)

    return cut_chunks(blocks, boundary, dialect.newline, limits.FIELD_BYTES, file.path, lines)


def _skip(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def split(request: Request, path: str, task_bytes: int) -> list[Part]:
    file = _inspect(request, path)
    encoding = file and file.spelling.encoding or ""
    if file is None or streams.is_compressed(path) or not streams.is_bytewise(encoding):
        return [Part()]
    start = len(file.dialect.preamble.encode(encoding, _error_handler(encoding)))
    blocks = _skip(streams.read_blocks(path, min(task_bytes, limits.MIB)), start)
    return cut_parts(_chunks(file, blocks, file.dialect.preamble_lines), task_bytes, start)


def read(request: Request, path: str, part: Part) -> Iterator[Raw]:
    file = _inspect(request, path)
    if file is None:
        return
    # Each column of each batch has a fixed cost, which a wide file must spread over enough rows.
    size = request.batch_bytes * min(1 + len(request.wanted or ()) // 100, 4)
    blocks: Iterable[bytes] = streams.read_blocks(path, size, part)
    blocks = streams.to_utf8(blocks, file.spelling.encoding or "", path)
    lines = part.before
    if not part.start:
        blocks = _skip(blocks, len(file.dialect.preamble.encode(errors="surrogateescape")))
        lines = file.dialect.preamble_lines
    for chunk in _chunks(file, blocks, lines):
        raw = parse(request, file, chunk._replace(is_last=chunk.is_last and part.stop is None))
        if any(is_text(raw.columns[name].type) for name in file.floats):
            file = file._replace(floats=frozenset())  # or each chunk might be parsed twice
        yield raw


def read_together(request: Request, files: Sequence[InputFile]) -> Iterator[Numbered]:
    """As file by file, but small ones that are alike share the large fixed cost of a parse."""
    while files:
        layout = _inspect(request, files[0].path)
        bodies = list(_bodies(request, layout, files)) if layout else []
        run, files = files[: len(bodies) or 1], files[len(bodies) or 1 :]
        if layout and len(run) > 1 and (joined := _parse_joined(request, layout, bodies)):
            yield joined[0], np.repeat([file.number for file in run], joined[1])
            continue
        for file in run:
            for raw in read(request, file.path, Part()):
                yield raw, np.full(raw.rows, file.number)


def _bodies(request: Request, layout: Layout, files: Sequence[InputFile]) -> Iterator[bytes]:
    """The rows of each file, for as long as `layout` is what the file would get by itself."""
    dialect, decimal, size = layout.dialect, layout.spelling.decimal, 0
    # With `columns` alone, each file may have a header or not.
    has_start = dialect.preamble[-1:] == "\n" if dialect.header else request.options.header is False
    is_odd = dialect.has_spare_field or dialect.is_padded or dialect.delimiter == " "
    if not has_start or is_odd or len(dialect.names) == 1 or layout.spelling.encoding != "utf-8":
        return
    for file in files:
        if size > request.batch_bytes or file.size >= SAMPLE_BYTES:
            return
        data = streams.read_head(file.path, SAMPLE_BYTES)
        text = data.decode(errors="replace")
        body = data[len(dialect.preamble.encode(errors="surrogateescape")) :]
        is_alike = text.startswith(dialect.preamble) and "\ufffd" not in text and "\0" not in text
        if not is_alike or len(data) >= SAMPLE_BYTES or body.startswith(codecs.BOM_UTF8):
            return
        # Without a comma in any cell, 1.125 is a fraction whether or not the file shows that.
        is_plain = dialect.delimiter == "," and '"' not in text and decimal != ","
        if not is_plain and find_decimal(text, dialect, request, file.path) != decimal:
            return
        if total_row(body, dialect):
            return
        size += len(body)
        yield body if body.endswith(b"\n") or not body else body + b"\n"


def _parse_joined(
    request: Request, layout: Layout, bodies: list[bytes]
) -> tuple[Raw, np.ndarray] | None:
    """With each file's count of rows, which is known only if every line is a sound row."""
    data, stops = b"".join(bodies), np.cumsum(list(map(len, bodies)))
    try:
        raw = parse(request, layout, Chunk(data, layout.dialect.preamble_lines, False))
    except DataError:  # which must name the right file
        return None
    offsets = Quotes(data, layout.dialect.delimiter, layout.dialect.has_quotes).row_offsets()
    ends = np.searchsorted(offsets, stops)
    is_sound = not raw.faults and raw.rows == len(offsets) - 1 and (offsets[ends] == stops).all()
    return (raw, np.diff(ends, prepend=0)) if is_sound else None
