"""What features learn from the train split: summaries of tables of rows, merged two by two."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.transforms.encodings import columns, counting, moments
from beam_jobs.transforms.encodings.moments import Moments
from beam_jobs.transforms.encodings.percentiles import Percentiles
from beam_jobs.transforms.encodings.specs import (
    FeatureSpec,
    Scaling,
    Specs,
    group_alike,
    series_inputs,
)


@dataclass(frozen=True)
class Learned:
    """The fitted features, and what is kept of the train split beside them."""

    specs: Specs
    series_keys: pa.Array | None = None  # those that have rows of their own in a `scaling`
    moments: Mapping[str, Moments] = field(default_factory=dict)  # in the rows of a `scaling`
    counts: Mapping[str, list[int]] = field(default_factory=dict)  # of each value of a vocabulary


@dataclass(frozen=True)
class Measures:
    """The numbers of consecutive rows, measured for each run of rows that have one series key.

    Like features are measured as one, under the name of the first.
    """

    keys: pa.Array | None  # of each run; None if no feature is scaled by series
    is_by_key: bool  # whether all rows of a key are consecutive in the split
    moments: Mapping[str, Moments]
    percentiles: Mapping[str, Percentiles]
    overall: frozenset[str]  # the features that are measured as one run, whatever the keys

    def merge(self, later: "Measures") -> "Measures":
        keys = None if self.keys is None else pa.concat_arrays([self.keys, later.keys])
        merged = {n: Moments.concatenate([m, later.moments[n]]) for n, m in self.moments.items()}
        merged |= {name: merged[name].pool() for name in self.overall}
        unfinished = set(_unfinished(keys, self.is_by_key).values()) if self.percentiles else ()
        percentiles = {
            name: own.merge(later.percentiles[name], unfinished)
            for name, own in self.percentiles.items()
        }
        return Measures(keys, self.is_by_key, merged, percentiles, self.overall)


def _unfinished(keys: pa.Array | None, is_by_key: bool) -> dict[int, bytes]:
    """The runs whose key other rows may have too."""
    if keys is None:
        return {}
    runs = (0, len(keys) - 1) if is_by_key else range(len(keys))
    return {run: keys[run].as_py() for run in runs}


def _measured_groups(specs: Specs) -> list[list[FeatureSpec]]:
    return group_alike(spec for spec in specs if spec.needs_moments)


def measure(table: pa.Table, specs: Specs, is_by_key: bool = False) -> Measures:
    """Measures a table that has rows."""
    keys, runs = None, np.array([0])
    if series_inputs(specs):
        parts, places = columns.distinct_keys(table)
        runs = np.append(0, np.flatnonzero(places[1:] != places[:-1]) + 1)
        keys = columns.join_keys(parts).take(places[runs])
    found, percentiles, overall = {}, {}, set()
    for group in _measured_groups(specs):
        first = group[0]
        values, missing = _stacked(table, group)
        scale = first.max_length or 1
        starts = runs * scale if first.series_inputs else runs[:1]
        found[first.name] = moments.measure(values, missing, starts)
        if not first.series_inputs:
            overall.add(first.name)
        if first.needs_percentiles:
            wide = values.astype(np.float64)
            wide[False if missing is None else missing] = np.nan
            bounds = np.append(starts, wide.shape[1])
            shared = _unfinished(keys if first.series_inputs else None, is_by_key)
            percentiles[first.name] = Percentiles.measure(
                wide,
                starts if first.series_inputs else starts[:0],
                [(key, slice(*bounds[run : run + 2])) for run, key in shared.items()],
            )
    return Measures(keys, is_by_key, found, percentiles, frozenset(overall))


def _stacked(table: pa.Table, group: Specs) -> tuple[np.ndarray, np.ndarray | None]:
    """`[elements, rows]` values of like features, and which of them to leave out.

    The values of a list with `max_length` share their statistics, so each place counts as a row.
    """
    first = group[0]
    shape = (-1, first.raw_size // (first.max_length or 1))

    def stack(arrays: list[np.ndarray]) -> np.ndarray:
        turned = [array.reshape(shape).T for array in arrays]
        return turned[0] if len(turned) == 1 else np.concatenate(turned)

    values = first.measured(stack([columns.numbers(table, spec) for spec in group]))
    unreal = [columns.find_unreal(table, spec) for spec in group]
    if all(each is None for each in unreal):
        return values, None
    none = np.zeros((table.num_rows, first.raw_size), bool)
    return values, stack([none if each is None else each for each in unreal])


def learn_scalings(specs: Specs, measures: Measures) -> tuple[Learned, list[str]]:
    """The features with the scalings that follow from the measures of the train split; warnings."""
    keys, order, starts = None, np.zeros(0, int), np.zeros(0, int)
    if measures.keys is not None:
        encoded = measures.keys.dictionary_encode()
        keys, places = encoded.dictionary, encoded.indices.to_numpy()
        order = np.argsort(places, kind="stable")
        starts = np.flatnonzero(np.diff(places[order], prepend=-1))
        size = len(keys) * sum(spec.raw_size for spec in specs if spec.series_inputs)
        if size > limits.SERIES_SCALINGS:
            raise DataError(
                f"`scale_by: series` would keep statistics of {size:,} values for {len(keys):,} "
                f"keys; the limit is {limits.SERIES_SCALINGS:,}. Leave it out for some features."
            )
    fitted, summaries, warnings = {}, {}, list[str]()
    for group in _measured_groups(specs):
        first = group[0]
        by_run = measures.moments[first.name]
        found = by_run.pool()
        _check_moments(group, found)
        own_keys = keys if first.series_inputs else None
        if own_keys is not None:
            by_key = by_run[order].pool(starts)
            warnings += _name_empty_series(group, by_key, own_keys)
            found = by_key.or_else(found)
        tails = None
        if first.needs_percentiles:
            listed = [] if own_keys is None else own_keys.to_pylist()
            tails = measures.percentiles[first.name].tails(listed, order[starts[: len(listed)]])
        scaling, width = first.scaling_of(found, tails), found.count.shape[1] // len(group)
        for place, spec in enumerate(group):
            own = np.tile(np.arange(width) + place * width, spec.max_length or 1)
            summaries[spec.name] = found[:, own]
            parts = Scaling(*(part[:, own] for part in scaling))
            fitted[spec.name] = dataclasses.replace(spec, scaling=parts)
    return Learned([fitted.get(spec.name, spec) for spec in specs], keys, summaries), warnings


def _check_moments(group: Specs, found: Moments) -> None:
    for place in np.flatnonzero(~found.count.reshape(len(group), -1).all(axis=1)).tolist():
        raise DataError(
            f"features.{group[place].name} has no value in any row of the train split, so there "
            "is nothing to take its mean or range from."
        )
    is_finite = np.isfinite(found.mean) & np.isfinite(found.squares)
    for place in np.flatnonzero(~is_finite.reshape(len(group), -1).all(axis=1)).tolist():
        raise DataError(
            f"features.{group[place].name} has values too large to take their spread in float64."
        )


def _name_empty_series(group: Specs, by_key: Moments, keys: pa.Array) -> Iterator[str]:
    is_empty = (by_key.count == 0).reshape(len(keys), len(group), -1).any(axis=2)
    for place in np.flatnonzero(is_empty.any(axis=0)).tolist():
        empty = np.flatnonzero(is_empty[:, place])
        yield (
            f"features.{group[place].name} has no value in train for {len(empty):,} of the series "
            f"keys, such as {columns.key_text(keys[empty[0]].as_py())}. They get the overall "
            "statistics."
        )


def learn_vocabularies(learned: Learned, counted: pa.Table) -> Learned:
    """`learned` with a vocabulary for each feature that lacks one, from all counted tokens."""
    by_number = dict(counting.by_feature(counted))
    specs, counts = list(learned.specs), {}
    for number, spec in enumerate(specs):
        if spec.learns_vocabulary:
            own = by_number.get(number, counted[:0])
            _check_vocabulary(spec, own)
            ranked = counting.rank(own, counting.kept_count(own, spec))
            specs[number] = dataclasses.replace(spec, vocabulary=tuple(counting.tokens_of(ranked)))
            counts[spec.name] = ranked["count"].to_numpy().tolist()
    return dataclasses.replace(learned, specs=specs, counts=counts)


def _check_vocabulary(spec: FeatureSpec, counted: pa.Table) -> None:
    if spec.capacity:  # later days may bring the values
        return
    if not counted.num_rows:
        raise DataError(
            f"features.{spec.name} is empty in every row of the train split, so it has no "
            "vocabulary. Leave it out, or give it a fixed `vocabulary` or a `capacity`."
        )
    if not counting.kept_count(counted, spec):
        raise DataError(
            f"features.{spec.name}: no value occurs min_count={spec.min_count} times in the train "
            f"split; the most frequent occurs {counted['count'].to_numpy().max()} times."
        )


def find_new_tokens(spec: FeatureSpec, counted: pa.Table) -> dict[bytes, int]:
    """The tokens that a fitted vocabulary with `capacity` appends, in order, with their counts."""
    known = set(spec.vocabulary or ())
    ranked = counting.rank(counted, counting.kept_count(counted, spec))
    pairs = zip(counting.tokens_of(ranked), ranked["count"].to_pylist(), strict=True)
    new = [pair for pair in pairs if pair[0] not in known]
    return dict(new[: (spec.capacity or 0) - len(known)])


def foresee(specs: Specs, train: pa.Table, is_whole: bool) -> list[FeatureSpec]:
    """The features with vocabularies of the sizes that some rows of the train split suggest.

    If they are the whole split, it raises what the fit would.
    """
    if is_whole and train.num_rows:
        overall = [dataclasses.replace(spec, series_inputs=()) for spec in specs]
        learn_scalings(overall, measure(train, overall))
    fitted = []
    for spec in specs:
        if spec.learns_vocabulary:
            counted = counting.add_up([counting.count(train, spec, 0)])
            if is_whole:
                _check_vocabulary(spec, counted)
            size = max(counting.kept_count(counted, spec), 1)
            spec = dataclasses.replace(spec, vocabulary=(b"",) * size)
        fitted.append(spec)
    return fitted
