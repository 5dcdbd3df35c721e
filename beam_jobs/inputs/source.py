"""The input as a job sees it, settled once on the driver from a sample."""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from beam_jobs import limits, storage
from beam_jobs.config import Job
from beam_jobs.config.feature import Span
from beam_jobs.errors import DataError, JobError, suggest
from beam_jobs.inputs.columns import START, Column, requested_columns
from beam_jobs.inputs.files import TASK_BYTES, InputFile, natural_key
from beam_jobs.inputs.raw import SAMPLE_BYTES, STEP_START, Part, Raw, Request, match_names
from beam_jobs.inputs.readers import images, streams
from beam_jobs.inputs.readers.detection import READERS, read_raw
from beam_jobs.inputs.resolve import SEARCH_ROWS, Resolver

_SEARCH_BYTES = 512 * limits.MIB  # how far to look for a field that the first records lack
_SEARCH_FILES = 2000


@dataclass(frozen=True)
class Source:
    """All that a worker needs to read any part of the input. Its size does not grow with it."""

    columns: tuple[Column, ...]
    request: Request
    detected: dict[str, Any]
    warnings: tuple[str, ...] = ()
    task_bytes: int = TASK_BYTES


def open_source(job: Job, files: Sequence[InputFile]) -> Source:
    columns = requested_columns(job)
    request = Request(job.input, None, SAMPLE_BYTES, hints=tuple(_uses(columns)))
    first, path = first_rows(request, files)
    columns = [_expand(column, first, path) for column in columns]
    format = first.detected["format"]
    if format == "tfrecord":
        request = replace(request, sequences=STEP_START in first.columns)
    _check_names(columns, first, path, request, files)
    if format == "images":
        columns = [_as_image(column) for column in columns]
    uses = _uses(columns)
    request = replace(request, wanted=uses)
    first, _ = first_rows(request, files)

    def scan(name: str) -> Iterator[Raw]:
        yield first
        if format == "images":  # whose first batch is a single file
            yield from read_files(request, files[1 :: max(len(files) // 64, 1)])
        # A decimal mark is settled by all columns, so a CSV is read with all that the job uses.
        wanted = uses if format == "csv" else {name: uses[name]}
        yield from read_files(replace(request, wanted=wanted, batch_bytes=limits.MIB), files)

    resolver = Resolver(scan)
    columns = [resolver.resolve(column) for column in columns]
    sequence = job.sequence
    if request.sequences and not (
        sequence.series_by or sequence.series_per_file or sequence.starts_when
    ):
        columns.append(Column(START, (STEP_START,), "bool", "input"))
    detected = dict(first.detected)
    if resolver.time_formats:
        detected["time_formats"] = resolver.time_formats
    warnings = [*resolver.warnings, *_twin_warnings(files)]
    if format == "csv":
        warnings += _header_only_warnings(request, files)
    if detected.pop("header_seems_absent", False):
        warnings.append(
            f"The first row of {path} is taken as the header, but looks like data. If it is, set "
            "`input.header: false`."
        )
    request = Request(
        job.input,
        request.wanted,
        decimal=first.spelling.decimal,
        sequences=request.sequences,
        delimiter=detected.get("delimiter"),
    )
    return Source(tuple(columns), request, detected, tuple(dict.fromkeys(warnings)))


def read_files(request: Request, files: Iterable[InputFile]) -> Iterator[Raw]:
    for file in files:
        yield from read_raw(request, file, Part())


def first_rows(request: Request, files: Sequence[InputFile]) -> tuple[Raw, str]:
    """The first batch that has rows, and its file."""
    header = None
    for file in files:
        for raw in read_raw(request, file, Part()):
            if raw.rows:
                return raw, file.path
            if raw.detected.get("header") and header is None:
                header = _header_only(raw, file.path)
    if header:
        raise DataError(f"{header} If that line is data, set `input.header: false`.")
    others = f", nor in the {len(files) - 1:,} other input files" if len(files) > 1 else ""
    raise DataError(f"There are no rows in {files[0].path}{others}.")


def _uses(columns: Iterable[Column]) -> dict[str, str]:
    """How each source column is used, which tells a reader what it must not lose."""
    kinds = {"float32": "float", "float64": "float", "string": "text"}
    kinds |= {"int64": "integer", "uint8": "integer"}
    uses: dict[str, str] = {}
    for column in columns:
        sources = column.sources
        use = "text" if column.decode else kinds.get(column.dtype, "exact")
        for name in (sources.first, sources.last) if isinstance(sources, Span) else sources:
            uses[name] = use if uses.get(name, use) == use else "exact"
    return uses


def _no_column(column: Column, name: str, names: Iterable[str], first: Raw, path: str) -> JobError:
    hint = ""
    if first.detected.get("header_seems_absent"):
        hint = " Its first row looks like data: set `input.header: false` or `input.columns`."
    elif first.detected["format"] == "csv" and len(first.columns) == 1:
        hint = " It reads as one column: see `input.delimiter` and `input.skip_rows`."
    known = [name for name in names if name != STEP_START]
    return JobError(
        f"{column.setting}: {path} has no column {name!r}. {suggest(name, known)}{hint}"
    )


def _expand(column: Column, first: Raw, path: str) -> Column:
    span = column.sources
    if not isinstance(span, Span):
        return column
    names = [name for name in first.columns if name != STEP_START]
    if first.detected["format"] == "tfrecord":  # whose features have no order of their own
        names.sort(key=natural_key)
    places = match_names([span.first, span.last], names)
    for name in (span.first, span.last):
        if name not in places:
            raise _no_column(column, name, names, first, path)
    if places[span.first] > places[span.last]:
        raise JobError(f"{column.setting}: in {path}, {span.first!r} comes after {span.last!r}.")
    return replace(column, sources=tuple(names[places[span.first] : places[span.last] + 1]))


def _check_names(
    columns: list[Column], first: Raw, path: str, request: Request, files: Sequence[InputFile]
) -> None:
    users = {name: column for column in columns for name in column.source_names}
    names = dict.fromkeys([*first.columns, *first.detected.get("other_arrays", ())])
    format = first.detected["format"]
    absent = [name for name in users if name not in names]
    if format in ("jsonl", "tfrecord") and absent:  # records name only the fields that they have
        is_utf8 = first.detected.get("encoding", "utf-8") == "utf-8"
        if not names or not is_utf8 or _are_mentioned(absent, format, files):
            names |= _later_names(absent, request, files)
        if not names and first.faults:
            raise DataError(f"{path}: {next(iter(first.faults.values())).reason}.")
    found = match_names(users, list(names)) if format in ("csv", "parquet", "npz") else names
    for name, column in users.items():
        if name not in found:
            raise _no_column(column, name, names, first, path)


def _are_mentioned(names: list[str], format: str, files: Sequence[InputFile]) -> bool:
    """A search of the bytes, which refuses a misspelt name far sooner than a parse would."""
    unseen = [READERS[format].spell_name(name) for name in names]
    budget = _SEARCH_BYTES
    for file in files[:_SEARCH_FILES]:
        tail = b""
        for block in streams.read_blocks(file.path, limits.MIB):
            data, tail = tail + block, block[-4096:]
            unseen = [spellings for spellings in unseen if not any(s in data for s in spellings)]
            budget -= len(block)
            if not unseen or budget < 0:
                return not unseen
    return False


def _later_names(
    sought: list[str], request: Request, files: Sequence[InputFile]
) -> dict[str, None]:
    names: dict[str, None] = {}
    rows = 0
    for raw in read_files(request, files[:_SEARCH_FILES]):
        names |= dict.fromkeys(raw.columns)
        rows += raw.rows
        if names.keys() >= set(sought) or rows > SEARCH_ROWS:
            break
    return names


def _header_only_warnings(request: Request, files: Sequence[InputFile]) -> Iterator[str]:
    """One such file among others is no error, but may be a failed export. It would be small."""
    small = (file for file in files if 0 < file.size < SAMPLE_BYTES)
    for file in heapq.nsmallest(3, small, lambda file: file.size):
        raws = read_raw(request, file, Part())
        first = next(raws, None)
        if first and first.detected.get("header") and not first.rows and next(raws, None) is None:
            yield _header_only(first, file.path)


def _header_only(raw: Raw, path: str) -> str:
    line = raw.detected["skip_rows"] + 1
    return f"{path}, line {line}: there is a header, but no rows below it."


def _twin_warnings(files: Sequence[InputFile]) -> list[str]:
    """A link to another input file, or a compressed copy of one, doubles its rows."""
    seen: dict[str, str] = {}
    for file in files[:_SEARCH_FILES]:
        is_link = storage.is_local(file.path) and os.path.islink(file.path)
        name = (os.path.realpath(file.path) if is_link else file.path).removesuffix(".gz")
        if seen.setdefault(name, file.path) != file.path:
            return [f"{seen[name]} and {file.path} seem to be the same data, and both are read."]
    return []


def _as_image(column: Column) -> Column:
    """Numbers from an image file can only be its pixels."""
    if column.sources == (images.IMAGE,) and column.dtype != "string" and not column.decode:
        shape = column.shape
        if shape is not None and (len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,))):
            raise JobError(
                f"{column.setting}: an image's shape is [height, width] or [height, width, 1|3|4], "
                f"not {list(shape)}."
            )
        return replace(column, decode="image")
    return column
