"""`input.join`: which table each feature reads, and the reading of the side tables.

A side table is read as the input of a small job of its own, so it takes all the same formats.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from beam_jobs import limits
from beam_jobs.config import Feature, Job
from beam_jobs.config.arrangement import TRAIN, OrderKey
from beam_jobs.config.arrangement import Sequence as SequenceKeys
from beam_jobs.config.feature import Span
from beam_jobs.config.input import Dialect, Input, Join
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import source as sources
from beam_jobs.inputs.columns import JOIN_KEY, START, Column, feature_column
from beam_jobs.inputs.files import InputFile, find_files
from beam_jobs.inputs.raw import HEAD_BYTES, Request, Spelling, match_names
from beam_jobs.inputs.source import Source
from beam_jobs.inputs.tasks import ReadTask, read_task
from beam_jobs.inputs.values import rounding
from beam_jobs.inputs.values.batch import Batch
from beam_jobs.inputs.values.cells import cells_of
from beam_jobs.inputs.values.times import TimeSpelling, parse_times
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.join import SideTable
from beam_jobs.transforms.rows.series import Ordering, Series

# Matched columns are read as features, under names that no user's feature has.
_BY, _THEIRS = "\0by/", "\0theirs/"


@dataclass(frozen=True)
class Side:
    """A side table, settled from its head. Equal ones have the same rows, which are read once."""

    name: str
    files: tuple[InputFile, ...]
    identity: str
    source: Source = field(compare=False)
    columns: tuple[Column, ...] = field(compare=False)  # those that it adds to the job's rows
    ours: Mapping[str, str] = field(compare=False)  # the matched columns, and their given names
    theirs: tuple[str, ...] = field(compare=False)
    as_of: str | None = field(compare=False)
    number: int = field(compare=False)  # of its join
    given: SideTable | None = field(default=None, compare=False)  # in place of the files' rows

    def load(self) -> SideTable:
        return self.given or _load(self)

    def with_rows(self, table: pa.Table) -> "Side":
        """This side table with other rows than its files have, typed as `source.columns`."""
        return replace(self, given=self.index(table))

    def index(self, table: pa.Table) -> SideTable:
        table = table.combine_chunks()
        for name in self.theirs:  # a row without a key is matched by none
            table = table.filter(table[name].is_valid()) if table[name].null_count else table
        indexed = SideTable(table, self.theirs, self.as_of)
        if twins := indexed.twins():
            by_name = {column.name: column for column in self.source.columns}
            keys = [by_name[name] for name in (*self.theirs, *filter(None, [self.as_of]))]
            zone = self.source.request.options.timezone
            spelled = (Series(order=(Ordering(c.name, "", c.dtype),), zone=zone) for c in keys)
            values = (each.describe(table, twins[0]) for each in spelled)
            key = ", ".join(f"{c.source_names[0]} = {v}" for c, v in zip(keys, values, strict=True))
            remedy = "" if self.as_of else ", or name their time in `as_of`"
            raise DataError(
                f"input.join: {self.name} has two rows with {key}. Remove one, add the column that "
                f"tells them apart to `by`{remedy}."
            )
        return indexed


@dataclass(frozen=True)
class JoinedSource(Source):
    """An input with side tables. Its own `columns` are only those that are read from it."""

    sides: tuple[Side, ...] = ()


def sides_of(source: Source | None) -> tuple[Side, ...]:
    return source.sides if isinstance(source, JoinedSource) else ()


def joined_bytes(sides: Sequence[Side]) -> int:
    """About what the joins add to each row."""
    return sum(column.working_bytes for side in sides for column in side.columns)


def all_columns(source: Source) -> tuple[Column, ...]:
    """The columns that a row has once it is joined."""
    return (*source.columns, *(column for side in sides_of(source) for column in side.columns))


@functools.lru_cache(16)
def _load(side: Side) -> SideTable:
    parts, size, roundings = [], 0, list[rounding.Rounding]()
    for batch in _batches(side):
        parts.append(batch.table)
        roundings += batch.roundings
        if (size := size + batch.table.nbytes) > limits.SIDE_TABLE_BYTES:
            raise _too_large(side.name)
    rounding.check(roundings)
    return side.index(tables.concat(parts))


def _batches(side: Side) -> Iterator[Batch]:
    for file in side.files:
        rows = 0
        for batch in read_task(side.source, ReadTask((file.number, 0), TRAIN, (file,), file.size)):
            for bad in batch.bad[:1].to_pylist():
                cell = f", column {bad['column']!r}, value {bad['value']!r}" * bool(bad["column"])
                raise DataError(
                    f"input.join: {file.path}, row {rows + bad['index'] + 1}{cell}: "
                    f"{bad['reason']}. A side table may have no bad rows."
                )
            rows += batch.table.num_rows
            yield batch


def _too_large(name: str) -> JobError:
    return JobError(
        f"input.join: {name} is past the limit on a side table, of {limits.SIDE_TABLE_ROWS:,} rows "
        f"or {limits.SIDE_TABLE_BYTES >> 20:,} MiB, as each worker holds all of it. Make the "
        "larger table the input, or join the two beforehand."
    )


def options_of(job: Job, join: Join) -> Input:
    """A side table's keys, as those of an input. It is in the job's zone unless it has its own."""
    keys = {name: getattr(join, name) for name in (*Dialect.model_fields, "format", "path")}
    return Input.model_validate(keys | {"timezone": join.timezone or job.input.timezone})


def side_files(job: Job) -> list[list[InputFile]]:
    return [list(find_files(options_of(job, join))) for join in job.input.join]


def open_source(job: Job, files: Sequence[InputFile]) -> Source:
    """The input, settled from its head, with its side tables."""
    if not job.input.join:
        return sources.open_source(job, files)
    joins = _Joins(job, _column_names(job.input, files, _names_read(job)))
    return joins.attach(sources.open_source(joins.job_of(None), files))


def empty_source(
    job: Job, files: Sequence[InputFile], shapes: Mapping[str, tuple[int, ...]]
) -> Source:
    """`open_source` for files without rows. `shapes` stand in for those that rows would show."""
    if not job.input.join:
        return sources.empty_source(job, files, shapes)
    joins = _Joins(job, [])
    return joins.attach(sources.empty_source(joins.job_of(None), files, shapes))


def _column_names(options: Input, files: Sequence[InputFile], hints: Sequence[str]) -> list[str]:
    request = Request(options, None, HEAD_BYTES, hints=tuple(hints))
    return list(sources.first_rows(request, files).raw.columns)


def _sources_of(name: str, feature: Feature) -> tuple[str, ...]:
    if isinstance(span := feature.sources, Span):
        return span.first, span.last
    return span or (() if feature.aggregate == "count" else (name,))


def _names_read(job: Job) -> list[str]:
    read = [each for name, feature in job.features.items() for each in _sources_of(name, feature)]
    return [*read, *(name for join in job.input.join for name in join.pairs)]


class _Joins:
    """Finds the table of each feature. A table is a join's number, or None for the input."""

    def __init__(self, job: Job, own_names: Sequence[str]) -> None:
        self._job, self._joins, self._files = job, job.input.join, side_files(job)
        self._names = [join.path[0].rstrip("/").rpartition("/")[2] for join in self._joins]
        if len(set(self._names)) < len(self._names):
            self._names = [f"{name} (join {n})" for n, name in enumerate(self._names, 1)]
        wanted = _names_read(job)
        self._found = {None: set(match_names(wanted, own_names))} | {
            number: self._offered(number, wanted) for number in range(len(self._joins))
        }
        sequence = job.sequence
        self._placing = {key.column: f"order/{n}" for n, key in enumerate(sequence.order_by)}
        self._placing |= {name: f"key/{n}" for n, name in enumerate(sequence.series_by)}
        # A matched column that is no key or time is read as one more feature.
        matched = (name for join in self._joins for name in join.pairs if name not in self._placing)
        self._features = job.features | {_BY + name: self._key_feature(name) for name in matched}
        self._tables = {name: self._table_of(name, each) for name, each in self._features.items()}

    def job_of(self, table: int | None) -> Job:
        """A job that reads what is wanted of one table."""
        features = {n: each for n, each in self._features.items() if self._tables[n] == table}
        if table is None:
            return self._job.model_copy(update={"features": features})
        prefix = self._joins[table].prefix
        features = {name: _unprefixed(name, each, prefix) for name, each in features.items()}
        nothing = dict.fromkeys(("split", "windows", "samples"))
        options = options_of(self._job, self._joins[table])
        return self._job.model_copy(update={"input": options, "features": features, **nothing})

    def attach(self, main: Source) -> Source:
        source = replace(JoinedSource(**vars(main)), columns=tuple(map(_as_key, main.columns)))
        for number in range(len(self._joins)):
            if number in self._tables.values():
                source = replace(source, sides=(*source.sides, self._side(number, source)))
                warnings = source.sides[-1].source.warnings
                if not self._job.input.timezone and _is_as_of_local_times(source.sides[-1]):
                    source = replace(source, columns=tuple(map(_needing_zone, source.columns)))
            else:
                warnings = (f"input.join: no feature reads a column of {self._names[number]}.",)
            source = replace(source, warnings=source.warnings + warnings)
        return source

    def _offered(self, number: int, wanted: Sequence[str]) -> set[str]:
        """The wanted names that a side table has, other than those that it is matched by."""
        join, order_by = self._joins[number], self._job.sequence.order_by
        hints = [*join.pairs.values(), *([join.as_of.column] if join.as_of else [])]
        hints += [name.removeprefix(join.prefix) for name in wanted]
        try:
            names = _column_names(options_of(self._job, join), self._files[number], hints)
        except sources.NoRowsError as error:
            raise DataError(f"input.join: {error}") from None
        found = set(match_names(wanted, [join.prefix + name for name in names])) - set(join.pairs)
        return (
            found - {order_by[0].column}
            if join.as_of and join.as_of.column == order_by[0].column
            else found
        )

    def _key_feature(self, name: str) -> Feature:
        for own, feature in self._job.features.items():
            if feature.value_dtype == "timestamp" and _sources_of(own, feature) == (name,):
                keys = {"from": name, "dtype": "timestamp", "format": feature.format}
                return Feature.model_validate(keys)
        return Feature.model_validate({"from": name, "dtype": "string"})

    def _table_of(self, name: str, feature: Feature) -> int | None:
        found = set()
        for column in _sources_of(name, feature):
            having = [table for table, names in self._found.items() if column in names]
            if len(having) > 1 and not any(column in join.pairs for join in self._joins):
                first, second = ("the input" if n is None else self._names[n] for n in having[:2])
                raise JobError(
                    f"features.{name}: both {first} and {second} have a column {column!r}. Give "
                    f"the join of {second} a `prefix`, and read its column by that longer name."
                )
            found.add(having[0] if having else None)
        if len(found) > 1:
            raise JobError(f"features.{name}: its columns are in several tables; make it several.")
        return found.pop() if found else None

    def _side(self, number: int, main: Source) -> Side:
        join, job, name = self._joins[number], self.job_of(number), self._names[number]
        files, known = self._files[number], {each.name: each for each in all_columns(main)}
        if sum(file.size for file in files) > limits.SIDE_TABLE_BYTES:
            raise _too_large(name)
        ours = {self._placing.get(own, JOIN_KEY + own): own for own in join.pairs}
        self._check_keys(number, ours, known)
        features, order_by, theirs = dict(job.features), list[OrderKey](), []
        for column, other in zip(map(known.__getitem__, ours), join.pairs.values(), strict=True):
            if column.dtype == "string":
                features[_THEIRS + other] = Feature.model_validate(
                    {"from": other, "dtype": "string"}
                )
                theirs.append(feature_column(_THEIRS + other))
            else:
                theirs.append(f"order/{len(order_by)}")
                order_by.append(_read_like(OrderKey(column=other), column, job.input, files))
        as_of = f"order/{len(order_by)}" if join.as_of else None
        if join.as_of:
            order_by.append(_read_like(join.as_of, known["order/0"], job.input, files))
        sequence = SequenceKeys(order_by=tuple(order_by))
        job = job.model_copy(update={"features": features, "sequence": sequence})
        try:
            source = sources.open_source(job, files)
        except JobError as error:
            raise JobError(f"input.join, {name}: {error}") from None
        if sources.estimate_rows(source, files) > limits.SIDE_TABLE_ROWS:
            raise _too_large(name)
        columns = (
            c if c.name in theirs else replace(c, is_repeated=True)
            for c in map(_in_side, source.columns)
        )
        source = replace(source, columns=tuple(columns))
        added = [c for c in source.columns if c.name not in (*theirs, as_of, START)]
        identity = job.model_dump_json(include={"input", "features", "sequence"})
        return Side(
            name, tuple(files), identity, source, tuple(added), ours, tuple(theirs), as_of, number
        )

    def _check_keys(
        self, number: int, ours: Mapping[str, str], known: Mapping[str, Column]
    ) -> None:
        is_merged = any(each.aggregate for each in self.job_of(number).features.values())
        for column, name in ours.items():
            problem = f"input.join: {self._names[number]} is matched by {name!r}"
            if column not in known:
                raise JobError(f"{problem}, which a later join brings. List that one first.")
            is_fixed = column in ("order/0", "order/1") or column.startswith("key/")
            is_joined = self._tables.get(_BY + name) is not None
            if self._job.aggregates and not (is_fixed or (is_joined and not is_merged)):
                raise JobError(
                    f"{problem}, which a merged row does not have. With `aggregate`, `by` may "
                    "have only columns of `sequence.series_by`, and the time."
                )
        if self._joins[number].as_of and known["order/0"].dtype == "string":
            raise JobError("input.join: `as_of` needs an `order_by` of numbers or times.")


