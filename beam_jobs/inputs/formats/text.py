"""Plain text, in which a document is a file, a line or a paragraph."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.config.rows import TEXT
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import charsets, extent, streams
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.formats.lines import TextFile
from beam_jobs.inputs.raw import SAMPLE_BYTES, Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.rows.tokens import document_limit, too_long

_GROWTH = 4  # batches are smaller by this, as each byte may become a row
_BLANK_LINES = r"\r?\n(?:[ \t\r]*\n)+"
_TO_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")


class Text(Reader):
    name = "text"
    keys = ("document", "encoding")
    is_text = True

    def is_implied_by(self, options: Input) -> bool:
        return options.is_prose

    def pieces(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        _, text = _open(request.options, file.path)
        return text.pieces(size) if text else ()

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        options, size = request.options, request.batch_bytes // _GROWTH
        spelling, text = _open(options, path)
        document = options.document or "file"
        blank = Raw(1, {}, spelling, {}, {"encoding": spelling.encoding, "document": document})
        if text is None:
            blocks = charsets.read_utf8(path, spelling.encoding, size, part)
            yield _whole_file(blank, blocks, document_limit(options.tokenize))
            return
        for data, _, is_first, is_last in text.chunks(size, part):
            data = data.removeprefix(codecs.BOM_UTF8) if is_first else data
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
        return extent.estimate_lines(file, lambda head, _: len(documents(head)))


def _open(options: Input, path: str) -> tuple[Spelling, TextFile | None]:
    """No TextFile where the file can only be read whole."""
    spelling = charsets.spelling_of(streams.read_head(path, SAMPLE_BYTES), options, path)
    cut = _cutter(options)
    return spelling, cut and TextFile(path, spelling.encoding, cut, limits.INPUT_RECORD_BYTES)


def _cutter(options: Input) -> Callable[[bytes], int] | None:
    """Finds the last place at which text can be cut without a change to any document or token."""
    if options.document == "line":
        return lambda data: data.rfind(b"\n") + 1
    if options.document == "paragraph":
        return lambda data: found.end() if (found := _TO_LAST_BLANK_LINE.match(data)) else 0
    if options.tokenize is None or options.tokenize.file:
        return None
    return _after_last_word if options.tokenize.by == "words" else _before_last_character


def _after_last_word(data: bytes) -> int:
    return len(data[: max(map(data.rfind, b" \t\n")) + 1].rstrip())


def _before_last_character(data: bytes) -> int:
    return len(data) - len(re.findall(rb"(?s).[\x80-\xbf]{0,3}", data[-4:])[-1])


def _whole_file(blank: Raw, blocks: Iterable[bytes], limit: int) -> Raw:
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > limit:
            fault = Fault(TEXT, bytes(data[:80]), too_long(limit))
            return replace(blank, columns={TEXT: _one(None)}, faults={0: fault})
    return replace(blank, columns={TEXT: _one(bytes(data).removeprefix(codecs.BOM_UTF8))})


def _one(data: bytes | None) -> pa.Array:
    return pa.array([data], pa.large_binary())


def _lines(data: bytes) -> pa.Array:
    lines = pc.split_pattern(_one(data.replace(b"\r\n", b"\n")), "\n").flatten()
    return lines if lines[-1].as_py() else lines[:-1]


def _paragraphs(data: bytes) -> pa.Array:
    found = pc.split_pattern_regex(_one(b"\n\n" + data + b"\n\n"), _BLANK_LINES).flatten()
    return found[1:-1]
