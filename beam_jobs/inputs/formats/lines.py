"""Cuts a text file into chunks of whole rows, for parsing and for sharing it among workers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.formats import charsets, streams
from beam_jobs.inputs.raw import Part

_CACHED_BYTES = 1 << 18


class Chunk(NamedTuple):
    data: bytes
    lines_before: int
    is_first: bool  # of its file
    is_last: bool


@dataclass(frozen=True)
class TextFile:
    path: str
    encoding: str
    last_row_start: Callable[[bytes], int]  # in data that begins with a row
    row_limit: int
    newline: bytes = b"\n"
    preamble: str = ""  # the text above the first row

    def pieces(self, size: int) -> Iterator[Part]:
        if not charsets.is_bytewise(self.encoding):
            return
        start = len(self.preamble.encode(self.encoding, charsets.error_handler(self.encoding)))
        for chunk in self._cut(_skip(streams.read_blocks(self.path, size), start), Part()):
            yield Part(start, before=chunk.lines_before, size=len(chunk.data))
            start += len(chunk.data)

    def chunks(self, size: int, part: Part) -> Iterator[Chunk]:
        """In UTF-8."""
        blocks = charsets.read_utf8(self.path, self.encoding, size, part)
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
        except streams.BrokenStream as error:
            lines += sum(piece.count(self.newline) for piece in [rest, *pending])
            raise DataError(f"{error}, at line {lines + 1:,}.") from None
        yield Chunk(b"".join([rest, *pending]), lines, is_first, part.stop is None)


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
