"""From the job file's features to the graph's specs, and from those to the manifest's features."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from beam_jobs import limits
from beam_jobs.config import Job
from beam_jobs.config.job import RESERVED_NAMES
from beam_jobs.dataset.manifest import Feature, Manifest, Stored
from beam_jobs.errors import JobError, suggest
from beam_jobs.inputs.columns import Column, feature_column
from transforms.features.specs import FeatureSpec, flag_name

_WIDE_ONE_HOT = 10_000


def specs_of(job: Job, columns: Sequence[Column]) -> tuple[FeatureSpec, ...]:
    by_name = {column.name: column for column in columns}
    specs = []
    for name, feature in job.features.items():
        column = by_name[feature_column(name)]
        fixed = tuple(token.encode() for token in feature.vocabulary or ())
        specs.append(
            FeatureSpec(
                name=name,
                raw_dtype=_tensor_dtype(column.stored_dtype),
                raw_shape=column.shape or (),
                dtype=_tensor_dtype(feature.value_dtype),
                shape=feature.shape if feature.encode else None,
                decode=column.decode,
                resize=feature.resize,
                scale=feature.scale,
                fill=feature.fill_value,
                flag_missing=feature.flag_missing,
                encode=feature.encode,
                is_dense=feature.is_dense,
                separator=feature.separator,
                oov_buckets=feature.oov_buckets,
                grammar=feature.grammar,
                vocabulary=fixed or None,
            )
        )
    return tuple(specs)


def _tensor_dtype(dtype: str) -> str:
    return "int64" if dtype == "timestamp" else dtype


def describe_features(
    job: Job, specs: Sequence[FeatureSpec], extra: Mapping[str, Feature] | None = None
) -> dict[str, Feature]:
    """All that a row of the output has, bar its id and flags. `extra` is the user's function's."""
    features = _own_features(specs)
    for name, feature in (extra or {}).items():
        if name in (*features, *RESERVED_NAMES):
            raise JobError(
                f"preprocessing_fn returns {name!r}, a name that the output already has."
            )
        features[name] = feature
    return _with_targets(job, features)


def foresee_features(job: Job, specs: Sequence[FeatureSpec]) -> dict[str, Feature]:
    """`describe_features` as far as it is known without tracing the user's function."""
    features = _own_features(specs)
    known = {name: target for name, target in job.targets.items() if target.feature in features}
    return _with_targets(job.model_copy(update={"targets": known}), features)


def reused_features(job: Job, earlier: Manifest) -> dict[str, Feature]:
    own = {name: feature for name, feature in earlier.features.items() if not feature.target_of}
    return _with_targets(job, own)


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
        features[spec.name] = _describe(spec)
        if spec.flag_missing:
            stored = Stored("int64", spec.raw_shape)
            features[flag_name(spec.name)] = Feature("bool", spec.raw_shape, stored)
    return features


def _describe(spec: FeatureSpec) -> Feature:
    is_index = spec.stores_one_hot_as_index or spec.encode == "index"
    stored_dtype = "int64" if is_index or spec.loaded_dtype == "bool" else spec.loaded_dtype
    return Feature(
        dtype=spec.loaded_dtype,
        shape=spec.loaded_shape,
        stored=Stored(stored_dtype, spec.stored_shape, spec.depth if is_index else None),
        encoding=spec.encode,
        vocabulary_size=None if spec.vocabulary is None else len(spec.vocabulary),
    )


def check_widths(specs: Sequence[FeatureSpec]) -> list[str]:
    """Refuses encodings that cannot be, and returns warnings about those that are unwieldy."""
    warnings = []
    for spec in specs:
        if spec.vocabulary is None:
            continue
        width = math.prod(spec.natural_shape)
        size = f"features.{spec.name} is {width:,} wide, with {len(spec.vocabulary):,} values"
        remedy = "Keep the most frequent with `top_k`, or use `encode: index` and an embedding."
        if math.prod(spec.loaded_shape) != width:
            raise JobError(
                f"features.{spec.name}: its encoding has the shape {list(spec.natural_shape)}, "
                f"which cannot be reshaped to {list(spec.loaded_shape)}."
            )
        if spec.encode != "index" and width > limits.ONE_HOT_WIDTH:
            raise JobError(f"{size}; the limit is {limits.ONE_HOT_WIDTH:,}. {remedy}")
        if spec.encode != "index" and spec.depth > _WIDE_ONE_HOT:
            warnings.append(f"{size}. {remedy}")
    return warnings
