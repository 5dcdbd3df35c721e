"""The width of each vocabulary, and whether the train split has what the job needs to learn."""

import dataclasses

import numpy as np
import pyarrow as pa

from beam_jobs.errors import DataError
from beam_jobs.formats import feature_column
from beam_jobs.work import blocks
from beam_jobs.work.run import Run
from transforms import moments, tokens
from transforms.specs import FeatureSpec


def fit(run: Run, train: pa.Table, is_whole: bool) -> list[FeatureSpec]:
    """The specs with vocabularies of the right size. What a sample lacks may yet come."""
    fitted = []
    for spec in run.specs:
        if spec.learns_vocabulary:
            size = _vocabulary_size(run, spec, train, is_whole)
            spec = dataclasses.replace(spec, vocabulary=(b"",) * size)
        elif spec.needs_moments and is_whole:
            _check_moments(spec.name, train)
        fitted.append(spec)
    return fitted


def _vocabulary_size(run: Run, spec: FeatureSpec, train: pa.Table, is_whole: bool) -> int:
    settings = run.job.features[spec.name]
    text = blocks.elements(train, feature_column(spec.name))
    if spec.encode == "multi_hot":
        text, _ = tokens.split_tokens(text, spec.separator)
    counts = text.drop_null().value_counts().field("counts").to_numpy()
    frequent = int((counts >= (settings.min_count or 0)).sum())
    if is_whole and not len(counts):
        raise DataError(
            f"features.{spec.name} is empty in every row of the train split, so it has no "
            "vocabulary. Leave it out, or give it a fixed `vocabulary`."
        )
    if is_whole and not frequent:
        raise DataError(
            f"features.{spec.name}: no value occurs min_count={settings.min_count} times in the "
            f"train split; the most frequent occurs {counts.max()} times."
        )
    return max(min(frequent, settings.top_k or frequent), 1)


def _check_moments(name: str, train: pa.Table) -> None:
    found = moments.measure(*blocks.numbers(train, feature_column(name)))
    if found.count.min() == 0:
        raise DataError(
            f"features.{name} has no value in any row of the train split, so there is nothing "
            "to take its mean or range from."
        )
    if not np.isfinite(found.mean + found.squares).all():
        raise DataError(f"features.{name} has values too large to take their spread in float64.")
