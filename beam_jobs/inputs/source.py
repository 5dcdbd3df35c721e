"""The input as a job sees it, settled once on the driver from its head."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from beam_jobs import limits, storage
from beam_jobs.config import Job
from beam_jobs.config.feature import Span
from beam_jobs.config.input import Input
from beam_jobs.config.scalars import parse_number
from beam_jobs.errors import DataError, JobError, suggest
from beam_jobs.inputs import rows
from beam_jobs.inputs.columns import START, Column, names_images, requested_columns
from beam_jobs.inputs.file_order import check_file_order
from beam_jobs.inputs.files import TASK_BYTES, InputFile, has_files
from beam_jobs.inputs.formats.base import Reader
from beam_jobs.inputs.formats.registry import READERS, read_files, reader_of
from beam_jobs.inputs.raw import (
    BATCH_BYTES,
    HEAD_BYTES,
    SEARCH_FILES,
    STEP_START,
    Raw,
    Request,
    match_names,
)
from beam_jobs.inputs.values import max_length

_FILES_LOOKED_AT = 64


class NoRowsError(DataError):
    """The files are sound, but empty."""


@dataclass(frozen=True)
class Source:
    """All that a worker needs to read any part of the input. Its size does not grow with it."""

    columns: tuple[Column, ...]
    request: Request
    detected: dict[str, Any]
    warnings: tuple[str, ...] = ()
    task_bytes: int = TASK_BYTES
    rules: rows.RowRules = rows.RowRules()

    @property
    def reader(self) -> Reader:
        """The reader of the first file with rows."""
        return READERS[self.detected["format"]]

    def for_throughput(self) -> "Source":
        """The source with the batches that suit reading all rows, and not a look at the head."""
        size = self.request.batch_bytes * self.reader.batch_scale
        return replace(self, request=replace(self.request, batch_bytes=size))


class First(NamedTuple):
    """The input's first batch that has rows."""

    raw: Raw
    path: str
    reader: Reader


def open_source(job: Job, files: Sequence[InputFile]) -> Source:
    columns = rows.columns_to_read(job)
    needed = frozenset(_uses(column for column in columns if not column.may_be_missing))
    request = Request(job.input, None, HEAD_BYTES, hints=tuple(_uses(columns)), needed=needed)
    first = first_rows(request, files)
    reader, names = first.reader, list(first.raw.columns)
    columns = [reader.adapt(_expand(column, first, job.input)) for column in columns]
    _check_names(columns, first, request, files)
    del first  # its one row may be very large
    if job.needs_order and not job.sequence.states_order:
        check_file_order(job, request, reader, files)
    request = replace(
        request,
        wanted=_uses(columns),
        times=_times(job, columns),
        names_files=names_images(job) and has_files(job.input),
    )
    head = first_rows(request, files).raw
    request = replace(request, first_file={**head.detected, "decimal": head.spelling.decimal})

    def scan(name: str | None) -> Iterator[Raw]:
        yield head
        if reader.is_row_per_file:
            yield from read_files(request, _spread(files))
        narrowed = request if name is None else reader.narrow(request, name)
        yield from read_files(replace(narrowed, batch_bytes=limits.MIB), files)

    read = columns
    rules, columns, resolver = rows.settle(job, columns, names, scan)
    for test in rules.tests:
        test.check_padding(head)
    columns = [resolver.resolve(column) for column in columns]
    if STEP_START in head.columns and not rules.steps:
        columns += _start_column(job)
    detected = dict(head.detected)
    if resolver.time_formats:
        detected["time_formats"] = resolver.time_formats
    warnings = [
        *_idle_key_warnings(job.input, reader, files),
        *_empty_file_warnings(request, files if reader.is_text else ()),
    ]
    if rules.tokenizer:
        unread = rules.tokenizer.unread_columns(names, reader.lists_columns)
        request = replace(request, wanted=dict.fromkeys(unread, "text") | _uses(read))
    request = replace(request, batch_bytes=BATCH_BYTES, hints=(), coded=_coded(read, columns))
    return Source(tuple(columns), request, detected, tuple(dict.fromkeys(warnings)), rules=rules)


def _start_column(job: Job) -> list[Column]:
    """The input's own series, unless the job names others."""
    sequence = job.sequence
    names_series = sequence.series_by or sequence.series_per_file or sequence.starts_when
    return [] if names_series else [Column(START, (STEP_START,), "bool", "input")]


def empty_source(
    job: Job, files: Sequence[InputFile], shapes: Mapping[str, tuple[int, ...]]
) -> Source:
    """The source for files without rows. `shapes` stand in for those that rows would show."""

    def declared(column: Column) -> Column:
        shape = column.shape
        if column.max_length:
            shape = max_length.settle(column, []).shape
        elif shape is None and column.is_image:
            shape = (1, 1, 3)
        span = column.sources
        sources = (span.first, span.last) if isinstance(span, Span) else span
        shape = shapes.get(column.name, shape or ()) if column.shape is None else shape
        return replace(column, sources=sources, shape=shape)

    columns = tuple(map(declared, requested_columns(job)))
    if job.input.has_steps or job.input.groups or (job.split and job.split.by == "series"):
        columns += tuple(_start_column(job))
    request = Request(job.input, hints=tuple(_uses(columns)))
    detected = {"format": reader_of(job.input, files[0]).name}
    return Source(columns, request, detected, rules=rows.without_rows(job))


