"""The protocol that every format follows. `registry` lists the formats."""

import contextlib
import lzma
import tokenize
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import lines, streams
from beam_jobs.inputs.raw import SEARCH_ROWS, Part, Raw, Request

Numbered = tuple[Raw, np.ndarray]  # with the file number of each row

_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, SyntaxError),
    *(pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError),
)
_SEARCH_BYTES = 512 * limits.MIB


class Reader(ABC):
    """The reader of one format. It holds no state, and only `read` has no default."""

    name: str  # the value of `input.format`
    keys: tuple[str, ...] = ()  # of `input`, that it obeys and some other format does not
    is_text = False  # whether numbers come spelled out, and so say nothing of their type
    is_row_per_file = False
    lists_columns = True  # else a record names only the fields that it has
    has_column_order = True
    batch_scale = 1  # the size of its batches in a run, as a multiple of the usual one

    # Recognising a file. Each test is put to all formats before the next one is.

    suffixes = ""  # a regular expression for the end of a lower-case name, after a dot
    signatures: tuple[bytes, ...] = ()  # how its content may begin

    def is_implied_by(self, options: Input) -> bool:
        """Whether a key of the job can mean only this format."""
        return False

    def recognises(self, head: bytes, name: str) -> bool:
        """Whether the first decompressed bytes hold the format's signature."""
        return head.startswith(self.signatures)

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        """Whether a file's first bytes look like this format.

        This is the last resort, for a file with no known signature or suffix.
        """
        return False

    # Reading.

    def parts(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        """Where a worker could begin in a large, uncompressed file, about every `size` bytes."""
        return ()

    @abstractmethod
    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        """All rows in file order, bad ones too, in batches of about `request.batch_bytes`."""

    def read_files(
        self, request: Request, files: Sequence[InputFile], part: Part
    ) -> Iterator[Numbered]:
        """Several whole files, or a part of one."""
        for file in files:
            for raw in self.read(request, file.path, part):
                yield raw, np.full(raw.rows, file.number)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        """About how many rows a file has, from a small part of it. By default a row is a line."""
        return 1 if self.is_row_per_file else lines.estimate_rows(file)

    # Settling a job against its input, once. `first` is the first batch that has rows.

    def adapt(self, column: Column) -> Column:
        """The column, with whatever the format implies for it."""
        return column

    def narrow(self, request: Request, name: str) -> Request:
        """The request for a look further down one column."""
        return replace(request, wanted={name: (request.wanted or {})[name]})

    def later_names(
        self, request: Request, files: Iterable[InputFile], first: Raw, absent: list[str]
    ) -> Iterable[str]:
        """Columns that the input has although `first` does not, when the job seeks `absent`."""
        return ()


def even_parts(count: int, file: InputFile, size: int) -> Iterator[Part]:
    """Cuts a file of `count` rows, groups or batches, which are taken to be equally large."""
    step = max(count * size // file.size, 1)
    for start in range(0, count, step):
        yield Part(start, size=-(-min(step, count - start) * file.size // count))


@contextlib.contextmanager
def blaming_file(path: str, kind: str) -> Iterator[None]:
    """Words what a library raises over a broken file. A store's failure is not the file's."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, DataError) or streams.is_store_failure(error):
            raise
        raise DataError(f"{path} is cut, damaged or not {kind}: {error}") from None


def local_name(file: IO[bytes]) -> str | None:
    """The path by which a library can open `file` itself, which keeps the GIL out of its reads."""
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else None


class RecordReader(Reader):
    """A format whose records each name only the fields that they have."""

    lists_columns = False

    @abstractmethod
    def spellings(self, name: str) -> list[bytes]:
        """Bytes of which a file that has the field must hold one."""

    def later_names(
        self, request: Request, files: Iterable[InputFile], first: Raw, absent: list[str]
    ) -> Iterable[str]:
        names, rows, searched = dict.fromkeys(first.columns), 0, list(files)
        is_utf8 = first.spelling.encoding in ("", "utf-8")
        if names and is_utf8 and not self._are_mentioned(absent, searched):
            return ()
        for raw, _ in self.read_files(request, searched, Part()):
            names |= dict.fromkeys(raw.columns)
            rows += raw.rows
            if names.keys() >= set(absent) or rows > SEARCH_ROWS:
                break
        if not names and first.faults:
            raise DataError(f"{searched[0].path}: {next(iter(first.faults.values())).reason}.")
        return names

    def _are_mentioned(self, names: list[str], files: Sequence[InputFile]) -> bool:
        """Whether each of `names` is found in a bounded search of the files' bytes.

        This refuses a misspelt name far sooner than a parse would.
        """
        unseen, budget = list(map(self.spellings, names)), _SEARCH_BYTES
        for file in files:
            tail = b""
            for block in streams.read_blocks(file.path, limits.MIB):
                data, tail = tail + block, block[-4096:]
                unseen = [ways for ways in unseen if not any(way in data for way in ways)]
                budget -= len(block)
                if not unseen or budget < 0:
                    return not unseen
        return False
