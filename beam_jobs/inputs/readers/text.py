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
from beam_jobs.inputs.raw import SAMPLE_BYTES, Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.readers import extent, streams
from beam_jobs.inputs.readers.base import Reader
from beam_jobs.inputs.readers.lines import Chunk, cut_chunks, cut_parts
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

    def split(self, request: Request, path: str, task_bytes: int) -> list[Part]:
        cut = _cutter(request.options)
        encoding = _spelling(request.options, path).encoding or ""
        if cut is None or streams.is_compressed(path) or not streams.is_bytewise(encoding):
            return [Part()]
        blocks = streams.read_blocks(path, min(task_bytes, limits.MIB))
        return cut_parts(_chunks(blocks, cut, path, 0), task_bytes)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        options, document = request.options, request.options.document or "file"
        spelling, cut = _spelling(options, path), _cutter(options)
        blank = Raw(1, {}, spelling, {}, {"encoding": spelling.encoding, "document": document})
        stored = streams.read_blocks(path, request.batch_bytes // _GROWTH, part)
        blocks = streams.to_utf8(stored, spelling.encoding or "", path)
        if cut is None:
            yield _whole_file(blank, blocks, document_limit(options.tokenize))
            return
        for number, chunk in enumerate(_chunks(blocks, cut, path, part.before)):
            is_first, is_last = number == part.start == 0, chunk.is_last and part.stop is None
            data = chunk.data.removeprefix(codecs.BOM_UTF8) if is_first else chunk.data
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


def _spelling(options: Input, path: str) -> Spelling:
    head = streams.read_head(path, SAMPLE_BYTES)
    encoding = streams.detect_encoding(head, options.encoding)
    doubt = streams.encoding_doubt(head, encoding, options.encoding, path)
    return replace(Spelling.given(options), encoding=encoding, doubt=doubt)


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


def _chunks(
    blocks: Iterable[bytes], cut: Callable[[bytes], int], path: str, lines: int
) -> Iterator[Chunk]:
    return cut_chunks(blocks, cut, b"\n", limits.INPUT_RECORD_BYTES, path, lines)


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
