"""What is known of the horizon past a series' end: its calendar, and what a caller plans."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.api.raw_rows import RawRows, SideTables, has_columns, job_in_memory, made_from, scan
from beam_jobs.config import Job
from beam_jobs.dataset.encoder import Encoder
from beam_jobs.dataset.layouts.elements import Batch
from beam_jobs.dataset.manifest import Samples
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import feature_column, memory
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.aggregate import Aggregate
from beam_jobs.transforms.rows.checks import NoTies, RequireValues
from beam_jobs.transforms.rows.fill import FillPrevious
from beam_jobs.transforms.rows.grid import Grid, micros
from beam_jobs.transforms.rows.join import LeftJoin, SideTable
from beam_jobs.transforms.rows.series import Series, quote


@dataclass(frozen=True)
class ContextEnds:
    """Where the contexts of a batch end."""

    keys: pa.Table  # of each entry
    times: np.ndarray | None  # of its last row, exact
    grid: Grid | None  # of `every`


class Future:
    """Gives `future_NAME` for those of `names` that are calendars or `known`."""

    def __init__(
        self,
        datasets: Datasets,
        samples: Samples,
        names: Sequence[str],
        encoder: Callable[[], Encoder],
    ) -> None:
        self._datasets, self._samples, self._encoder = datasets, samples, encoder
        self._calendars = [name for name in names if name in samples.calendar]
        self._known = [n for n in names if n in samples.known and n not in samples.calendar]
        self._steps = samples.shift + np.arange(samples.horizon)  # after the context's last row
        self._reader = functools.cache(self._new_reader)

    def calendar(self, last: np.ndarray, grid: Grid | None) -> Batch:
        """The calendar features of the steps that follow the exact times `last`."""
        if not (self._calendars and grid):
            return {}
        steps, times = np.tile(self._steps, len(last)), last.repeat(len(self._steps), axis=0)
        times = np.where(steps[:, None] > 0, grid.after(times, steps), times)
        moments = micros(times)
        if not grid.unit:  # numbers that count from 1970
            moments = (times.sum(axis=1) * ((self._samples.every or 0) / grid.usual_length)).round()
        moments = moments.astype(np.int64).reshape(len(last), len(self._steps))
        found = {name: self._datasets.decoders.calendar(name, moments) for name in self._calendars}
        return {f"future_{name}": each for name, each in found.items() if each is not None}

    def known(self, batch: Batch, ends: ContextEnds, future: Any, sides: SideTables) -> Batch:
        """The other `known` features, from the table `future` of their values."""
        if not (self._samples.known and self._samples.horizon):
            raise JobError("`future` gives the `samples.known` features, and the dataset has none.")
        if not self._known:
            return {}
        # With `shift: 0`, the horizon starts on the context's last row.
        parts = {name: [batch[name][:, -1:]] if not self._steps[0] else [] for name in self._known}
        if len(steps := self._steps[self._steps > 0]):
            job, table = self._rows(memory.table_of(future), sides, ends, steps)
            shape = (ends.keys.num_rows, len(steps))
            for name, stored in self._encoder().encode(table, self._known).items():
                feature = self._datasets.newest.manifest.features[name]
                values = expand(np.array(stored).reshape(shape + feature.stored.shape), feature)
                if name in batch and name in job.features and job.features[name].fill == "previous":
                    # Until the table has a value, the context's last one goes on.
                    has_value = tables.present(tables.column(table, feature_column(name))).any(1)
                    entries, places = np.nonzero(~has_value.reshape(shape))
                    values[entries, places] = batch[name][entries, -1]
                parts[name].append(values)
        return {f"future_{name}": np.concatenate(own, axis=1) for name, own in parts.items()}

    def _rows(
        self, given: pa.Table, sides: SideTables, ends: ContextEnds, steps: np.ndarray
    ) -> tuple[Job, pa.Table]:
        """The typed rows of these steps, entry after entry. None is inserted."""
        features = self._keys["features"].items()
        needs_joins = not all(has_columns(given, name, keys) for name, keys in features)
        typed = self._reader(needs_joins).read(given, sides if needs_joins else ())
        making = [o for o in typed.operations if isinstance(o, LeftJoin | Aggregate | FillPrevious)]
        table = tables.without_runs(scan(making, typed.table, "future").table)
        table = table.take(_find_steps(typed.series, table, ends, steps))
        scan(
            [o for o in typed.operations if isinstance(o, RequireValues | NoTies)], table, "future"
        )
        return typed.job, table

    @functools.cached_property
    def _keys(self) -> dict[str, Any]:
        """A job that reads only the known features."""
        dataset = self._datasets.newest
        job = Job.model_validate(keys := job_in_memory(dataset))
        needed = {each for name in self._known for each in made_from(dataset.manifest, job, name)}
        is_merged = any(job.features[name].aggregate for name in needed)
        kept = ("series_by", "order_by", "irregular", *["every"] * is_merged)
        return keys | {
            "features": {name: own for name, own in keys["features"].items() if name in needed},
            "sequence": {key: value for key, value in keys["sequence"].items() if key in kept},
        }

    def _new_reader(self, needs_joins: bool) -> RawRows:
        dropped = ("where", "steps", "tokenize", *["join"] * (not needs_joins))
        options = {key: value for key, value in self._keys["input"].items() if key not in dropped}
        keys = self._keys | {"input": options}
        return RawRows(self._datasets.newest, keys, self._encoder().specs, "future")


def _find_steps(
    series: Series, table: pa.Table, ends: ContextEnds, steps: np.ndarray
) -> np.ndarray:
    """For each entry, the rows of an ordered table that lie `steps` after its context."""
    if not series.keys and ends.keys.num_rows > 1:
        raise JobError("`future` needs `sequence.series_by`, to tell whose future a row is.")
    index = SideTable(ends.keys, ends.keys.column_names, None)
    entries = index.find([tables.column(table, n) for n in series.keys], None, table.num_rows)
    rows = np.flatnonzero(entries >= 0)
    if ends.times is not None and ends.grid:
        own, is_whole = ends.grid.count(ends.times[entries[rows]], series.times(table)[rows])
        rows, own = rows[is_whole], own[is_whole].astype(np.int64)
    else:  # the rows that follow are the steps
        if ends.times is not None:
            rows = rows[(series.times(table)[rows] - ends.times[entries[rows]]).sum(axis=1) > 0]
        is_first = np.diff(entries[rows], prepend=-1) != 0
        own = np.arange(len(rows)) + 1 - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    is_wanted = np.isin(own, steps)
    rows, cells = (
        rows[is_wanted],
        entries[rows[is_wanted]] * len(steps) + steps.searchsorted(own[is_wanted]),
    )
    counts = np.bincount(cells, minlength=ends.keys.num_rows * len(steps))
    for cell in np.flatnonzero(counts != 1)[:1].tolist():
        entry, step = divmod(cell, len(steps))
        raise DataError(
            f"`future` has {counts[cell] or 'no'} row{'s' * bool(counts[cell])} "
            f"{_describe_step(series, ends, entry, int(steps[step]))}. It needs one for each key "
            "and each step of the horizon."
        )
    return rows[cells.argsort()]


def _describe_step(series: Series, ends: ContextEnds, entry: int, step: int) -> str:
    key = ", ".join(
        f"{name} = {quote(values[entry].as_py())}"
        for name, values in tables.columns(ends.keys).items()
    )
    place = f"for step {step} after the context"
    if ends.times is not None and ends.grid:
        parts = series.time_parts(ends.grid.after(ends.times[[entry]], np.array([step])))
        timed = replace(series, order=series.time_columns)
        row = pa.table(list(map(exact.to_arrow, parts)), [each.name for each in timed.order])
        place = f"at {timed.describe(row)}"
    return place + (key and f" in the series {key}")