def _unprefixed(name: str, feature: Feature, prefix: str) -> Feature:
    names = tuple(each.removeprefix(prefix) for each in _sources_of(name, feature))
    is_span = isinstance(feature.sources, Span)
    where = {column.removeprefix(prefix): test for column, test in feature.where.items()}
    sources = Span(first=names[0], last=names[1]) if is_span else names
    return feature.model_copy(update={"sources": sources, "where": where})


def _read_like(key: OrderKey, ours: Column, options: Input, files: Sequence[InputFile]) -> OrderKey:
    """A side table's column of times or numbers. It has our `format` if its first value fits."""
    if ours.dtype == "order" or key.format:
        return key
    if ours.dtype == "number":
        return OrderKey(column=key.column, dtype="float32" if ours.is_float32 else "float64")
    first = _first_value(key.column, options, files)
    fits = not parse_times(*first, TimeSpelling(ours.time_format)).is_bad.any()
    return OrderKey(column=key.column, dtype="timestamp", format=ours.time_format if fits else None)


def _first_value(
    name: str, options: Input, files: Sequence[InputFile]
) -> tuple[pa.Array, Spelling]:
    raw = sources.first_rows(Request(options, None, HEAD_BYTES, hints=(name,)), files).raw
    return cells_of(raw, name).drop_null()[:1], raw.spelling


