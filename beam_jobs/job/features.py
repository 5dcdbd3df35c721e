"""From the job file's features to the graph's specs, and from those to the manifest's features."""

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config import Job
from beam_jobs.dataset.manifest import Feature, Manifest, Stored
from beam_jobs.errors import JobError, suggest
from beam_jobs.inputs.columns import Column, feature_column
from beam_jobs.transforms.encodings import fitting
from beam_jobs.transforms.encodings.specs import FeatureSpec

_WIDE_ONE_HOT = 10_000


def specs_of(job: Job, columns: Sequence[Column]) -> tuple[FeatureSpec, ...]:
    by_name = {column.name: column for column in columns}
    specs = []
    for name, feature in job.features.items():
        column, spec = by_name[feature_column(name)], feature.encoding_in(job.input.timezone)
        is_by_series = feature.scale_by and spec.needs_moments
        specs.append(
            dataclasses.replace(
                spec,
                name=name,
                raw_dtype=column.stored_dtype if column.decode else spec.raw_dtype,
                raw_shape=column.shape or (),
                decode=column.decode,
                is_read_from_bytes=column.holds_bytes and feature.dtype is None,
                series_inputs=_series_inputs(job, by_name) if is_by_series else (),
            )
        )
    for spec in specs:
        if (
            spec.needs_percentiles
            and spec.raw_size // (spec.max_length or 1) > limits.QUANTILE_SIZE
        ):
            raise JobError(
                f"features.{spec.name} has {spec.raw_size:,} values in a row; the limit for "
                f"`scale: quantile` is {limits.QUANTILE_SIZE:,}. Use `z_score` or `min_max`."
            )
    return tuple(specs)


def _series_inputs(job: Job, columns: Mapping[str, Column]) -> tuple[str, ...]:
    """The names under which the key columns are served.

    Each has its own name, unless a feature means something else by it.
    """
    names = []
    for name in job.sequence.series_by:
        column = columns.get(feature_column(name))
        is_same = column and column.sources == (name,) and column.dtype == "string"
        is_free = not column or (is_same and column.shape == ())
        names.append(name if is_free else f"{name}_key")
        if not is_free and names[-1] in job.features:
            raise JobError(
                f"features.{names[-1]}: the series key is served under this name; rename it."
            )
    return tuple(names)


def idle_keys(job: Job) -> list[str]:
    """A warning for each key that has no effect."""
    idle = [
        (f"features.{name}.{key}", why)
        for name, feature in job.features.items()
        for key, why in feature.idle_keys()
    ]
    if job.samples:
        idle += [(f"samples.{key}", "without a `horizon`") for key in job.samples.idle_keys]
    return [f"{key} has no effect {why}." for key, why in idle]


def describe_features(
    job: Job, specs: Sequence[FeatureSpec], extra: Mapping[str, Feature] | None = None
) -> dict[str, Feature]:
    """All that a row of the output has, bar its id and flags. `extra` is the user's function's."""
    features = {**_own_features(specs), **(extra or {})}
    for key in ("future", "known"):
        for name in sorted({*(getattr(job.samples, key, None) or ())} - features.keys()):
            raise JobError(
                f"samples.{key}: there is no feature {name!r}. {suggest(name, features)}"
            )
    return _with_targets(job, features)


def foresee_features(job: Job, specs: Sequence[FeatureSpec]) -> dict[str, Feature]:
    """`describe_features` as far as it is known without tracing the user's function."""
    features = _own_features(specs)
    known = {name: target for name, target in job.targets.items() if target.feature in features}
    return _with_targets(job.model_copy(update={"targets": known}), features)


def reused_features(job: Job, earlier: Manifest) -> dict[str, Feature]:
    own = {name: feature for name, feature in earlier.features.items() if not feature.target_of}
    # Formats 1 and 2 do not say what the user's function reads, so it may be any feature.
    ours = {each for name, spec in job.features.items() for each in (name, *spec.added_names(name))}
    for name in own.keys() - ours:
        if own[name].computed_from is None:
            own[name] = dataclasses.replace(own[name], computed_from=tuple(job.features))
    return _with_targets(job, own)


def learned_from(job: Job, train: pa.Table) -> pa.Table:
    """The rows that count in statistics. Inserted ones do only where they hold sums or joins."""
    if job.aggregates or job.input.join or "inserted" not in train.column_names:
        return train
    is_inserted = train["inserted"]
    return train.filter(pc.invert(is_inserted)) if pc.any(is_inserted).as_py() else train


def foresee(
    job: Job, specs: Sequence[FeatureSpec], train: pa.Table, is_whole: bool
) -> list[FeatureSpec]:
    """The features with vocabularies of the sizes that a table of train rows suggests."""
    return fitting.foresee(specs, learned_from(job, train), is_whole)


def _with_targets(job: Job, sources: Mapping[str, Feature]) -> dict[str, Feature]:
    features = dict(sources)
    for name, target in job.targets.items():
        if name in sources:
            raise JobError(f"targets.{name}: preprocessing_fn returns a feature of that name.")
        if target.feature not in sources:
            raise JobError(
                f"targets.{name}: there is no feature {target.feature!r}. "
                + suggest(target.feature, sources)
            )
        source = sources[target.feature]
        features[name] = dataclasses.replace(source, target_of=target.feature, shift=target.shift)
    return features


def _own_features(specs: Sequence[FeatureSpec]) -> dict[str, Feature]:
    features = {}
    for spec in specs:
        for name, (dtype, shape) in spec.outputs.items():
            stored = Stored("int64" if dtype == "bool" else dtype, shape)
            features[name] = Feature(dtype, shape, stored)
        stored = dataclasses.replace(features[spec.name].stored, depth=spec.index_depth)
        if spec.pixel_dtype:
            stored = Stored(spec.pixel_dtype, spec.raw_shape, divisor=spec.pixel_divisor)
        if spec.has_standardized_pixels:
            parts = spec.scaling and (spec.scaling.centre, spec.scaling.unit)
            scaling = parts and base64.urlsafe_b64encode(np.array(parts, "<f8").data).decode()
            stored = Stored(stored.dtype, (spec.raw_size + 1,), scaling=scaling)
        features[spec.name] = Feature(
            dtype=spec.loaded_dtype,
            shape=spec.loaded_shape,
            stored=stored,
            encoding=spec.encode,
            vocabulary_size=spec.capacity or (spec.vocabulary and len(spec.vocabulary)) or None,
        )
    return features


def check_widths(specs: Sequence[FeatureSpec]) -> list[str]:
    """Refuses encodings that cannot be, and returns warnings about those that are unwieldy."""
    warnings = []
    for spec in specs:
        width = math.prod(spec.natural_shape)
        if math.prod(spec.loaded_shape) != width:
            raise JobError(
                f"features.{spec.name}: its encoding has the shape {list(spec.natural_shape)}, "
                f"which cannot be reshaped to {list(spec.loaded_shape)}."
            )
        if spec.vocabulary is None or not spec.slots:
            continue
        size = f"features.{spec.name} is {width:,} wide, with {len(spec.vocabulary):,} values"
        remedy = "Keep the most frequent with `top_k`, or use `encode: index` and an embedding."
        if width > limits.ONE_HOT_WIDTH:
            raise JobError(f"{size}; the limit is {limits.ONE_HOT_WIDTH:,}. {remedy}")
        if spec.slots > _WIDE_ONE_HOT:
            warnings.append(f"{size}. {remedy}")
    return warnings
