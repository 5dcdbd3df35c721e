"""A text file: its encoding, and chunks of whole rows for parsing and for sharing among workers."""

import codecs
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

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
_WINDOW, _LONGEST_MATCH = 1 << 18, 1 << 14
_COUNTED_BYTES = 256 * limits.MIB  # the most that are read again to number a line in a message
# In these an ASCII byte always is that character, so that a file can be cut at one.
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|cp437|cp85\d|iso8859-\d+|mac-roman|koi8-\w")
_CONTROL = re.compile(r"[\x00-\x08]")


def encoding_of(head: bytes, given: str | None) -> str:
    """The form of Unicode that a file's first bytes declare, else `input.encoding` or UTF-8."""
    found = json.detect_encoding(head)
    return (given if given and found == "utf-8" else found).removesuffix("-sig")


def spelling_of(head: bytes, options: Input) -> Spelling:
    """The spelling of a text file that begins with `head`."""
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


def lines_above(error: UnicodeError) -> int:
    """The number of lines above a decoding error, within the bytes that the decoder was given."""
    return error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0


def wrong_encoding(place: str, spelling: Spelling) -> DataError:
    damaged = " If it is only damaged, `utf-8` makes bad rows of the broken values."
    return DataError(
        f"{place}, is not {spelling.encoding} text. Set `input.encoding` to "
        "what it was saved as, such as cp1252, cp1251 or gbk; `beam-jobs init` suggests one."
        + damaged
        * (spelling.encoding == "utf-8"),
        key="input.encoding",
    )


class Chunk(NamedTuple):
    data: bytes
    line: Callable[[int], str]  # names the line that lies so many below its first, for a message
    is_first: bool  # of its file
    is_last: bool


class Scanner:
    """Searches a file from any offset, and reads only as far as it must."""

    def __init__(self, path: str) -> None:
        self._path, self._start, self._data = path, 0, b""

    def find(self, pattern: re.Pattern[bytes], start: int, stop: float) -> tuple[int, bytes] | None:
        """Where the first match ends that begins in a range, and the byte after it."""
        while start < stop:
            if not self._data or not self._start <= start < self._start + _WINDOW:
                self._start = max(start - 1, 0)  # a pattern may look one byte back
                self._data = storage.read(self._path, self._start, _WINDOW + _LONGEST_MATCH)
            found = pattern.search(self._data, start - self._start)
            if found and found.start() < min(_WINDOW, stop - self._start):
                return self._start + found.end(), self._data[found.end() : found.end() + 1]
            if len(self._data) <= _WINDOW:
                break
            start = self._start + _WINDOW
        return None


@dataclass(frozen=True)
class RowSeparator:
    """Where the rows of a text format begin: after each match of `separator`."""

    separator: re.Pattern[bytes]
    last_start: Callable[[bytes], int]  # that of the last row, in data that begins with one

    def first_start(self, scanner: Scanner, start: int, stop: float) -> int | None:
        """The start of the first row whose separator begins in a range of the file."""
        found = scanner.find(self.separator, start, stop)
        return found[0] if found else None