def first_rows(request: Request, files: Sequence[InputFile]) -> First:
    cause = ""
    for file in files:
        for raw in read_files(request, [file]):
            if raw.rows:
                return First(raw, file.path, READERS[raw.detected["format"]])
            cause = cause or raw.hint
    others = f", nor in the {len(files) - 1:,} other input files" if len(files) > 1 else ""
    raise NoRowsError(cause or f"There are no rows in {files[0].path}{others}.")


def estimate_rows(source: Source, files: Sequence[InputFile]) -> int:
    """About how many source rows `files` have, from a small part of a few of them."""
    if source.reader.is_row_per_file:
        return len(files)
    request = source.request
    filled = sorted((file for file in files if file.size), key=lambda file: file.size)
    measured = {filled[round(eighth * (len(filled) - 1) / 7)] for eighth in range(8)}
    count = sum(reader_of(request.options, file).estimate_rows(request, file) for file in measured)
    return round(count * sum(file.size for file in filled) / sum(file.size for file in measured))


def _uses(columns: Iterable[Column]) -> dict[str, str]:
    """How each source column is used, which tells a reader what it must not lose."""
    kinds = {"float32": "float", "float64": "float", "string": "text"}
    kinds |= dict.fromkeys(("int64", "int32", "uint16", "uint8"), "integer")
    uses: dict[str, str] = {}
    for column in (column for column in columns if not column.is_length):
        sources = column.sources
        use = "text" if column.decode else kinds.get(column.dtype, "exact")
        for name in (sources.first, sources.last) if isinstance(sources, Span) else sources:
            uses[name] = use if uses.get(name, use) == use else "exact"
    return uses


def _coded(read: Iterable[Column], typed: Iterable[Column]) -> frozenset[str]:
    """The source columns that become nothing but dictionaries."""
    names = {column.name for column in typed if column.is_coded and column.is_one_text}
    uses = [(name, column.name in names) for column in read for name in column.source_names]
    return frozenset(name for name, _ in uses) - {name for name, is_coded in uses if not is_coded}


def _times(job: Job, columns: Iterable[Column]) -> frozenset[str]:
    """The source columns that the job takes for times, if only by what it compares them with."""
    starts = job.split.starts.values() if job.split and job.split.starts else ()
    given = filter(None, (job.sequence.max_gap, job.sequence.every, *starts))
    kinds = ["timestamp", "time", *["order"] * any(parse_number(text) is None for text in given)]
    return frozenset(name for c in columns if c.dtype in kinds for name in c.source_names)


def _expand(column: Column, first: First, options: Input) -> Column:
    span = column.sources
    if not isinstance(span, Span):
        return column
    names = [name for name in first.raw.columns if name != STEP_START]
    if not first.reader.has_column_order:
        names.sort(key=storage.natural_key)
    places = match_names([span.first, span.last], names)
    for name in (span.first, span.last):
        if name not in places:
            raise _no_column(column, name, names, first, options)
    start, last = places[span.first], places[span.last]
    if start > last:
        raise JobError(
            f"{column.setting}: in {first.path}, {span.first!r} comes after {span.last!r}."
        )
    return replace(column, sources=tuple(names[start : last + 1]))


def _check_names(
    columns: list[Column], first: First, request: Request, files: Sequence[InputFile]
) -> None:
    users = {name: column for column in columns for name in column.source_names}
    names, reader = dict.fromkeys(first.raw.columns), first.reader
    if absent := [name for name in users if name not in names]:
        own = (file for file in files[:SEARCH_FILES] if reader_of(request.options, file) is reader)
        names |= dict.fromkeys(reader.later_names(request, own, first.raw, absent))
    found = match_names(users, list(names)) if reader.lists_columns else names
    for name, column in users.items():
        if name not in found:
            raise _no_column(column, name, names, first, request.options)


def _no_column(
    column: Column, absent: str, names: Iterable[str], first: First, options: Input
) -> JobError:
    hint = first.raw.hint
    if field := next((name for name in first.raw.columns if name.startswith(f"{absent}.")), None):
        hint = (
            f"It holds objects: name a field, as in `from: {field}`. If they come in lists, "
            f"`input.steps: [{absent}]` makes each a row."
        )
    elif options.tokenize and first.reader.is_text and first.reader.lists_columns:
        hint = "For plain text, set `input.format: text`."
    known = suggest(absent, [name for name in names if name != STEP_START])
    problem = f"{column.setting}: {first.path} has no column {absent!r}."
    return JobError(f"{problem} {known} {hint}".rstrip())


def _spread(files: Sequence[InputFile]) -> Sequence[InputFile]:
    return files[1 :: max(len(files) // _FILES_LOOKED_AT, 1)]


def _idle_key_warnings(options: Input, first: Reader, files: Sequence[InputFile]) -> Iterator[str]:
    """Keys that some format obeys, but none that the input has."""
    for key in dict.fromkeys(key for reader in READERS.values() for key in reader.keys):
        is_idle = getattr(options, key) is not None and key not in first.keys
        if is_idle and all(key not in reader_of(options, file).keys for file in _spread(files)):
            yield f"input.{key} has no effect, since the input's format is {first.name}."


def _empty_file_warnings(request: Request, files: Iterable[InputFile]) -> Iterator[str]:
    """Warnings of files that have content but no rows.

    One such file among others is no error, but may be a failed export. It would be small.
    """
    small = (file for file in files if 0 < file.size < HEAD_BYTES)
    for file in heapq.nsmallest(3, small, lambda file: file.size):
        raws = read_files(request, [file])
        first = next(raws, None)
        if first and first.hint and not first.rows and not any(raws):
            yield first.hint
