"""Reads tables in memory as a dataset's job read its input, without Beam."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.blocks import reading
from beam_jobs.config import Job
from beam_jobs.config.input import Dialect
from beam_jobs.dataset.manifest import TOKENIZER_FILE_NAME, Manifest
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import Batch, Column, Source, feature_column, joins, memory
from beam_jobs.inputs.formats.arrow import raws_of
from beam_jobs.inputs.raw import match_names
from beam_jobs.inputs.values.times import EPOCH_UNITS
from beam_jobs.job import thresholds
from beam_jobs.job.operations import operations
from beam_jobs.transforms.encodings.specs import FeatureSpec
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.operation import Operation, RowError, ScannedTable, scan_table
from beam_jobs.transforms.rows.series import Series

_KEYS_OF_VALUES = ("decimal", "missing_values", "first_year", "timezone")
_KEYS_OF_FILES = {*Dialect.model_fields, "format", "groups"} - {*_KEYS_OF_VALUES}
_KEPT_SCHEMAS = 16

SideTables = tuple[pa.Table | None, ...]  # one for each join; None stands for its files


def job_in_memory(dataset: Dataset) -> dict[str, Any]:
    """The keys of a dataset's job that make rows, for an input that is given in memory."""
    manifest = dataset.manifest
    job = {key: manifest.job[key] for key in ("features", "sequence") if key in manifest.job}
    # Whoever asks about a key wants an answer, however few rows it has.
    job["sequence"] = {k: value for k, value in job.get("sequence", {}).items() if k != "min_rows"}
    options = _without_files(manifest.job["input"], memory.IN_MEMORY)
    if manifest.tokenizer_sha256:
        copy = dataset.path(f"{manifest.run}/{TOKENIZER_FILE_NAME}")
        options["tokenize"] = options["tokenize"] | {"by": copy}
    layout = {key: {"context": 1} for key in ("samples",) if manifest.samples or manifest.windows}
    return job | layout | {"input": options, "output": {"path": dataset.folder}}


def made_from(manifest: Manifest, job: Job, name: str) -> tuple[str, ...]:
    """The job's features that a feature, flag or target of a dataset is made from."""
    feature = manifest.features[name]
    if feature.target_of:
        return made_from(manifest, job, feature.target_of)
    if name in job.features:
        return (name,)
    flagged = tuple(own for own, each in job.features.items() if name in each.added_names(own))
    return flagged or tuple(
        job.features if feature.computed_from is None else feature.computed_from
    )


def has_columns(table: pa.Table, name: str, keys: Mapping[str, Any]) -> bool:
    """Whether a table has the columns of the feature with these keys."""
    sources = own if isinstance(own := keys.get("from", [name]), list) else list(own.values())
    return len(match_names(sources, table.column_names)) == len(set(sources))


def scan(listed: Sequence[Operation], table: pa.Table, argument: str) -> ScannedTable:
    """`scan_table`, whose errors name the rows by their places in the caller's table."""
    try:
        return scan_table(listed, table)
    except RowError as error:
        raise error.placed(lambda place: f"{argument}[{place}]") from None


def _without_files(options: Mapping[str, Any], path: str) -> dict[str, Any]:
    return {key: v for key, v in options.items() if key not in _KEYS_OF_FILES} | {"path": path}


def _is_table(given: Any) -> bool:
    """Whether the value is a table rather than one column."""
    return isinstance(given, Mapping) or hasattr(given, "columns")


def side_tables(job: Mapping[str, Any], given: Any) -> SideTables:
    """The caller's side tables, in the order of the job's joins.

    `given` is a table for the only join, a list for all, or a dict by their files' names.
    """
    paths = [join["path"][0].rstrip("/") for join in job["input"].get("join", ())]
    names = [
        {n, p, (name := os.path.basename(p)), name.partition(".")[0]} for n, p in enumerate(paths)
    ]
    is_named = isinstance(given, Mapping) and all(map(_is_table, given.values()))
    if given is None or is_named:
        by_name = {
            os.fspath(k) if isinstance(k, os.PathLike) else k: v for k, v in (given or {}).items()
        }
        for unknown in by_name.keys() - set().union(*names):
            listed = ", ".join(map(os.path.basename, paths)) or "none"
            raise JobError(f"join: the job has no side file {unknown!r}. It has {listed}.")
        given = [next((by_name[key] for key in by_name if key in own), None) for own in names]
    given = given if isinstance(given, list | tuple) else [given]
    if len(given) != len(paths):
        raise JobError(
            f"join: the job has {len(paths)} side files, not {len(given)}. Pass a list in their "
            "order, or a dict by the names of the files."
        )
    return tuple(None if each is None else memory.table_of(each) for each in given)


@dataclass(frozen=True)
class TypedRows:
    """Rows that are typed and in order, with the operations that the job would run on them."""

    table: pa.Table
    job: Job
    series: Series
    grid: Grid | None
    operations: Sequence[Operation]


@dataclass(frozen=True)
class _Settled:
    """A job, settled by one schema of the rows and of the side tables."""

    job: Job
    source: Source
    columns: tuple[Column, ...]
    series: Series
    grid: Grid | None
    operations: Sequence[Operation]  # with the job's own side files


