"""CSV as a format among the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import Part, Raw, Request
from beam_jobs.inputs.readers import extent
from beam_jobs.inputs.readers.base import Numbered, Reader
from beam_jobs.inputs.readers.csv import files as csv


class Csv(Reader):
    name = "csv"
    suffixes = "csv|tsv|tab|psv"
    keys = (
        "columns",
        "header",
        "delimiter",
        "skip_rows",
        "encoding",
        "header_rows",
        "quoting",
        "total_row",
    )
    is_text = True

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        return True

    def split(self, request: Request, path: str, task_bytes: int) -> list[Part]:
        return csv.split(request, path, task_bytes)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        return csv.read(request, path, part)

    def read_files(
        self, request: Request, files: Sequence[InputFile], part: Part
    ) -> Iterator[Numbered]:
        if len(files) > 1:
            return csv.read_together(request, files)
        return super().read_files(request, files, part)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        def count(head: bytes, newline: bytes) -> int:
            codes = np.frombuffer(head, np.uint8)
            is_quoted = np.logical_xor.accumulate(codes == ord('"'))
            return int(((codes == ord(newline)) & ~is_quoted).sum())

        return extent.estimate_lines(file, count)

    def settle(self, request: Request, first: Raw) -> Request:
        delimiter = first.detected.get("delimiter")
        return replace(request, decimal=first.spelling.decimal, delimiter=delimiter)

    def narrow(self, request: Request, name: str) -> Request:
        """A decimal mark is settled by all the columns that the job uses."""
        return request

    def hint(self, first: Raw) -> str:
        if first.detected.get("header_seems_absent"):
            return "Its first row looks like data: set `input.header: false` or `input.columns`."
        if len(first.columns) == 1:
            return "It reads as one column: see `input.delimiter` and `input.skip_rows`."
        return ""

    def explain_empty(self, empty: Raw, path: str) -> str:
        if not empty.detected.get("header"):
            return ""
        return (
            f"{path}, line {empty.detected['skip_rows'] + 1}: there is a header, but no rows below "
            "it. If that line is data, set `input.header: false`."
        )
