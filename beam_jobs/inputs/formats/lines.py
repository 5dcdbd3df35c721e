"""A text file: its encoding, and chunks of whole rows for parsing and for sharing among workers."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.raw import Part, Spelling

MEASURED_BYTES = 8 * limits.MIB  # at the start of a file, from which its rows are estimated
_PLACES_MEASURED = 16
_PLACE_BYTES = limits.MIB // 8
_CACHED_BYTES = 1 << 18
# In these an ASCII byte always is that character, so that a file can be cut at one.
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|cp437|cp85\d|iso8859-\d+|mac-roman|koi8-\w")
_CONTROL = re.compile(r"[\x00-\x08]")


def encoding_of(head: bytes, given: str | None) -> str:
    """The form of Unicode that a file's first bytes declare, else `input.encoding` or UTF-8."""
    found = json.detect_encoding(head)
    return (given if given and found == "utf-8" else found).removesuffix("-sig")


def spelling_of(head: bytes, options: Input) -> Spelling:
    """Of a text file that begins with `head`."""
    encoding = encoding_of(head, options.encoding)
    is_said = options.encoding == encoding == "utf-8"
    return replace(Spelling.given(options), encoding=encoding, keeps_broken_text=is_said)


def is_binary(head: bytes, given: str | None) -> bool:
    """Whether a file's first bytes are no text in any encoding that it may have."""
    encoding = encoding_of(head, given)
    text = head[:1024].decode(encoding, "replace")
    broken = text.count("\ufffd") if encoding.startswith(("utf-16", "utf-32")) else 0
    return len(_CONTROL.findall(text)) + broken > max(len(text) // 20, 2)


def decoder_of(spelling: Spelling) -> codecs.IncrementalDecoder:
    errors = "surrogateescape" if spelling.keeps_broken_text else "strict"
    return codecs.getincrementaldecoder(spelling.encoding)(errors)


def wrong_encoding(path: str, spelling: Spelling, error: UnicodeError, lines: int) -> DataError:
    """`lines` are those above the bytes that the decoder was given."""
    if isinstance(error, UnicodeDecodeError):
        lines += error.object.count(b"\n", 0, error.start)
    damaged = " If it is only damaged, `utf-8` makes bad rows of the broken values."
    return DataError(
        f"{path}, line {lines + 1:,}, is not {spelling.encoding} text. Set `input.encoding` to "
        "what it was saved as, such as cp1252, cp1251 or gbk; `beam-jobs init` suggests one."
        + damaged
        * (spelling.encoding == "utf-8"),
        key="input.encoding",
    )


class Chunk(NamedTuple):
    data: bytes
    lines_before: int
    is_first: bool  # of its file
    is_last: bool


@dataclass(frozen=True)
class TextFile:
    path: str
    spelling: Spelling
    last_row_start: Callable[[bytes], int]  # in data that begins with a row
    row_limit: int
    newline: bytes = b"\n"
    preamble: str = ""  # the text above the first row

    def pieces(self, size: int) -> Iterator[Part]:
        if not _BYTEWISE.fullmatch(self.spelling.encoding):
            return
        start = len(self.preamble.encode(self.spelling.encoding, "surrogateescape"))
        for chunk in self._cut(_skip(streams.read_blocks(self.path, size), start), Part()):
            yield Part(start, before=chunk.lines_before, size=len(chunk.data))
            start += len(chunk.data)

    def chunks(self, size: int, part: Part) -> Iterator[Chunk]:
        """In UTF-8."""
        blocks = _as_utf8(streams.read_blocks(self.path, size, part), self.spelling)
        preamble = "" if part.start else self.preamble
        return self._cut(_skip(blocks, len(preamble.encode(errors="surrogateescape"))), part)

    def _cut(self, blocks: Iterable[bytes], part: Part) -> Iterator[Chunk]:
        lines = part.before if part.start else self.preamble.count(self.newline.decode())
        pending: list[bytes] = []
        rest, held, is_first = b"", 0, not part.start
        try:
            for block in filter(None, blocks):
                # A block is cut only once another follows, so a small file is one chunk. Waiting
                # for twice the bytes keeps the search for the end of a long row linear.
                if held > len(rest) or held + len(rest) > self.row_limit:
                    data = b"".join([rest, *pending])
                    cut = self.last_row_start(data)
                    data, rest, pending, held = data[:cut], data[cut:], [], 0
                    if cut:
                        chunk = Chunk(data, lines, is_first, False)
                        lines, is_first = lines + _count(data, self.newline), False
                        yield chunk
                    if len(rest) > self.row_limit:
                        raise too_long(self.path, lines + 1, self.row_limit)
                pending.append(block)
                held += len(block)
        except (streams.BrokenStream, UnicodeError) as error:
            lines += sum(piece.count(self.newline) for piece in [rest, *pending])
            if isinstance(error, UnicodeError):
                above = lines if held or rest else part.before  # else the preamble is in the error
                raise wrong_encoding(self.path, self.spelling, error, above) from None
            raise DataError(f"{error}, at line {lines + 1:,}.") from None
        yield Chunk(b"".join([rest, *pending]), lines, is_first, part.stop is None)


def _as_utf8(blocks: Iterable[bytes], spelling: Spelling) -> Iterator[bytes]:
    decoder = decoder_of(spelling)
    for block in blocks:
        text = decoder.decode(block)
        yield block if spelling.encoding == "utf-8" else text.encode()
    decoder.decode(b"", final=True)


def read_whole(path: str, spelling: Spelling, limit: int) -> bytearray:
    """In UTF-8. It stops once it has more than `limit` bytes."""
    data = bytearray()
    try:
        for block in _as_utf8(streams.read_blocks(path, limits.MIB), spelling):
            data += block
            if len(data) > limit:
                break
    except UnicodeError as error:
        raise wrong_encoding(path, spelling, error, data.count(b"\n")) from None
    return data


def too_long(path: str, line: int, limit: int) -> DataError:
    return DataError(
        f"{path}, line {line:,}: the row is longer than the limit of {limit // limits.MIB} MiB. "
        "Is a quote left open, or are the line ends missing?"
    )


def _skip(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _count(data: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count`, and it releases the GIL."""
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[at : at + _CACHED_BYTES] for at in range(0, len(codes), _CACHED_BYTES))
    return int(sum(np.count_nonzero(piece == ord(byte)) for piece in pieces))


def content_bytes(file: InputFile, head: bytes) -> float:
    """The size once decompressed, if all of the file shrank as its first MEASURED_BYTES did."""
    if len(head) < MEASURED_BYTES:
        return len(head)
    return file.size * len(head) / streams.stored_bytes(file.path, len(head))


def estimate_rows(file: InputFile, count: Callable[[bytes, bytes], int] = bytes.count) -> float:
    """`count(head, newline)` gives the rows in the file's first bytes."""
    head = streams.read_head(file.path, MEASURED_BYTES)
    newline = b"\n" if b"\n" in head else b"\r"
    size, rows = content_bytes(file, head), count(head, newline)
    if size != file.size or size == len(head) or newline not in head:
        return size * rows / max(len(head), 1)
    # Lines grow along a file, as its counters and times gain digits.
    starts = np.linspace(0, size - _PLACE_BYTES, _PLACES_MEASURED).astype(int).tolist()
    lines = sum(storage.read(file.path, start, _PLACE_BYTES).count(newline) for start in starts)
    return max(size * lines / (len(starts) * _PLACE_BYTES) * rows / head.count(newline), rows)
