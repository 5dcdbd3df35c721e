"""Cuts samples, and the last context of each key, from rows that are each stored once."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.days import linked_days
from beam_jobs.dataset.layouts.base import source_of
from beam_jobs.dataset.layouts.elements import Batch, Take
from beam_jobs.dataset.layouts.samples.gathering import Columns, SpanRows
from beam_jobs.dataset.layouts.samples.layout import SampleLayout
from beam_jobs.dataset.layouts.samples.stored import DayRows
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import DataError, JobError
from beam_jobs.transforms.arrays.assembly import LazyRows
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.samples import Sampler

_MOST_PREPARED_BYTES = 256 * limits.MIB  # of samples, of which a plan holds only a few
_MOST_PREPARED_PARTS = 1 << 15  # more would leave the processor's cache
_MOST_COPIED_BYTES = 256 * limits.MIB
_WORKING_BYTES_PER_ROW = 64
_WATCHED_RECORDS = 4  # of a batch, whose files are looked at in case they have changed


def sample_sources(
    datasets: Sequence[Dataset], split: str, names: Sequence[str] | None, keys: Mapping[str, Any]
) -> list["SampleSource"]:
    """A source for each run of days whose series go on.

    `keys` are a reader's own keys of `samples`, and as `history` the number of datasets that only
    lend their rows.
    """
    keys = dict(keys)
    history = datasets[: keys.pop("history")] if "history" in keys else None
    layouts = {each: _recut(each, keys) for each in datasets}
    for dataset, layout in layouts.items():
        if (own := layout.reader_keys) != (first := layouts[datasets[0]].reader_keys):
            raise JobError(
                f"{datasets[0].folder} and {dataset.folder} have different layouts of samples: "
                f"{first} and {own}."
            )
    sources = [
        SampleSource(days, layouts[days[-1]], split, names, history)
        for days in linked_days(datasets)
    ]
    longest = max(int(source.sampler.lengths.max(initial=0)) for source in sources)
    if longest and history is None and not any(map(len, sources)):
        problem = (
            f"{split!r} has no sample: its longest series has {longest:,} rows, too few for "
            f"context={layout.cut.context} and horizon={layout.cut.horizon}."
        )
        if not ((day := datasets[0].manifest.day) and day.continues):
            raise JobError(f"{problem} Lower those, or pass edges='pad'.")
        # One day is often too short by itself, and still serves `prepare` and `decode`.
        warnings.warn(f"{problem} Pass the days before as history=.", stacklevel=6)
    return sources


def _recut(dataset: Dataset, keys: Mapping[str, Any]) -> SampleLayout:
    assert isinstance(layout := dataset.manifest.layout, SampleLayout)
    return layout.recut(keys, dataset.manifest.features)


class Cutter:
    """Cuts the columns of a sample, or those in `names`, from the rows of any series."""

    def __init__(self, rows: SpanRows, names: Sequence[str] | None) -> None:
        layout, features = rows.layout, rows.features
        self._rows, self._cut, self._labels = rows, layout.cut, layout.samples.future
        element = layout.select(features, names)
        self._context = [name for name in features if name in element]
        self.future = [name for name in layout.coming if f"future_{name}" in element]
        sources = (features[name].target_of or name for name in (*self._context, *self.future))
        self.stored_names = list(dict.fromkeys(sources))
        self._loaded_as = {
            name: feature
            for name in element
            if (feature := features.get(source_of(name, features)))
        }
        self.sample_bytes = sample_bytes(element.values(), self._cut.context + self._cut.horizon)
        self.check_size(1)

    def samples(self, positions: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Columns:
        """The samples whose own rows are at `positions`, in series from `starts` to `stops`."""
        cut = self._cut
        firsts = positions - (cut.lag + cut.context - 1)
        columns = self._read_context(firsts, starts, stops)
        if cut.edges == "repeat":
            columns |= _repeated(
                columns, self._context, starts - firsts, stops - firsts, cut.context
            )
        if not cut.horizon:
            return columns
        ahead = self._rows.select(positions, cut.horizon, starts, stops)
        future: Columns = {f"future_{name}": ahead.values(name) for name in self.future}
        if cut.edges == "repeat":
            future |= _repeated(
                future, list(future), starts - positions, stops - positions, cut.horizon
            )
        is_label = ahead.are_labels(self._labels)
        return columns | future | {"future_example_id": ahead.ids(), "future_valid": is_label}

    def latest(self, candidates: np.ndarray) -> tuple[Batch, np.ndarray]:
        """The last context and the last span of each key among the ascending `candidates`."""
        series, ids = self._rows.series, self._rows.table["series_id"]
        series_ids, from_end = np.unique(ids[candidates][::-1], return_index=True)
        self.check_size(len(series_ids))
        lasts = candidates[::-1][from_end]
        stops = series.bounds[1:][series.spans.argsort()[lasts]]
        starts = series.starts[series.starts.searchsorted(stops) - 1]
        columns = self._read_context(stops - self._cut.context, starts, stops)
        columns["series_id"] = series_ids.astype(np.int64)
        return self.loaded(columns, slice(0, len(lasts))), lasts

    def loaded(self, columns: Columns, some: slice) -> Batch:
        """New arrays of some of the samples, as a trainer gets them."""
        batch = {
            n: each(some) if callable(each) else each[some].copy() for n, each in columns.items()
        }
        for name, feature in self._loaded_as.items():
            if name in batch:
                batch[name] = expand(batch[name], feature)
        return batch

    def check_size(self, count: int) -> None:
        check_batch_size(count, self._cut.context + self._cut.horizon, self.sample_bytes)

    def _read_context(self, firsts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Columns:
        context = self._rows.select(firsts, self._cut.context, starts, stops)
        columns = context.read(self._context) | {"reset": context.resets()}
        if self._cut.across_series:
            segments = context.segments()
            added = {"segment": segments.numbers(), "position": segments.positions()}
            columns |= {
                name: each for name, each in added.items() if name not in self._rows.features
            }
        return columns


def sample_bytes(element: Iterable[Feature], rows: int) -> int:
    """About how much memory it takes to make one sample."""
    return rows * _WORKING_BYTES_PER_ROW + sum(
        math.prod(each.shape) * np.dtype(object if each.dtype == "string" else each.dtype).itemsize
        for each in element
    )


def check_batch_size(count: int, rows: int, bytes_each: int) -> None:
    if (size := count * bytes_each) > limits.LOADED_BYTES:
        raise JobError(
            f"{count:,} x {rows:,} rows of samples would take {size / 2**30:,.1f} GiB, and the "
            f"limit on one batch is {limits.LOADED_BYTES >> 30} GiB. Ask for fewer samples or "
            "`features` at a time, or lower `context` or `horizon`."
        )


def _repeated(
    columns: Columns, names: Sequence[str], starts: np.ndarray, stops: np.ndarray, width: int
) -> Columns:
    """These columns, with the nearest row in the cells outside `starts` to `stops`."""
    is_short = (starts > 0) | (stops < width)

    def repeat(read: LazyRows, some: slice) -> np.ndarray:
        values, short = read(some), is_short[some].nonzero()[0][:, None]
        if len(short):
            nearest = np.arange(width).clip(starts[some][short], stops[some][short] - 1)
            values[short[:, 0]] = values[short, nearest]
        return values

    return {n: functools.partial(repeat, each) for n in names if callable(each := columns[n])}


class SampleSource:
    """The samples of a split in days whose series go on. Those of `history` only lend rows.

    A sample from several days is put together from parts, which takes twice as long. So once the
    samples have had as many rows as the days have, days that fit into memory are joined there.
    """

    def __init__(
        self,
        days: Sequence[Dataset],
        layout: SampleLayout,
        split: str,
        names: Sequence[str] | None,
        history: Sequence[Dataset] | None = None,
    ) -> None:
        cut, self.layout, self._split, self._names = layout.cut, layout, split, names
        self._history, earlier = set(history or ()), layout.earlier_splits(split)
        self._open = functools.partial(DayRows, days, layout, split)
        self._rows = rows = self._open(earlier if cut.reaches_back else ())
        self._cutter = Cutter(rows, names)
        self.sampler = Sampler(cut, rows.series, self._are_new(rows) if history else None)

        stored = self._cutter.stored_names
        may_join = len(days) > 1 and all(rows.features[name].dtype != "string" for name in stored)
        may_join &= 0 < sum(rows.copy_bytes(stored).values()) <= _MOST_COPIED_BYTES
        self._rows_until_joined = float(rows.series.bounds[-1]) if may_join else math.inf
        self._is_joined = False

        firsts = rows.table["record"].searchsorted(offsets(rows.records.shard_lengths))
        is_own = [
            name == split for day, name in rows.parts for _ in day.manifest.split(name).shards
        ]
        self.shard_lengths = np.diff(self.sampler.before[firsts])[is_own]
        spans_each = (
            (cut.context + cut.horizon) * len(rows.series.spans) // (rows.series.bounds[-1] + 1)
        )
        self.most_prepared = min(
            _MOST_PREPARED_BYTES // self._cutter.sample_bytes,
            _MOST_PREPARED_PARTS // (2 + int(spans_each)),
        )

    def __len__(self) -> int:
        return len(self.sampler)

    def take(self, indices: np.ndarray) -> Batch:
        self._cutter.check_size(len(indices))
        return self._cutter.loaded(self._plan(indices)[0], slice(0, len(indices)))

    def prepare(self, indices: np.ndarray) -> Take:
        """A function that gives the samples for any slice of `indices`.

        Finding a batch's rows takes many small array operations, and longer than copying them. So
        it is done for many batches at once, where that does not mean holding their rows as well.
        """
        if self._is_joined:
            return functools.partial(self._cutter.loaded, self._plan(indices)[0])
        if not self._rows.records.is_mapped:
            return lambda some: self.take(indices[some])
        is_current = self._rows.records.watcher()
        columns, records = self._plan(indices)

        def take(some: slice) -> Batch:
            if is_current(records[some][:_WATCHED_RECORDS]):
                return self._cutter.loaded(columns, some)
            return self.take(indices[some])

        return take

    def latest(self) -> tuple[Batch, np.ndarray]:
        """The last context of each key, and the time of its last row."""
        rows, earlier = self._rows, self.layout.earlier_splits(self._split)
        if earlier and not self.layout.cut.reaches_back:
            rows = self._open(earlier)
        batch, lasts = Cutter(rows, self._names).latest(self._are_new(rows).nonzero()[0])
        return batch, rows.times()[lasts]

    def time_after(self, index: int) -> tuple[int, np.ndarray]:
        """The first stored time at or after a sample's own row, and how many rows later it is."""
        spans, positions, _, _ = self.sampler.locate(np.array([index]))
        stops = self._rows.series.bounds[self._rows.series.places(positions) + 1]
        return int(stops[0] - 1 - positions[0]), self._rows.times()[spans]

    def _plan(self, indices: np.ndarray) -> tuple[Columns, np.ndarray]:
        """The columns of these samples, and a record of each."""
        cut = self._rows.layout.cut
        self._rows_until_joined -= len(indices) * (cut.context + cut.horizon)
        if self._rows_until_joined < 0:
            self._rows_until_joined = math.inf
            with contextlib.suppress(DataError):  # it is for the sample that has the damage
                self._cutter = Cutter(self._rows.copied(self._cutter.stored_names), self._names)
                self._is_joined = True
        spans, positions, starts, stops = self.sampler.locate(indices)
        table, series = self._rows.table, self._rows.series
        if self._history:  # the span is that of the sample's last row
            spans = series.spans[series.places(positions)]
        series_ids = table["series_id"][spans].astype(np.int64)
        columns = self._cutter.samples(positions, starts, stops)
        return columns | {"series_id": series_ids}, table["record"][spans]

    def _are_new(self, rows: DayRows) -> np.ndarray:
        """Which spans are of the split itself, and not of the history."""
        parts = [name == self._split and day not in self._history for day, name in rows.parts]
        return np.repeat(parts, rows.span_counts)