class RawRows:
    """Reads tables by a job. It settles their columns once for each schema, as a run would.

    The features in `optional` are left out where their columns are absent.
    """

    def __init__(
        self,
        dataset: Dataset,
        job: Mapping[str, Any],
        specs: Sequence[FeatureSpec],
        argument: str,
        optional: Collection[str] = (),
    ) -> None:
        self._manifest, self._job, self._argument = dataset.manifest, job, argument
        self._specs, self._optional = {spec.name: spec for spec in specs}, optional
        self._settled: dict[Any, _Settled] = {}

    def read(self, table: pa.Table, sides: SideTables) -> TypedRows:
        if not table.num_rows:
            raise DataError(f"`{self._argument}` has no rows.")
        schemas = (table.schema, *(None if each is None else each.schema for each in sides))
        if not (settled := self._settled.get(schemas)):
            if len(self._settled) >= _KEPT_SCHEMAS:
                self._settled.clear()
            settled = self._settled[schemas] = self._settle(table, sides)
        job, source = settled.job, settled.source
        typed = reading.rows_in_memory(job, source, _batches(source, table, self._argument))
        if typed is None:
            raise DataError(f"No row of `{self._argument}` passes `input.where` and has a step.")
        listed = settled.operations
        if any(each is not None for each in sides):
            own = [_with_rows(side, sides[side.number]) for side in joins.sides_of(source)]
            listed = operations(job, settled.columns, own, must_match=False)
        return TypedRows(typed, job, settled.series, settled.grid, listed)

    def _settle(self, table: pa.Table, sides: SideTables) -> _Settled:
        with contextlib.ExitStack() as stack:
            files = stack.enter_context(memory.spilled(table, name=f"`{self._argument}`"))
            keys: dict[str, Any] = dict(self._job) | {"features": dict(self._features(table))}
            own_joins = [
                join
                if given is None
                else _without_files(
                    join, stack.enter_context(memory.spilled(given, name="`join`"))[0].path
                )
                for join, given in zip(keys["input"].get("join", ()), sides, strict=True)
            ]
            keys["input"] = keys["input"] | {"join": own_joins}
            job = Job.model_validate(keys)
            try:
                source = joins.open_source(job, files)
            except JobError:  # a few rows may leave open how times are spelled
                source = joins.open_source(job := self._with_time_formats(job), files)
        source = self._with_fitted_shapes(source)
        columns = tuple(joins.all_columns(source))
        trained = self._manifest.samples.order if self._manifest.samples else ()
        thresholds.check_order(columns, trained, f"`{self._argument}`", "the dataset")
        grid = thresholds.grid_of(job, columns) if job.sequence.every else None
        listed = operations(job, columns, joins.sides_of(source), must_match=False)
        return _Settled(job, source, columns, thresholds.series_of(job, columns), grid, listed)

    def _features(self, table: pa.Table) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, keys in self._job["features"].items():
            is_joined = "join" in self._job["input"]
            if name not in self._optional or is_joined or has_columns(table, name, keys):
                # The format of the job's files may have implied it.
                decode = self._specs[name].decode
                yield name, {"decode": decode} | keys if decode else keys

    def _with_time_formats(self, job: Job) -> Job:
        """The job, with the formats that its own input showed."""
        seen = self._manifest.detected.get("time_formats", {})
        spellings = {name: text.removesuffix(" since 1970") for name, text in seen.items()}
        formats = {n: text for n, text in spellings.items() if "%" in text or text in EPOCH_UNITS}

        def completed(section: Any, source: str) -> Any:
            return section.model_copy(update={"format": section.format or formats.get(source)})

        features = {
            name: completed(each, (each.sources or [name])[0])
            for name, each in job.features.items()
            if each.value_dtype == "timestamp" and isinstance(each.sources, tuple | None)
        }
        order_by = tuple(completed(key, key.column) for key in job.sequence.order_by)
        sequence = job.sequence.model_copy(update={"order_by": order_by})
        return job.model_copy(update={"features": job.features | features, "sequence": sequence})

    def _with_fitted_shapes(self, source: Source) -> Source:
        """The source with the shapes of training, so that a value of another is a bad row."""
        shapes = {feature_column(name): spec.raw_shape for name, spec in self._specs.items()}
        columns = (replace(c, shape=shapes.get(c.name, c.shape)) for c in source.columns)
        return replace(source, columns=tuple(columns))


def _with_rows(side: joins.Side, table: pa.Table | None) -> joins.Side:
    if table is None:
        return side
    return side.with_rows(tables.concat([b.table for b in _batches(side.source, table, "join")]))


def _batches(source: Source, table: pa.Table, argument: str) -> Iterator[Batch]:
    """The table's rows, typed. A bad row raises, whatever `bad_rows` allowed in training."""
    before = 0
    for raw in raws_of(source.request, table.to_batches(), f"`{argument}`"):
        for batch in source.rules.batches(source.columns, raw, np.zeros(raw.rows, int)):
            before -= batch.continues
            for bad in batch.bad[:1].to_pylist():
                cell = f", column {bad['column']!r}, value {bad['value']!r}" * bool(bad["column"])
                raise DataError(f"{argument}[{before + bad['index']}]{cell}: {bad['reason']}.")
            before += len(batch.files)
            yield batch
