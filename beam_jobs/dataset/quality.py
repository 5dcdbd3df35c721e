"""Counts the written rows that lack something or lost something, and words the warnings."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from beam_jobs.dataset.encoder import Encoder, Values
from beam_jobs.errors import DataError
from beam_jobs.transforms.encodings import columns
from beam_jobs.transforms.encodings.specs import Specs, series_inputs

Counts = Counter[str]  # rows, by "what is the matter with them/with which feature"

_MISSING, _UNKNOWN, _CUT, _NEW_KEY = "missing/", "unknown/", "cut/", "new key/"
_NOTABLE_UNKNOWN_SHARE = 0.1


def count(
    encoder: Encoder, table: pa.Table, encoded: Mapping[str, Values], rows: np.ndarray
) -> Counts:
    """The counts among some `rows` of an encoded table, which are numbers or a mask."""
    counts = Counter({key: int(found[rows].sum()) for key, found in _find(encoder, table, encoded)})
    if series_inputs(encoder.specs):
        parts, places = columns.distinct_keys(table)
        keys = columns.join_keys(parts)
        if (is_new := encoder.find_keys(keys) < 0).any():
            lengths = np.bincount(places[rows], minlength=len(keys)) * is_new
            if new := keys.filter(lengths > 0).to_pylist():
                counts[_NEW_KEY + columns.key_text(min(new))] = int(lengths.sum())
    return counts


def _find(
    encoder: Encoder, table: pa.Table, encoded: Mapping[str, Values]
) -> Iterator[tuple[str, np.ndarray]]:
    for spec in encoder.specs:
        if (missing := columns.find_missing(table, spec)) is not None:
            yield _MISSING + spec.name, np.asarray(missing.any(axis=1))
        if spec.has_vocabulary:
            stored = np.asarray(encoded[spec.name])
            yield _UNKNOWN + spec.name, spec.find_unknown(columns.text(table, spec), stored)
        if spec.max_length:
            yield _CUT + spec.name, columns.lengths(table, spec) > spec.max_length


def check_finite(
    encoder: Encoder, table: pa.Table, encoded: Mapping[str, Values], place_of: Callable[[int], str]
) -> None:
    """Stops if the user's function gave NaN or an infinity for a row. `place_of` names an id."""
    for name, feature in encoder.features.items():
        if feature.computed_from is None or feature.dtype != "float32":
            continue
        values, ids = np.asarray(encoded[name]), table["id"].to_numpy()
        is_row = ids != -1  # and not padding
        if "inserted" in table.column_names:
            is_row |= table["inserted"].to_numpy()
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1) & is_row):
            place = place_of(int(ids[row])) if ids[row] >= 0 else "an inserted row"
            raise DataError(
                f"preprocessing_fn gives {values[row][~np.isfinite(values[row])][0]} for {name!r} "
                f"in {place}, which would spoil a model. A missing float reaches the function "
                "as NaN, unless `fill: previous` has a value for it. Replace such values in the "
                "function, as `tf.where(tf.math.is_finite(x), x, 0.0)` does."
            )


def missing(specs: Specs, counts: Counts) -> dict[str, int]:
    may_miss = (spec for spec in specs if spec.raw_dtype == "string" or spec.fill is not None)
    return {spec.name: counts[_MISSING + spec.name] for spec in may_miss}


def unknown(specs: Specs, counts: Counts) -> dict[str, int]:
    return {spec.name: counts[_UNKNOWN + spec.name] for spec in specs if spec.has_vocabulary}


def cut(specs: Specs, counts: Counts) -> dict[str, int]:
    return {spec.name: counts[_CUT + spec.name] for spec in specs if spec.max_length}


def warnings(specs: Specs, split: str, rows: int, counts: Counts) -> Iterator[str]:
    for name, count in unknown(specs, counts).items():
        if count > _NOTABLE_UNKNOWN_SHARE * rows:
            yield f"In {split!r}, {name!r} is out of vocabulary in {count / rows:.0%} of rows."
    for spec in specs:
        if rows and (count := counts[_MISSING + spec.name]) == rows:
            yield f"In {split!r}, {spec.name!r} is missing in every row."
        elif rows and count and spec.missing_looks_real:
            yield f"In {split!r}, {spec.name!r} is missing in {count:,} rows, which are all zeros."
        if count := counts[_CUT + spec.name]:
            yield f"In {split!r}, {spec.name!r} is cut to its `max_length` in {_rows(count)}."
    if new := {key: count for key, count in counts.items() if key.startswith(_NEW_KEY)}:
        yield (
            f"In {split!r}, {sum(new.values()):,} rows have a series key that had no train rows "
            f"when the transform was fitted, such as {min(new).removeprefix(_NEW_KEY)}. They get "
            "the overall statistics."
        )


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
