"""Cuts samples from rows that are each stored once.

Most samples lie within one passage, and are copied as one run of bytes for each feature. The others
are odd: they are put together row by row, all at once, and patched into the batch.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.dataset.layouts.base import source_of
from beam_jobs.dataset.layouts.elements import Batch, Take, by_owner
from beam_jobs.dataset.layouts.samples.layout import SampleLayout
from beam_jobs.dataset.layouts.samples.stored import (
    Columns,
    Lazy,
    Runs,
    SplitRows,
    blank,
    single_rows,
)
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence.samples import Pieces, Sampler

_MOST_BATCH_BYTES = 4096 * limits.MIB
_MOST_PREPARED_BYTES = 256 * limits.MIB  # of samples; a plan holds only the few that are odd
_WORKING_BYTES_PER_ROW = 64
_PATCHED_AHEAD = 8  # at most one sample in so many


def sample_sources(
    datasets: Sequence[Dataset], layouts: Sequence[Any], split: str, features: Sequence[str] | None
) -> list["SampleSource"]:
    cuts = [vars(layout.cut) | {"future": layout.samples.future} for layout in layouts]
    for dataset, cut in zip(datasets, cuts, strict=True):
        if cut != cuts[0]:
            raise JobError(
                f"{datasets[0].folder} and {dataset.folder} have different layouts of samples: "
                f"{cuts[0]} and {cut}."
            )
    sources = [SampleSource(*each, split, features) for each in zip(datasets, layouts, strict=True)]
    longest = max(int(source.sampler.lengths.max(initial=0)) for source in sources)
    if longest and not any(map(len, sources)):
        raise JobError(
            f"{split!r} has no sample: its longest series has {longest:,} rows, too few for "
            f"context={cut['context']} and horizon={cut['horizon']}. Lower those, or pass "
            "edges='pad'."
        )
    return sources


class SampleSource:
    def __init__(
        self, dataset: Dataset, layout: SampleLayout, split: str, names: Sequence[str] | None
    ) -> None:
        manifest, features, cut = dataset.manifest, dataset.manifest.features, layout.cut
        self._features, self._samples, self._cut = features, layout.samples, cut
        self._is_mapped = manifest.compression == "none" and storage.is_local(dataset.folder)
        self._element = layout.select(features, names)
        self._context = [name for name in features if name in self._element]
        coming = layout.samples.future if cut.horizon else ()
        self._future = [name for name in coming if f"future_{name}" in self._element]
        self._expanded = {
            name: feature
            for name in self._element
            if (feature := features.get(source_of(name, features)))
            and (feature.stored.depth is not None or feature.dtype == "bool")
        }
        self._sample_bytes = _sample_bytes(self._element.values(), cut.context + cut.horizon)
        self._check_size(1)
        self.most_prepared = _MOST_PREPARED_BYTES // self._sample_bytes

        earlier = layout.earlier_splits(split) if cut.reaches_back else ()
        self._splits = [SplitRows(dataset, name) for name in (split, *earlier)]
        self._rows = self._splits[0]
        # The positions of earlier splits count on from the end of this one.
        self._bases = offsets([len(each) for each in self._splits])
        pieces = [
            Pieces(each.pieces.segments, each.pieces.bounds + base) if base else each.pieces
            for each, base in zip(self._splits, self._bases, strict=False)
        ]
        self.sampler = Sampler(cut, pieces[0], pieces[1:])
        self._opens = {
            each: _find_openings(each, self._splits[n + 1 :]) for n, each in enumerate(self._splits)
        }
        starts = offsets(self._rows.records.shard_lengths)[:-1] * layout.samples.record_rows
        self.shard_lengths = np.diff(self.sampler.count_before(starts), append=len(self))

        # The first and the last row that a sample needs, from its own.
        self._first = 1 - cut.lag - cut.context
        farthest = max((feature.shift or 0 for feature in features.values()), default=0)
        self._last = max(cut.horizon - 1, farthest - cut.lag, 0)

    def __len__(self) -> int:
        return len(self.sampler)

    def take(self, indices: np.ndarray) -> Batch:
        self._check_size(len(indices))
        return self._plan(*self._locate(indices))(slice(0, len(indices)))

    def prepare(self, indices: np.ndarray) -> Take:
        """Finding a batch's rows takes many small array operations, and longer than copying them.

        So it is done for many batches at once, where that does not mean holding their rows as well.
        """
        located = self._locate(indices)
        if not self._is_mapped or _PATCHED_AHEAD * len(located[-1]) > len(indices):
            return lambda part: self.take(indices[part])
        planned, rows = self._plan(*located), self._rows
        records = located[1] // self._samples.record_rows
        is_current = rows.records.watcher()

        def take(part: slice) -> Batch:
            return planned(part) if is_current(records[part]) else self.take(indices[part])

        return take

    def _locate(self, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        """The series, own row and passage of each sample, and which do not lie within that."""
        series, positions = self.sampler.locate(indices)
        passage, bounds = self._rows.passages_at(positions), self._rows.bounds
        is_odd = positions + self._first < bounds[passage]
        is_odd |= positions + self._last >= bounds[1:][passage]
        return series, positions, passage, is_odd.nonzero()[0]

    def _plan(
        self, series: np.ndarray, positions: np.ndarray, passage: np.ndarray, odd: np.ndarray
    ) -> Take:
        """Gives any slice of the samples; or only all of them, if all are odd."""
        series_ids, patches = self._rows.series_ids[passage], Batch()
        if len(odd) or not len(series):
            patches = self._row_by_row(series[odd], positions[odd])
        if len(odd) == len(series):
            return lambda _: self._loaded(patches | {"series_id": series_ids})

        # One that is not odd stands in for those that are, until they are patched.
        chosen = np.arange(len(series))
        chosen[odd] = np.delete(chosen, odd)[0]
        runs = self._rows.at(positions[chosen], passage[chosen])
        columns = self._read_context(runs.moved(self._first, self._cut.context))
        if self._cut.horizon:
            columns |= self._read_future(runs.moved(0, self._cut.horizon))
        lazy = {name: each for name, each in columns.items() if isinstance(each, Lazy)}
        flags = {name: each for name, each in columns.items() if not isinstance(each, Lazy)}
        for name in flags.keys() & patches.keys():
            flags[name][odd] = patches.pop(name)
        flags["series_id"], odd_places = series_ids, odd.tolist()

        def take(part: slice) -> Batch:
            batch = {name: each[part] for name, each in lazy.items()}
            own = slice(bisect_left(odd_places, part.start), bisect_left(odd_places, part.stop))
            if own.start < own.stop:
                places = odd[own] - part.start
                for name, values in patches.items():
                    batch[name][places] = values[own]
            return self._loaded(batch | {name: each[part].copy() for name, each in flags.items()})

        return take

    def latest(self, calendar: Callable[[str, np.ndarray], Any]) -> Batch:
        """For each key its last rows, and what the calendar says of the rows to come."""
        rows, own = self._rows, self._samples
        series_ids, from_end = np.unique(rows.series_ids[::-1], return_index=True)
        self._check_size(len(series_ids))
        passage = len(rows.first_ids) - 1 - from_end
        lasts = rows.bounds[passage + 1] - 1
        firsts = rows.pieces.bounds[rows.pieces.at(lasts)][:, None]
        wanted = lasts[:, None] + np.arange(1 - own.context, 1)
        batch = self._cells(self._read_context, np.maximum(wanted, firsts), wanted < firsts, "pad")
        batch = self._loaded(batch | {"series_id": series_ids})
        for name in (name for name in self._future if name in own.calendar):
            steps = (own.shift + np.arange(own.horizon)) * (own.every or 0)
            batch[f"future_{name}"] = calendar(name, rows.times[passage, None] + steps)
        return batch

    def _row_by_row(self, series: np.ndarray, positions: np.ndarray) -> Batch:
        cut, cells = self._cut, self.sampler.cells
        context = cells(series, positions, np.arange(cut.context) + self._first)
        batch = self._cells(self._read_context, *context, cut.edges)
        if cut.horizon:
            future = cells(series, positions, np.arange(cut.horizon))
            batch |= self._cells(self._read_future, *future, cut.edges)
        return batch

    def _cells(
        self,
        read: Callable[[Runs], Columns],
        positions: np.ndarray,
        is_absent: np.ndarray,
        edges: str,
    ) -> Batch:
        """What `read` finds at `[samples, rows]` positions, which may lie in several splits."""
        flat = positions.reshape(-1)

        def read_split(number: int, own: Any) -> Batch:
            return single_rows(read(self._splits[number].at(flat[own] - self._bases[number])))

        found = by_owner(self._bases[1:].searchsorted(flat, "right"), read_split)
        for name, values in found.items() if is_absent.any() else ():
            source = source_of(name, self._features)
            if edges == "pad" or source not in self._features:
                padding = -1 if source == "example_id" else blank(self._element[name])
                values[is_absent.reshape(-1)] = padding
        return {name: v.reshape(*positions.shape, *v.shape[1:]) for name, v in found.items()}

    def _read_context(self, runs: Runs) -> Columns:
        reset = np.zeros((len(runs.rows), runs.width), bool)
        reset[:, 0] = self._opens[runs.split][runs.passage] & (runs.along == 0)
        return runs.read(self._context) | {"reset": reset}

    def _read_future(self, runs: Runs) -> Columns:
        found: Columns = {f"future_{name}": runs.values(name) for name in self._future}
        is_label = runs.are_labels(self._samples.future)
        return found | {"future_example_id": runs.ids(), "future_valid": is_label}

    def _loaded(self, batch: Batch) -> Batch:
        for name, feature in self._expanded.items():
            if name in batch:
                batch[name] = expand(batch[name], feature)
        return batch

    def _check_size(self, count: int) -> None:
        if (size := count * self._sample_bytes) > _MOST_BATCH_BYTES:
            rows = self._cut.context + self._cut.horizon
            raise JobError(
                f"{count:,} x {rows:,} rows of samples would take {size / 2**30:,.1f} GiB, and the "
                f"limit on one batch is {_MOST_BATCH_BYTES >> 30} GiB. Ask for fewer samples or "
                "`features` at a time, or lower `context` or `horizon`."
            )


def _find_openings(own: SplitRows, earlier: Sequence[SplitRows]) -> np.ndarray:
    """The passages that start a series which no earlier split has."""
    starts = own.pieces.bounds[:-1]
    for each in earlier:
        starts = np.where(each.pieces.find(own.pieces.segments)[1], -1, starts)
    opens = np.zeros(len(own.first_ids), bool)
    opens[own.passages_at(starts[starts >= 0])] = True
    return opens


def _sample_bytes(features: Iterable[Feature], rows: int) -> int:
    sizes = (
        math.prod(each.shape) * np.dtype(object if each.dtype == "string" else each.dtype).itemsize
        for each in features
    )
    return sum(sizes) + rows * _WORKING_BYTES_PER_ROW
