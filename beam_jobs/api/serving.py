"""A model's input in production: `latest` from a dataset's last rows, `prepare` from raw rows."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from beam_jobs import inputs
from beam_jobs.api.future import ContextEnds, Future
from beam_jobs.api.raw_rows import RawRows, TypedRows, job_in_memory, made_from, scan, side_tables
from beam_jobs.config import Job
from beam_jobs.dataset import series as series_file
from beam_jobs.dataset.encoder import Encoder
from beam_jobs.dataset.layouts import SampleLayout
from beam_jobs.dataset.layouts.elements import Batch
from beam_jobs.dataset.layouts.samples.cutting import Cutter
from beam_jobs.dataset.layouts.samples.gathering import SpanRows
from beam_jobs.dataset.layouts.samples.writing import EncodedRows
from beam_jobs.dataset.manifest import Samples
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import memory
from beam_jobs.job import layouts, thresholds
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.rows import tables, validity
from beam_jobs.transforms.rows.grid import Grid
from beam_jobs.transforms.rows.join import SideTable
from beam_jobs.transforms.rows.series import row_times

if TYPE_CHECKING:
    from beam_jobs.dataset.read.opening import Data


class Serving:
    """What `Data.latest` and `Data.prepare` keep between calls."""

    def __init__(self, data: "Data", sources: Sequence[Any]) -> None:
        self._data, self._sources, self._dataset = data, sources, data.datasets.newest
        self._manifest, self._keys = self._dataset.manifest, job_in_memory(self._dataset)
        self._has_samples = isinstance(self._manifest.layout, SampleLayout)
        self._wanted = data[:0].keys()

    def latest(self, future: Any) -> Batch:
        if not self._has_samples:
            raise JobError("`latest` is for a dataset of `samples` that are not packed.")
        series, parts = self._data.datasets.series, []
        for number, source in enumerate(self._sources):
            batch, times = source.latest()
            batch, own = series.renumber(batch, number), source.layout.samples
            if own.order and own.order[0] != "string":
                batch["last_time"] = times
            grid = self._grid(own)
            parts.append(batch | self._future.calendar(_exact(times), grid))
        names = [name for name in parts[-1] if all(name in part for part in parts)]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
        _, from_the_end = np.unique(joined["series_id"][::-1], return_index=True)
        batch = {name: values[-1 - from_the_end] for name, values in joined.items()}
        if future is None:
            return batch
        if self._job.sequence.order_by and not self._layout.samples.order:
            raise JobError("A dataset of format 2 keeps no times. Give its last rows to `prepare`.")
        last = _exact(batch["last_time"]) if "last_time" in batch else None
        ends = ContextEnds(series_file.select(series.table, batch["series_id"]), last, grid)
        return batch | self._future.known(batch, ends, future, side_tables(self._keys, None))

    def prepare(self, rows: Any, future: Any, join: Any) -> Batch:
        if self._keys["input"].get("tokenize", {}).get("chat"):
            raise JobError(
                "`prepare` does not render chats, as a dataset keeps no chat template. The model's "
                "`apply_chat_template` gives the tokens of training; to ask for an answer, pass it "
                "`add_generation_prompt=True`."
            )
        sides = side_tables(self._keys, join)
        typed = self._rows.read(memory.table_of(rows), sides)
        scanned = scan(typed.operations, typed.table, "rows")
        if not scanned.table.num_rows:
            raise DataError("All of `rows` lie after the job's `sequence.until`.")
        held, times = self._encoded(typed, scanned.table)
        assert scanned.keys is not None
        series_ids = self._series_ids(scanned.keys, scanned.table)
        if not self._has_samples:
            if future is not None:
                raise JobError("`future` is for a dataset of `samples` that are not packed.")
            return self._all_rows(held, series_ids[tables.values(scanned.table, tables.SERIES_ID)])
        names = [name for name in held.features if name in self._wanted]
        batch, lasts = Cutter(held, names).latest(np.arange(len(times)))
        batch["series_id"], last, grid = series_ids, None, typed.grid
        if typed.series.time_columns:
            batch["last_time"], last = times[lasts], _exact(times[lasts])
            batch |= self._future.calendar(last, grid)
        if future is not None:
            batch |= self._future.known(batch, ContextEnds(scanned.keys, last, grid), future, sides)
        return batch

    def _encoded(self, typed: TypedRows, table: pa.Table) -> tuple[SpanRows, np.ndarray]:
        """The rows as one record of samples, and the last time of each span."""
        everything, job = self._manifest.features, typed.job
        kept = {n for n in everything if job.features.keys() >= set(self._made_from(n))}
        features = {name: each for name, each in everything.items() if name in kept}
        layout = self._layout
        made_up = (
            layout.samples.made_up if self._has_samples else layouts.made_up_names(job, features)
        )
        made_up = tuple(name for name in made_up if name in kept or name not in everything)
        layout = replace(layout, samples=replace(layout.samples, made_up=made_up, id_dtype="int64"))

        def find_made_up(rows: pa.Table, name: str) -> np.ndarray:
            sources = everything[name].computed_from or (name,)
            found = [validity.made_up(rows, each, job.features[each].fill) for each in sources]
            return np.logical_or.reduce(found)

        table = tables.without_runs(table)
        encoded = self._encoder.encode(table, features)
        rows = EncodedRows.of(layout, table, encoded, find_made_up, row_times(typed.series, table))
        return rows.held(layout, features)

    def _all_rows(self, held: SpanRows, series_ids: np.ndarray) -> Batch:
        """A batch with one entry for each row, for a dataset of rows, windows or packs."""
        count, cutter = len(series_ids), Cutter(held, None)
        columns = cutter.samples(np.arange(count), np.zeros(count, int), np.full(count, count))
        batch = {n: values[:, 0] for n, values in cutter.loaded(columns, slice(0, count)).items()}
        batch["series_id"] = series_ids
        return {name: values for name, values in batch.items() if name in self._wanted}

    def _series_ids(self, keys: pa.Table, table: pa.Table) -> np.ndarray:
        """The `series_id` that training gave each of these keys, or -1."""
        if keys.num_columns and self._manifest.series:
            return self._trained_keys.find(list(tables.columns(keys).values()), None, keys.num_rows)
        is_the_only = self._manifest.series and self._data.datasets.series.table.num_rows == 1
        return np.full(
            keys.num_rows, 0 if is_the_only and not tables.has(table, tables.ORIGIN) else -1
        )

    def _made_from(self, name: str) -> tuple[str, ...]:
        return made_from(self._manifest, self._job, name)

    def _grid(self, samples: Samples) -> Grid | None:
        """The steps of `every`, along the times that a dataset's spans have."""
        if not samples.order:  # format 2 has microseconds, and those only for calendars
            return Grid(Fraction(samples.every), "us") if samples.every else None
        if not self._job.sequence.every:
            return None
        columns = thresholds.with_order(inputs.requested_columns(self._job), samples.order)
        return thresholds.grid_of(self._job, columns)

    @functools.cached_property
    def _layout(self) -> SampleLayout:
        """The dataset's layout of samples, or if it has none, one whose samples are single rows."""
        if self._has_samples:
            return self._sources[-1].layout
        return SampleLayout(Samples(1, 0, (), 1, 1, "pad", across_series=False, record_rows=1))

    @functools.cached_property
    def _job(self) -> Job:
        return Job.model_validate(self._keys)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder.of_dataset(self._dataset.folder, self._manifest)

    @functools.cached_property
    def _trained_keys(self) -> SideTable:
        keys = self._data.datasets.series.table
        return SideTable(keys, keys.column_names, None)

    @functools.cached_property
    def _rows(self) -> RawRows:
        names = (name for name in self._manifest.features if name in self._wanted)
        optional = self._job.features.keys() - {s for name in names for s in self._made_from(name)}
        return RawRows(self._dataset, self._keys, self._encoder.specs, "rows", optional)

    @functools.cached_property
    def _future(self) -> Future:
        names = [name for name in self._layout.coming if f"future_{name}" in self._wanted]
        return Future(self._data.datasets, self._layout.samples, names, lambda: self._encoder)


def _exact(times: np.ndarray) -> np.ndarray:
    return exact.from_floats(times) if times.dtype.kind == "f" else exact.from_integers(times)
