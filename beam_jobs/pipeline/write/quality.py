"""Counts the written rows that lack something or lost something, and words the warnings."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import features
from beam_jobs.blocks.cells import SERIES_ID
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFile
from beam_jobs.pipeline.write.encoding import Encoded
from beam_jobs.runtime.graph import load_graph
from beam_jobs.transforms.encodings import counting

Counts = Counter[tuple[str, str]]  # rows, by what is the matter with them and with which feature

_MISSING, _UNKNOWN, _CUT, _NAN, _NEW_KEY = "missing", "unknown", "cut", "NaN", "new key"
_NOTABLE_UNKNOWN_SHARE = 0.1


def count(
    run: Run, archive: WorkFile, table: pa.Table, encoded: Mapping[str, Encoded], rows: np.ndarray
) -> Counts:
    """Among these `rows` of the table, which are numbers or a mask."""
    counts = Counter(
        {key: int(found[rows].sum()) for key, found in _find(run, archive, table, encoded)}
    )
    if any(spec.series_inputs for spec in run.specs):
        rows = np.arange(table.num_rows)[rows]
        ids = blocks.column(table, SERIES_ID).to_numpy()[rows]
        _, firsts, lengths = np.unique(ids, return_index=True, return_counts=True)
        keys = features.series_keys(run, table, rows[firsts]).to_numpy(zero_copy_only=False)
        fitted = load_graph(run, archive).series_keys
        if new := {
            key: n for key, n in zip(keys, lengths.tolist(), strict=True) if key not in fitted
        }:
            counts[_NEW_KEY, counting.key_text(min(new))] = sum(new.values())
    return counts


def _find(
    run: Run, archive: WorkFile, table: pa.Table, encoded: Mapping[str, Encoded]
) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    for spec in run.specs:
        if (missing := features.find_missing(table, spec)) is not None:
            yield (_MISSING, spec.name), np.asarray(missing.any(axis=1))
        if spec.has_vocabulary:
            fitted, text = (
                load_graph(run, archive).specs[spec.name],
                features.text_values(table, spec),
            )
            yield (
                (_UNKNOWN, spec.name),
                fitted.find_unknown(text, np.asarray(encoded[spec.name].values)),
            )
        if spec.max_length:
            yield (_CUT, spec.name), features.lengths(table, spec) > spec.max_length
    for name in encoded.keys() - run.job.features.keys() if run.user_function else ():
        if encoded[name].feature.dtype == "float32":
            yield (_NAN, name), np.isnan(encoded[name].values).any(axis=1)


def missing(run: Run, counts: Counts) -> dict[str, int]:
    may_miss = (s for s in run.specs if s.raw_dtype == "string" or s.fill is not None)
    return {spec.name: counts[_MISSING, spec.name] for spec in may_miss}


def unknown(run: Run, counts: Counts) -> dict[str, int]:
    return {spec.name: counts[_UNKNOWN, spec.name] for spec in run.specs if spec.has_vocabulary}


def cut(run: Run, counts: Counts) -> dict[str, int]:
    return {spec.name: counts[_CUT, spec.name] for spec in run.specs if spec.max_length}


def warnings(run: Run, split: str, rows: int, counts: Counts) -> Iterator[str]:
    for name, count in unknown(run, counts).items():
        if count > _NOTABLE_UNKNOWN_SHARE * rows:
            yield f"In {split!r}, {name!r} is out of vocabulary in {count / rows:.0%} of rows."
    for spec in run.specs:
        if rows and (count := counts[_MISSING, spec.name]) == rows:
            yield f"In {split!r}, {spec.name!r} is missing in every row."
        elif rows and count and spec.warns_of_missing:
            yield f"In {split!r}, {spec.name!r} is missing in {count:,} rows, which are all zeros."
        if count := counts[_CUT, spec.name]:
            yield f"In {split!r}, {spec.name!r} is cut to its `max_length` in {_rows(count)}."
    for (kind, name), count in sorted(counts.items()):
        if kind == _NAN and count:
            yield f"In {split!r}, preprocessing_fn gives NaN for {name!r} in {_rows(count)}."
    if new := {key: count for (kind, key), count in counts.items() if kind == _NEW_KEY}:
        yield (
            f"In {split!r}, {sum(new.values()):,} rows have a series key that had no train rows "
            f"when the transform was fitted, such as {min(new)}. They get the overall statistics."
        )


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
