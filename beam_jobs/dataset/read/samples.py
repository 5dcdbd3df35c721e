"""Cuts samples from rows that are each stored once.

Most samples lie within one passage, and are copied as one run of bytes for each feature. The others
are put together row by row, all in one further gather.
"""

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.dataset.layouts.samples import SampleLayout
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.parsing import expand
from beam_jobs.dataset.read.sample_rows import Runs, SplitRows, blank, of_split
from beam_jobs.errors import JobError, suggest
from transforms.arrays.ranges import offsets
from transforms.sequence.samples import Pieces, Sampler

Batch = dict[str, np.ndarray]

_LEAST = {"context": 1, "horizon": 0, "shift": 0, "stride": 1}
_EDGES = ("drop", "pad", "repeat")
_MOST_BATCH_BYTES = 4096 * limits.MIB
_MOST_PREPARED_BYTES = 128 * limits.MIB  # of samples; a plan holds only the few that are odd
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
        self._future = [name for name in layout.samples.future if f"future_{name}" in self.element]
        self._expanded = {
            key: dataclasses.replace(feature, shape=feature.shape[1:])  # of one row
            for key, feature in self.element.items()
            if feature.stored.depth is not None or feature.dtype == "bool"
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
        self._distances = np.append(np.arange(cut.context) + self._first, np.arange(cut.horizon))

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
        """Gives `take` for slices of `indices`.

        Finding a batch's rows takes many small array operations, and longer than copying them. So
        it is done for many batches at once, where that does not mean holding their rows as well.
        """
        located = self._locate(indices)
        is_few = len(indices) * self._sample_bytes <= _MOST_BATCH_BYTES  # else `take` may refuse
        if not (self._is_mapped and is_few and _PATCHED_AHEAD * len(located[-1]) <= len(indices)):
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
        series_ids, patches, runs = self._rows.series_ids[passage], Batch(), None
        if len(odd) or not len(series):
            cells = self._sampler.cells(series[odd], positions[odd], self._distances)
            patches = self._row_by_row(*cells, pads=self._cut.edges == "pad")
        if len(odd) < len(series):
            # One that is not odd stands in for those that are, until they are patched.
            chosen = np.arange(len(series))
            chosen[odd] = np.delete(chosen, odd)[0]
            runs = self._rows.at(positions[chosen], passage[chosen])
        odd_places = odd.tolist()

        def take(part: slice) -> Batch:
            batch = self._whole(runs.part(part)) if runs else patches
            own = slice(*(bisect.bisect_left(odd_places, end) for end in (part.start, part.stop)))
            if runs and own.start < own.stop:
                places = odd[own] - part.start
                for name, values in patches.items():
                    batch[name][places] = values[own]
            return self._loaded(batch | {"series_id": series_ids[part].copy()})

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
        batch = self._row_by_row(np.maximum(wanted, firsts), wanted < firsts, pads=True)
        batch = {name: values for name, values in batch.items() if name not in self._coming}
        batch = self._loaded(batch | {"series_id": series_ids})
        for name in (name for name in self._future if name in own.calendar):
            steps = (own.shift + np.arange(own.horizon)) * (own.every or 0)
            batch[f"future_{name}"] = self._calendar(name, rows.times[passage, None] + steps)
        return batch

    def _calendar(self, name: str, times: np.ndarray) -> Any:
        from beam_jobs.dataset.read.readable import Decoders  # a first batch should not wait

        return Decoders(self._folder, self._manifest).calendar(name, times)

    @property
    def _coming(self) -> list[str]:
        names = (*self._future, "example_id", "valid") if self._cut.horizon else ()
        return [f"future_{name}" for name in names]

    def _whole(self, runs: Runs) -> Batch:
        """Samples that each lie within one passage, from the runs of their own rows."""
        context = runs.moved(self._first, self._cut.context)
        batch = self._read_context(context, self._opens[0])
        return batch | self._read_future(runs.moved(0, self._cut.horizon))

    def _row_by_row(self, positions: np.ndarray, is_absent: np.ndarray, pads: bool) -> Batch:
        """From `[samples, rows]` positions, of which those past the context are the future."""
        flat, batch = positions.reshape(-1), Batch()
        numbers = self._bases[1:].searchsorted(flat, "right") if len(self._splits) > 1 else None
        for number, rows in enumerate(self._splits):
            own = slice(None) if numbers is None else (numbers == number).nonzero()[0]
            if number and not len(flat[own]):
                continue
            runs = rows.at(flat[own] - self._bases[number])
            found = self._read_context(runs, self._opens[number]) | self._read_future(runs)
            for name, values in found.items():
                if numbers is not None:
                    whole = (
                        batch.get(name)
                        if number
                        else np.empty((len(flat), *values.shape[1:]), values.dtype)
                    )
                    whole[own], values = values, whole
                batch[name] = values

        coming, has_absent = self._coming, is_absent.any()
        for name, values in batch.items():
            part = slice(self._cut.context, None) if name in coming else slice(self._cut.context)
            values = values.reshape(*positions.shape, *values.shape[2:])[:, part]
            batch[name] = values = np.ascontiguousarray(values)
            key = name.removeprefix("future_") if name in coming else name
            if has_absent and (pads or key in self._layout.companions):
                values[is_absent[:, part]] = (
                    -1 if key == "example_id" else blank(self.element[name])
                )
        return batch

    def _read_context(self, runs: Runs, opens: np.ndarray) -> Batch:
        batch = runs.read(self._context)
        batch["reset"] = np.zeros(batch["valid"].shape, bool)
        batch["reset"][:, 0] = opens[runs.passage] & (runs.along == 0)
        return batch

    def _read_future(self, runs: Runs) -> Batch:
        if not self._cut.horizon:
            return {}
        batch = {f"future_{name}": runs.values(name) for name in self._future}
        ids = runs.ids()
        is_label = runs.are_labels(ids, self._layout.samples.future)
        return batch | {"future_example_id": ids, "future_valid": is_label}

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
        if (
            isinstance(value, bool)
            or not isinstance(value, int | np.integer)
            or not least <= value < 2**62
        ):
            raise JobError(f"{key}={value!r} must be a whole number, {least} or more.")
    keys = {key: int(value) if key in _LEAST else value for key, value in given.items()}
    if keys.get("edges", "drop") not in _EDGES:
        raise JobError(f"edges={keys['edges']!r} must be one of {', '.join(map(repr, _EDGES))}.")
    if "future" in keys:
        names = keys["future"]
        keys["future"] = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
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
    wanted = {names} if isinstance(names, str) else set(names)
    for name in wanted - element.keys():
        raise JobError(f"There is no feature {name!r}. {suggest(name, element)}")

    def source(name: str) -> str:
        return name if name in manifest.features else name.removeprefix("future_")

    return {
        name: feature
        for name, feature in element.items()
        if wanted & {name, source(name)} or source(name) not in manifest.features
    }


def _sample_bytes(features: Iterable[Feature], rows: int) -> int:
    sizes = (
        math.prod(each.shape) * np.dtype(object if each.dtype == "string" else each.dtype).itemsize
        for each in features
    )
    return sum(sizes) + rows * _WORKING_BYTES_PER_ROW
