"""Plain text, in which a document is a file, a line or a paragraph."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.config.rows import TEXT
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import lines, streams
from beam_jobs.inputs.formats.base import Reader, even_parts
from beam_jobs.inputs.raw import Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.rows.tokens import document_limit, too_long
from beam_jobs.transforms.arrays.text import from_flat_bytes

_GROWTH = 4  # batches are smaller by this, as each byte may become a row
_BLANK_LINES = r"\r?\n(?:[ \t\r]*\n)+"
_TO_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")


class PlainText(Reader):
    name = "text"
    keys = ("document", "encoding")
    is_text = True

    def is_implied_by(self, options: Input) -> bool:
        return options.is_prose

    def parts(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        _, text = _open(request.options, file.path)
        return even_parts(file.size, file, size) if text and text.can_be_cut else ()

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        options, size = request.options, request.batch_bytes // _GROWTH
        spelling, text = _open(options, path)
        document = options.document or "file"
        blank = Raw(1, {}, spelling, {}, {"encoding": spelling.encoding, "document": document})
        if text is None:
            yield _whole_file(blank, path, document_limit(options.tokenize))
            return
        for data, _, is_first, is_last in text.chunks(size, part):
            data = data[3:] if is_first and data.startswith(codecs.BOM_UTF8) else data
            if document == "line" and (end := data.find(b"\n")) > size:  # too long to copy
                line = memoryview(data)[: end - (data[end - 1] == ord("\r"))]
                yield replace(blank, columns={TEXT: _one(line)})
                data = data[end + 1 :]
            if document == "file":
                piece = {TEXT: _one(data)}
                yield replace(
                    blank, columns=piece, continues=not is_first, is_unfinished=not is_last
                )
            else:
                documents = _lines(data) if document == "line" else _paragraphs(data)
                yield replace(blank, rows=len(documents), columns={TEXT: documents})

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        documents = {"line": _lines, "paragraph": _paragraphs}.get(request.options.document or "")
        if documents is None:
            return 1
        return lines.estimate_rows(file, lambda head, _: len(documents(head)))


def _open(options: Input, path: str) -> tuple[Spelling, lines.TextFile | None]:
    """The file's spelling and its TextFile, which is None where the file can only be read whole."""
    spelling = lines.spelling_of(streams.read_head(path, 4), options)
    rows = _rows(options)
    if rows is None:
        return spelling, None
    return spelling, lines.TextFile(path, spelling, rows, limits.INPUT_RECORD_BYTES)


def _rows(options: Input) -> lines.RowSeparator | None:
    """The places at which text can be cut without a change to any document or token."""
    if options.document == "line":
        return lines.RowSeparator(re.compile(rb"\n(?=[\s\S])"), lambda data: data.rfind(b"\n") + 1)
    if options.document == "paragraph":
        return lines.RowSeparator(
            re.compile(rb"\n[ \t\r]{0,999}\n(?=[\s\S])"), _after_last_blank_line
        )
    if options.tokenize is None or options.tokenize.file:
        return None
    if options.tokenize.by == "words":
        return lines.RowSeparator(re.compile(rb"\S(?=[ \t\n])"), _after_last_word)
    return lines.RowSeparator(re.compile(rb"[\s\S](?=[^\x80-\xbf])"), _before_last_character)


def _after_last_blank_line(data: bytes) -> int:
    return found.end() if (found := _TO_LAST_BLANK_LINE.match(data)) else 0


def _after_last_word(data: bytes) -> int:
    return len(data[: max(map(data.rfind, b" \t\n")) + 1].rstrip())


def _before_last_character(data: bytes) -> int:
    return len(data) - len(re.findall(rb"(?s).[\x80-\xbf]{0,3}", data[-4:])[-1])


def _whole_file(blank: Raw, path: str, limit: int) -> Raw:
    data = lines.read_whole(path, blank.spelling, limit)
    if len(data) > limit:
        fault = Fault(TEXT, bytes(data[:80]), too_long(limit))
        return replace(blank, columns={TEXT: pa.nulls(1, pa.large_binary())}, faults={0: fault})
    return replace(blank, columns={TEXT: _one(data.removeprefix(codecs.BOM_UTF8))})


def _one(data: bytes | bytearray | memoryview) -> pa.Array:
    """The bytes as an array of one value, without a copy, since it may be very long."""
    return from_flat_bytes(np.frombuffer(data, np.uint8), np.array([0, len(data)]))


def _lines(data: bytes) -> pa.Array:
    if b"\n" not in data:
        return _one(data)[: bool(data)]
    found = pc.split_pattern(_one(data.replace(b"\r\n", b"\n")), "\n").flatten()
    return found[:-1] if data.endswith(b"\n") else found


def _paragraphs(data: bytes) -> pa.Array:
    found = pc.split_pattern_regex(_one(b"\n\n" + data + b"\n\n"), _BLANK_LINES).flatten()
    return found[1:-1]
