"""Cuts text into chunks of whole rows, for parsing and for sharing a file among workers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.raw import Part
from beam_jobs.inputs.readers.streams import BrokenStream, count_byte


class Chunk(NamedTuple):
    data: bytes
    lines_before: int
    is_last: bool


def cut_chunks(
    blocks: Iterable[bytes],
    last_boundary: Callable[[bytes], int],
    newline: bytes,
    row_limit: int,
    path: str,
    lines: int = 0,
) -> Iterator[Chunk]:
    """`last_boundary` gives the start of the last row in data that begins with a row."""
    pending: list[bytes] = []
    rest, held = b"", 0
    try:
        for block in filter(None, blocks):
            # A block is cut only once another follows, so a small file is one chunk. Waiting for
            # twice the bytes keeps the search for the end of a long row linear.
            if held > len(rest) or held + len(rest) > row_limit:
                data = b"".join([rest, *pending])
                pending, held = [], 0
                cut = last_boundary(data)
                rest = data[cut:]
                if cut:
                    yield Chunk(data[:cut], lines, False)
                    lines += count_byte(data, newline) - count_byte(rest, newline)
                if len(rest) > row_limit:
                    raise DataError(too_long(path, lines + 1, row_limit))
            pending.append(block)
            held += len(block)
    except BrokenStream as error:
        lines += sum(piece.count(newline) for piece in [rest, *pending])
        raise DataError(f"{error}, at line {lines + 1:,}.") from None
    yield Chunk(b"".join([rest, *pending]), lines, True)


def too_long(path: str, line: int, limit: int) -> str:
    return (
        f"{path}, line {line:,}: the row is longer than the limit of {limit // limits.MIB} MiB. "
        "Is a quote left open, or are the line ends missing?"
    )


def cut_parts(chunks: Iterable[Chunk], task_bytes: int, position: int = 0) -> list[Part]:
    """Ranges of about `task_bytes`, from the chunks of a file from `position` to its end."""
    parts = [Part()]
    for chunk in chunks:
        if position - parts[-1].start >= task_bytes:
            parts[-1] = replace(parts[-1], stop=position, size=position - parts[-1].start)
            parts.append(Part(position, before=chunk.lines_before))
        position += len(chunk.data)
    parts[-1] = replace(parts[-1], size=position - parts[-1].start)
    return parts
