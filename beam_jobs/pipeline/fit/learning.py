"""What a feature learns from, and whether the train split had enough of it."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader, cells, features
from beam_jobs.config import Job
from beam_jobs.errors import DataError
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.transforms.encodings import counting, moments
from beam_jobs.transforms.encodings.moments import Moments
from beam_jobs.transforms.encodings.specs import FeatureSpec


def read_rows(run: Run, block: Block, specs: Sequence[FeatureSpec]) -> pa.Table:
    """The rows that were read and not inserted, with no more features than `specs`."""
    unused = {feature_column(name) for name in run.job.features.keys() - {s.name for s in specs}}
    pages = list(BlockReader(run.work, block).pages(0, block.rows))
    used = [name for name in pages[0].schema.names if name not in unused]
    return _without_inserted(blocks.to_table(pages, used))


def _without_inserted(table: pa.Table) -> pa.Table:
    is_inserted = cells.find_inserted(table)
    return table.filter(~is_inserted) if is_inserted.any() else table


def numbers(table: pa.Table, spec: FeatureSpec) -> tuple[np.ndarray, np.ndarray | None]:
    """`[rows, elements]` values, and which of them to leave out."""
    return blocks.numbers(table, feature_column(spec.name))[0], features.find_unreal(table, spec)


def measure(table: pa.Table, spec: FeatureSpec) -> Moments:
    return moments.measure(*numbers(table, spec))


def count_tokens(table: pa.Table, spec: FeatureSpec, number: int) -> pa.Table:
    return counting.count(spec.tokens_of(features.text_values(table, spec)), number)


def across_places(found: Moments, spec: FeatureSpec) -> Moments:
    """The values of a list with `max_length` share their statistics, wherever in it they stand."""
    return found.across(spec.max_length) if spec.max_length else found


def check_moments(name: str, found: Moments) -> None:
    if not found.count.all():
        raise DataError(
            f"features.{name} has no value in any row of the train split, so there is nothing "
            "to take its mean or range from."
        )
    if not np.isfinite([found.mean, found.squares]).all():
        raise DataError(f"features.{name} has values too large to take their spread in float64.")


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


def foresee(run: Run, train: pa.Table, is_whole: bool) -> list[FeatureSpec]:
    """The specs with vocabularies of the right size. What a sample lacks may yet come."""
    train, fitted = _without_inserted(train), []
    for spec in run.specs:
        if spec.learns_vocabulary:
            counts = count_tokens(train, spec, 0)["count"].to_numpy()
            if is_whole:
                check_vocabulary(run.job, spec.name, counts)
            size = max(vocabulary_size(run.job, spec.name, counts), 1)
            spec = dataclasses.replace(spec, vocabulary=(b"",) * size)
        elif spec.needs_moments and is_whole:
            check_moments(spec.name, across_places(measure(train, spec), spec))
        fitted.append(spec)
    return fitted
