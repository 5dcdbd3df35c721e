"""CSV as a format among the others. Each file is settled by itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import extent
from beam_jobs.inputs.formats.base import Numbered, Reader
from beam_jobs.inputs.formats.csv import small_files
from beam_jobs.inputs.formats.csv.decimal import find_decimal
from beam_jobs.inputs.formats.csv.dialect import find_dialect
from beam_jobs.inputs.formats.csv.head import open_head
from beam_jobs.inputs.formats.csv.parser import Parser
from beam_jobs.inputs.raw import Part, Raw, Request

_HEADER_KEYS = ("columns", "header", "header_rows", "skip_rows")


class Csv(Reader):
    name = "csv"
    suffixes = "csv|tsv|tab|psv"
    keys = (*_HEADER_KEYS, "delimiter", "encoding", "quoting", "total_row")
    is_text = True

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        return True

    def pieces(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        parser = _open(request, file.path)
        return parser.file.pieces(size) if parser else ()

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        # Each column of each batch has a fixed cost, which a wide file spreads over more rows.
        size = request.batch_bytes * min(1 + len(request.wanted or ()) // 100, 4)
        if parser := _open(request, path):
            yield from map(parser.parse, parser.file.chunks(size, part))

    def read_files(
        self, request: Request, files: Sequence[InputFile], part: Part
    ) -> Iterator[Numbered]:
        while files:
            parser = _open(request, files[0].path) if len(files) > 1 else None
            bodies = list(small_files.alike_bodies(parser, files)) if parser else []
            count = max(len(bodies), 1)
            run, files = files[:count], files[count:]
            if parser and count > 1 and (joined := small_files.parse_as_one(parser, run, bodies)):
                yield joined
            else:
                yield from super().read_files(request, run, part)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        def count(head: bytes, newline: bytes) -> int:
            codes = np.frombuffer(head, np.uint8)
            is_quoted = np.logical_xor.accumulate(codes == ord('"'))
            return int(((codes == ord(newline)) & ~is_quoted).sum())

        return extent.estimate_lines(file, count)

    def narrow(self, request: Request, name: str) -> Request:
        """A decimal mark is settled by all the columns that the job uses."""
        return request


def _open(request: Request, path: str) -> Parser | None:
    if not (opened := open_head(request.options, path)):
        return None
    head, spelling = opened
    dialect = find_dialect(head, request.options, request.wanted or request.hints, path)
    decimal = find_decimal(head.text, dialect, request, path)
    spelling = replace(
        spelling,
        decimal=decimal,
        may_group_by_points=decimal is None and dialect.delimiter == ";",
        doubt=f"{spelling.doubt} {dialect.doubt}".strip(),
    )
    return Parser(request, path, dialect, spelling)