def _is_as_of_local_times(side: Side) -> bool:
    """Whether the side table's times have no offset or zone, so are other moments in each zone."""
    column = next((each for each in side.source.columns if each.name == side.as_of), None)
    if not column or column.dtype != "time" or column.timezone:
        return False
    first = _first_value(column.source_names[0], side.source.request.options, side.files)
    here, there = (TimeSpelling.of(replace(column, timezone=z)) for z in (None, "Etc/GMT+1"))
    return parse_times(*first, here).values != parse_times(*first, there).values


def _needing_zone(column: Column) -> Column:
    """The column, marked as needing a zone if it is the first of `order_by`.

    Taken as UTC, a side table's dates would reach rows of the local evening before.
    """
    is_time = column.name == "order/0" and not column.needs_zone
    return replace(column, needs_zone="`as_of` in input.join") if is_time else column


def _as_key(column: Column) -> Column:
    """Turns a feature that stands for a matched column into that column."""
    if (name := column.name.removeprefix(feature_column(_BY))) == column.name:
        return column
    dtype = "time" if column.dtype == "timestamp" else column.dtype
    return replace(
        column, name=JOIN_KEY + name, dtype=dtype, setting="input.join", may_be_missing=True
    )


def _in_side(column: Column) -> Column:
    """The column as it is read from a side table, where a feature's value may be missing.

    An empty cell of a side table matters only if a row is matched with it.
    """
    is_value = column.name.startswith(feature_column("")) and not (
        column.decode or column.max_length
    )
    return _as_key(replace(column, may_be_missing=True) if is_value else column)