@dataclass(frozen=True)
class TextFile:
    path: str
    spelling: Spelling
    rows: RowSeparator
    row_limit: int
    newline: bytes = b"\n"
    preamble: str = ""  # the text above the first row

    @property
    def can_be_cut(self) -> bool:
        """Whether `chunks` takes any range of bytes as a part."""
        return _BYTEWISE.fullmatch(self.spelling.encoding) is not None

    def chunks(self, size: int, part: Part) -> Iterator[Chunk]:
        """The rows that begin in a part of the file, in UTF-8."""
        start, stop = 0, None
        if part.start or part.stop is not None:
            scanner = Scanner(self.path)
            first = len(self.preamble.encode(self.spelling.encoding, "surrogateescape"))
            end = math.inf if part.stop is None else max(part.stop, first)
            if part.start:
                start = self.rows.first_start(scanner, max(part.start, first), end) or 0
                if not start:
                    return iter(())
            stop = None if part.stop is None else self.rows.first_start(scanner, int(end), math.inf)
        blocks = _as_utf8(streams.read_blocks(self.path, size, Part(start, stop)), self.spelling)
        preamble = b"" if start else self.preamble.encode(errors="surrogateescape")
        return self._cut(_skip(blocks, len(preamble)), start, stop is None)

    def _namer(self, start: int) -> Callable[[int, int], str]:
        """Names a line by two counts from the byte `start`. Those above it are counted if cheap."""

        @cache
        def above() -> int:
            blocks = streams.read_blocks(self.path, limits.MIB, Part(0, start)) if start else ()
            return sum(_count(block, self.newline) for block in blocks)

        def name(lines: int, more: int) -> str:
            if start > _COUNTED_BYTES:
                return f"line {lines + more + 1:,} from byte {start:,} on"
            return f"line {above() + lines + more + 1:,}"

        return name

    def _cut(self, blocks: Iterable[bytes], start: int, ends_file: bool) -> Iterator[Chunk]:
        name = self._namer(start)
        lines = 0 if start else self.preamble.count(self.newline.decode())
        data: Any = bytearray()  # which serves wherever bytes do
        searched, is_first = 0, not start
        try:
            for block in filter(None, blocks):
                # A block is cut only once another follows, so a small file is one chunk. Waiting
                # for twice the bytes keeps the search for the end of a long row linear.
                if len(data) > 2 * searched or len(data) > self.row_limit:
                    if cut := self.rows.last_start(data):
                        rest = data[cut:]
                        del data[cut:]  # in place, since a row may be very long
                        yield Chunk(data, partial(name, lines), is_first, False)
                        lines, data, is_first = lines + _count(data, self.newline), rest, False
                    if (searched := len(data)) > self.row_limit:
                        raise too_long(self.path, name(lines, 0), self.row_limit)
                data += block
        except (streams.BrokenStream, UnicodeError) as error:
            lines += data.count(self.newline)
            if isinstance(error, streams.BrokenStream):
                raise DataError(f"{error}, at {name(lines, 0)}.") from None
            above = lines if data else 0  # else the decoder was given the preamble too
            place = f"{self.path}, {name(above, lines_above(error))}"
            raise wrong_encoding(place, self.spelling) from None
        yield Chunk(data, partial(name, lines), is_first, ends_file)


def _as_utf8(blocks: Iterable[bytes], spelling: Spelling) -> Iterator[bytes]:
    decoder = decoder_of(spelling)
    for block in blocks:
        if spelling.encoding != "utf-8":
            yield decoder.decode(block).encode()
            continue
        if not block.isascii() or decoder.getstate()[0]:  # ASCII is UTF-8, and far quicker to tell
            decoder.decode(block)
        yield block
    decoder.decode(b"", final=True)


def read_whole(path: str, spelling: Spelling, limit: int) -> bytearray:
    """The file's text in UTF-8. Reading stops once it has more than `limit` bytes."""
    data = bytearray()
    try:
        for block in _as_utf8(streams.read_blocks(path, limits.MIB), spelling):
            data += block
            if len(data) > limit:
                break
    except UnicodeError as error:
        line = data.count(b"\n") + lines_above(error) + 1
        raise wrong_encoding(f"{path}, line {line:,}", spelling) from None
    return data


def too_long(path: str, line: str, limit: int) -> DataError:
    return DataError(
        f"{path}, {line}: the row is longer than the limit of {limit // limits.MIB} MiB. "
        "Is a quote left open, or are the line ends missing?"
    )


def _skip(blocks: Iterable[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[count:]
        count = max(count - len(block), 0)


def _count(data: bytes, byte: bytes) -> int:
    """Counts a byte in `data`, several times faster than `bytes.count` and without the GIL."""
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[at : at + _CACHED_BYTES] for at in range(0, len(codes), _CACHED_BYTES))
    return int(sum(np.count_nonzero(piece == ord(byte)) for piece in pieces))


def content_bytes(file: InputFile, head: bytes) -> float:
    """The size once decompressed, if all of the file shrank as its first MEASURED_BYTES did."""
    if len(head) < MEASURED_BYTES:
        return len(head)
    return file.size * len(head) / streams.stored_bytes(file.path, len(head))


def estimate_rows(file: InputFile, count: Callable[[bytes, bytes], int] = bytes.count) -> float:
    """About how many rows a text file has.

    `count(head, newline)` gives the rows in the file's first bytes.
    """
    head = streams.read_head(file.path, MEASURED_BYTES)
    newline = b"\n" if b"\n" in head else b"\r"
    size, rows = content_bytes(file, head), count(head, newline)
    if size != file.size or size == len(head) or newline not in head:
        return size * rows / max(len(head), 1)
    # Lines grow along a file, as its counters and times gain digits.
    starts = np.linspace(0, size - _PLACE_BYTES, _PLACES_MEASURED).astype(int).tolist()
    lines = sum(storage.read(file.path, start, _PLACE_BYTES).count(newline) for start in starts)
    return max(size * lines / (len(starts) * _PLACE_BYTES) * rows / head.count(newline), rows)
