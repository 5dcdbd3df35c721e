"""Cuts samples from rows that are each stored once.

Most samples lie within one passage, and are copied as one run of bytes for each feature. The others
are odd: they are put together row by row, all at once, and patched into the batch.
"""

import dataclasses
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.dataset.layouts.samples import SampleLayout
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.sample_rows import (
    Columns,
    Lazy,
    Runs,
    SplitRows,
    blank,
    of_split,
)
from beam_jobs.dataset.read.records.parsing import expand
from beam_jobs.errors import JobError, suggest
from transforms.arrays.ranges import offsets
from transforms.sequence.samples import Pieces, Sampler

Batch = dict[str, np.ndarray]

_LEAST = {"context": 1, "horizon": 0, "shift": 0, "stride": 1}
_EDGES = ("drop", "pad", "repeat")
_MOST_BATCH_BYTES = 4096 * limits.MIB
_MOST_PREPARED_BYTES = 256 * limits.MIB  # of samples; a plan holds only the few that are odd
_WORKING_BYTES_PER_ROW = 64
_PATCHED_AHEAD = 8  # at most one sample in so many


class SampleSource:
    """`given` has the keys of `samples` that are to differ from the job's."""

    def __init__(
        self, dataset: Dataset, split: str, features: Sequence[str] | None = None, **given: Any
    ) -> None:
        self._manifest = manifest = dataset.manifest
        self._folder = dataset.folder
        self._is_mapped = manifest.compression == "none" and storage.is_local(dataset.folder)
        self._layout = layout = _with_arguments(manifest, given)
        self._cut = cut = layout.cut
        self.arguments = {key: getattr(layout.samples, key) for key in (*_LEAST, "edges", "future")}
        self.element = _select(layout.element(manifest.features), manifest, features)
        self._context = [name for name in manifest.features if name in self.element]
        coming = layout.samples.future if cut.horizon else ()
        self._future = [name for name in coming if f"future_{name}" in self.element]
        self._expanded = {
            key: dataclasses.replace(feature, shape=feature.shape[1:])  # of one row
            for key, feature in self.element.items()
            if _source(key, manifest) in manifest.features
            and (feature.stored.depth is not None or feature.dtype == "bool")
        }
        self._sample_bytes = _sample_bytes(self.element.values(), cut.context + cut.horizon)
        self._check_size(1)
        self.most_prepared = _MOST_PREPARED_BYTES // self._sample_bytes

        earlier = layout.earlier_splits(split) if cut.reaches_back else ()
        self._splits = [of_split(dataset, name) for name in (split, *earlier)]
        self._rows = self._splits[0]
        # The positions of earlier splits count on from the end of this one.
        self._bases = offsets([each.length for each in self._splits])
        pieces = [
            Pieces(each.pieces.segments, each.pieces.bounds + base) if base else each.pieces
            for each, base in zip(self._splits, self._bases, strict=False)
        ]
        self._sampler = Sampler(cut, pieces[0], pieces[1:])
        self._opens = [_find_openings(self._splits[n:]) for n in range(len(self._splits))]

        self._first = 1 - cut.lag - cut.context
        farthest = max((feature.shift or 0 for feature in manifest.features.values()), default=0)
        self._last = max(cut.horizon - 1, farthest - cut.lag, 0)

    def __len__(self) -> int:
        return len(self._sampler)

    @property
    def longest(self) -> int:
        """The rows of the longest series."""
        return int(self._sampler.lengths.max(initial=0))

    @property
    def shard_lengths(self) -> np.ndarray:
        """How many samples have their own row in each shard."""
        starts = offsets(self._rows.records.shard_lengths)[:-1] * self._layout.samples.record_rows
        return np.diff(self._sampler.count_before(starts), append=len(self))

    def take(self, indices: np.ndarray) -> Batch:
        self._check_size(len(indices))
        return self._plan(*self._locate(indices))(slice(0, len(indices)))

    def prepare(self, indices: np.ndarray) -> Callable[[slice], Batch]:
        """Gives `take` for slices of `indices`, of which there are at most `most_prepared`.

        Finding a batch's rows takes many small array operations, and longer than copying them. So
        it is done for many batches at once, where that does not mean holding their rows as well.
        """
        located = self._locate(indices)
        if not self._is_mapped or _PATCHED_AHEAD * len(located[-1]) > len(indices):
            return lambda part: self.take(indices[part])
        planned, rows = self._plan(*located), self._rows
        records = located[1] // self._layout.samples.record_rows
        is_current = rows.records.watcher()

        def take(part: slice) -> Batch:
            return planned(part) if is_current(records[part]) else self.take(indices[part])

        return take

    def _locate(self, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        """The series, own row and passage of each sample, and which do not lie within that."""
        series, positions = self._sampler.locate(indices)
        passage, bounds = self._rows.passages_at(positions), self._rows.bounds
        is_odd = positions + self._first < bounds[passage]
        is_odd |= positions + self._last >= bounds[1:][passage]
        return series, positions, passage, is_odd.nonzero()[0]

    def _plan(
        self, series: np.ndarray, positions: np.ndarray, passage: np.ndarray, odd: np.ndarray
    ) -> Callable[[slice], Batch]:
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
        columns = self._read_context(runs.moved(self._first, self._cut.context), 0)
        if self._cut.horizon:
            columns |= self._read_future(runs.moved(0, self._cut.horizon), 0)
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

    def latest(self) -> Batch:
        """For each key its last rows, and what the calendar says of the rows to come."""
        rows, own = self._rows, self._layout.samples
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
            batch[f"future_{name}"] = self._calendar(name, rows.times[passage, None] + steps)
        return batch

    def _calendar(self, name: str, times: np.ndarray) -> Any:
        from beam_jobs.dataset.read.decoding import Decoders  # a first batch should not wait

        return Decoders(self._folder, self._manifest).calendar(name, times)

    def _row_by_row(self, series: np.ndarray, positions: np.ndarray) -> Batch:
        cut, cells = self._cut, self._sampler.cells
        context = cells(series, positions, np.arange(cut.context) + self._first)
        batch = self._cells(self._read_context, *context, cut.edges)
        if cut.horizon:
            future = cells(series, positions, np.arange(cut.horizon))
            batch |= self._cells(self._read_future, *future, cut.edges)
        return batch

    def _cells(
        self,
        read: Callable[[Runs, int], Columns],
        positions: np.ndarray,
        is_absent: np.ndarray,
        edges: str,
    ) -> Batch:
        """What `read` finds at `[samples, rows]` positions, which may lie in several splits."""
        flat, found = positions.reshape(-1), Batch()
        for number, rows in enumerate(self._splits):
            is_own = (flat >= self._bases[number]) & (flat < self._bases[number + 1])
            is_all = is_own.all()
            if not (is_all or is_own.any()):
                continue
            for name, column in read(rows.at(flat[is_own] - self._bases[number]), number).items():
                values = column[:][:, 0]
                if is_all:
                    found[name] = values
                else:
                    shape = (len(flat), *values.shape[1:])
                    found.setdefault(name, np.empty(shape, values.dtype))[is_own] = values
        if is_absent.any():
            for name, values in found.items():
                source = _source(name, self._manifest)
                if edges == "pad" or source not in self._manifest.features:
                    padding = -1 if source == "example_id" else blank(self.element[name])
                    values[is_absent.reshape(-1)] = padding
        return {name: v.reshape(*positions.shape, *v.shape[1:]) for name, v in found.items()}

    def _read_context(self, runs: Runs, split: int) -> Columns:
        reset = np.zeros((len(runs.rows), runs.width), bool)
        reset[:, 0] = self._opens[split][runs.passage] & (runs.along == 0)
        return runs.read(self._context) | {"reset": reset}

    def _read_future(self, runs: Runs, split: int) -> Columns:
        found: Columns = {f"future_{name}": runs.values(name) for name in self._future}
        is_label = runs.are_labels(self._layout.samples.future)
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


def _find_openings(splits: Sequence[SplitRows]) -> np.ndarray:
    """The passages of the first of `splits` that start a series which none of the others has."""
    own, *earlier = splits
    starts = own.pieces.bounds[:-1]
    for each in earlier:
        starts = np.where(each.pieces.find(own.pieces.segments)[1], -1, starts)
    opens = np.zeros(len(own.first_ids), bool)
    opens[own.passages_at(starts[starts >= 0])] = True
    return opens


def _with_arguments(manifest: Manifest, given: dict[str, Any]) -> SampleLayout:
    assert manifest.samples
    for key, least in _LEAST.items():
        value = given.get(key, least)
        is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if not (is_whole and least <= value < 2**62):
            raise JobError(f"{key}={value!r} must be a whole number, {least} or more.")
    keys: dict[str, Any] = {k: int(value) if k in _LEAST else value for k, value in given.items()}
    if keys.get("edges", "drop") not in _EDGES:
        raise JobError(f"edges={keys['edges']!r} must be one of {', '.join(map(repr, _EDGES))}.")
    if "future" in keys:
        keys["future"] = tuple(dict.fromkeys(keys["future"]))
    samples = dataclasses.replace(manifest.samples, **keys)
    own = {name for name, feature in manifest.features.items() if not feature.target_of}
    for name in samples.future:
        if name not in own:
            raise JobError(
                f"future: there is no feature {name!r}. {suggest(str(name), sorted(own))}"
            )
    for name in (*samples.future, "example_id", "valid") if samples.horizon else ():
        if f"future_{name}" in manifest.features:
            raise JobError(
                f"The dataset has a feature 'future_{name}', so that name is not free for the "
                f"future of {name!r}. Leave it out of `future`, or use horizon=0."
            )
    return SampleLayout(samples)


def _select(
    element: dict[str, Feature], manifest: Manifest, names: Sequence[str] | None
) -> dict[str, Feature]:
    """A feature brings its future along, and the ids and flags always come."""
    if names is None:
        return element
    wanted = set(names)
    for name in wanted - element.keys():
        raise JobError(f"There is no feature {name!r}. {suggest(name, element)}")
    sources = {name: _source(name, manifest) for name in element}
    return {
        name: feature
        for name, feature in element.items()
        if wanted & {name, sources[name]} or sources[name] not in manifest.features
    }


def _source(name: str, manifest: Manifest) -> str:
    return name if name in manifest.features else name.removeprefix("future_")


def _sample_bytes(features: Iterable[Feature], rows: int) -> int:
    sizes = (
        math.prod(each.shape) * np.dtype(object if each.dtype == "string" else each.dtype).itemsize
        for each in features
    )
    return sum(sizes) + rows * _WORKING_BYTES_PER_ROW
