"""What a feature learns from, and whether the train split had enough of it."""

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.config import Job
from beam_jobs.errors import DataError
from beam_jobs.inputs import feature_column
from transforms.features import moments, tokens
from transforms.features.moments import Moments
from transforms.features.specs import FeatureSpec


def measure(table: pa.Table, spec: FeatureSpec) -> Moments:
    return moments.measure(*blocks.numbers(table, feature_column(spec.name)))


def check_moments(name: str, found: Moments) -> None:
    if not found.count.all():
        raise DataError(
            f"features.{name} has no value in any row of the train split, so there is nothing "
            "to take its mean or range from."
        )
    if not np.isfinite([found.mean, found.squares]).all():
        raise DataError(f"features.{name} has values too large to take their spread in float64.")


def tokens_of(table: pa.Table, spec: FeatureSpec) -> pa.Array:
    text = blocks.elements(table, feature_column(spec.name))
    return tokens.split_tokens(text, spec.separator)[0] if spec.encode == "multi_hot" else text


def vocabulary_size(job: Job, name: str, counts: np.ndarray) -> int:
    """How many of the tokens with these counts `top_k` and `min_count` keep."""
    feature = job.features[name]
    frequent = int((counts >= (feature.min_count or 0)).sum())
    return min(frequent, feature.top_k or frequent)


def check_vocabulary(job: Job, name: str, counts: np.ndarray) -> None:
    if not len(counts):
        raise DataError(
            f"features.{name} is empty in every row of the train split, so it has no "
            "vocabulary. Leave it out, or give it a fixed `vocabulary`."
        )
    if not vocabulary_size(job, name, counts):
        raise DataError(
            f"features.{name}: no value occurs min_count={job.features[name].min_count} times in "
            f"the train split; the most frequent occurs {counts.max()} times."
        )
