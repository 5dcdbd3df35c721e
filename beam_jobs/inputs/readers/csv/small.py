"""Many small CSV files with one header, parsed as one: each parse has a large fixed cost."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import SAMPLE_BYTES, Part, Raw, Request
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.csv import reader as csv
from beam_jobs.inputs.readers.csv.decimal import detect_decimal
from beam_jobs.inputs.readers.csv.quotes import Quotes
from beam_jobs.inputs.readers.lines import Chunk

SMALL_BYTES = SAMPLE_BYTES // 2
_FRACTION = re.compile(rb",(\d\d?|\d{4,})\b")
_QUOTED_FRACTION = re.compile(rb'"[-+]?[\d.]*,(\d\d?|\d{4,})"')


def read_together(request: Request, files: Sequence[InputFile]) -> Iterator[tuple[Raw, np.ndarray]]:
    """Batches with each row's file number. They equal what reading file by file gives."""
    done = 0
    while done < len(files):
        run = _Run(request, files[done])
        while done + len(run.files) < len(files) and run.accept(files[done + len(run.files)]):
            pass
        done += len(run.files)
        if joined := run.parse():
            yield joined
            continue
        for file in run.files:
            for raw in csv.read(request, file.path, Part()):
                yield raw, np.full(raw.rows, file.number)


class _Run:
    """Consecutive UTF-8 files that begin with the same bytes up to the first row."""

    def __init__(self, request: Request, first: InputFile) -> None:
        self._request = request
        self._layout = csv.inspect(request, first.path)
        self._bodies: list[bytes] = []
        self._size = 0
        self._first_has_fraction = False
        self.files: list[InputFile] = []
        self._is_open = self._is_regular(self._layout)
        if not self.accept(first):
            self.files, self._is_open = [first], False

    def _is_regular(self, layout: csv.Layout | None) -> bool:
        if layout is None or layout.encoding != "utf-8":
            return False
        dialect = layout.dialect
        if dialect.is_padded or dialect.spare_fields or len(dialect.names) == 1:
            return False
        if dialect.header is None:  # with `columns` alone, each file may have a header or not
            return self._request.options.header is False
        return dialect.preamble.endswith("\n")

    def accept(self, file: InputFile) -> bool:
        if not self._is_open or not self._layout or self._size > self._request.batch_bytes:
            return False
        content = streams.read_head(file.path, SAMPLE_BYTES)
        preamble = self._layout.dialect.preamble.encode(errors="surrogateescape")
        body = content[len(preamble) :]
        if len(content) >= SAMPLE_BYTES or not content.startswith(preamble):
            return False
        if not _is_utf8(body) or body.startswith(b"\xef\xbb\xbf"):
            return False
        if self._bodies and self._has_fraction(body) != self._first_has_fraction:
            return False
        if not self._bodies:
            self._first_has_fraction = self._has_fraction(body)
        self._bodies.append(body if body.endswith(b"\n") or not body else body + b"\n")
        self._size += len(body)
        self.files.append(file)
        return True

    def _has_fraction(self, body: bytes) -> bool:
        """Whether a number has a comma in it, so that files of either decimal mark stay apart."""
        is_quoted = self._layout is not None and self._layout.dialect.delimiter == ","
        return bool((_QUOTED_FRACTION if is_quoted else _FRACTION).search(body))

    def parse(self) -> tuple[Raw, np.ndarray] | None:
        """None unless every line is a sound row, since only then are the files' counts known."""
        layout = self._layout
        if len(self._bodies) < 2 or layout is None:
            return None
        data = b"".join(self._bodies)
        quotes = Quotes(data, layout.dialect.delimiter)
        offsets = quotes.row_offsets()
        stops = np.cumsum(list(map(len, self._bodies)))
        ends = np.searchsorted(offsets, stops)
        if quotes.misquoted() is not None or (offsets[ends] != stops).any():
            return None
        text = layout.dialect.preamble + data[:SAMPLE_BYTES].decode(errors="ignore")
        decimal = detect_decimal(text, layout.dialect, self._request, layout.path)
        raw = csv.parse(self._request, layout._replace(decimal=decimal), Chunk(data, 0, True))
        if raw.faults or raw.rows != len(offsets) - 1:
            return None
        return raw, np.repeat([file.number for file in self.files], np.diff(ends, prepend=0))


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
