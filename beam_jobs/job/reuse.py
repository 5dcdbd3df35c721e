"""Whether an earlier output's fitted transform fits a job."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.dataset import text
from beam_jobs.dataset.manifest import describe
from beam_jobs.dataset.statistics import read_statistics
from beam_jobs.errors import JobError, option
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.transforms.encodings.specs import FeatureSpec, Specs

_DIFFERENCES_SHOWN = 10


def definition_of(job: Job, spec: FeatureSpec) -> dict[str, Any]:
    """All that decides how a feature is transformed; not where or how its column is read."""
    feature = job.features[spec.name]
    # These have several spellings, or come from the data.
    settled = {
        "dtype": None if spec.encode else feature.value_dtype,
        "raw_dtype": spec.decode and spec.raw_dtype,
        "raw_shape": list(spec.raw_shape) or None,
        "shape": spec.shape and list(spec.shape),
        "decode": spec.decode,
        "store": "dense" if spec.is_dense else None,
        "fill": None if spec.fill is None else str(spec.fill),
        "alphabet": spec.grammar and dict(spec.grammar.channels),
        "depth": spec.grammar and spec.grammar.depth,
        "timezone": spec.zone,
        "scale_by": list(spec.series_inputs) or None,
    }
    definition = feature.model_dump(
        mode="json", exclude_defaults=True, exclude={"sources", "format", *settled}
    )
    return definition | {key: value for key, value in settled.items() if value is not None}


def fitted_shapes(job: Job) -> dict[str, tuple[int, ...]]:
    """The shape of each column in the rows that a reused transform was fitted to."""
    definitions = _fitted_definitions(job.transform.reuse) if job.transform.reuse else {}
    return {feature_column(n): tuple(each.get("raw_shape", ())) for n, each in definitions.items()}


def as_fitted(job: Job, specs: Specs) -> tuple[FeatureSpec, ...]:
    """The specs without any constant `fill` that the reused transform was fitted without.

    This lets a job add such a `fill` to a feature, as one must once `every` inserts a row.
    """
    fitted = _fitted_definitions(job.transform.reuse) if job.transform.reuse else {}
    unfilled = {name for name, definition in fitted.items() if "fill" not in definition}
    return tuple(
        replace(spec, fill=None)
        if spec.name in unfilled and isinstance(spec.fill, int | float)
        else spec
        for spec in specs
    )


def added_fills(job: Job, specs: Specs) -> dict[str, object]:
    """By column, the constants that `as_fitted` took from the graph."""
    taken = (s.name for s in specs if s.fill is None and job.features[s.name].fill is not None)
    return {feature_column(n): job.features[n].fill_value(job.input.timezone) for n in taken}


def check_reuse(run: Run, folder: str) -> None:
    earlier = describe(folder)
    if not earlier.transform_sha256:
        raise JobError(
            f"{folder} had no rows to fit a transform on, so there is none to reuse. Name a "
            "dataset that has rows, or leave out transform.reuse to fit a new one."
        )
    text.check_same(run.job, earlier)
    theirs = _fitted_definitions(folder)
    ours = {spec.name: definition_of(run.job, spec) for spec in run.specs}
    lines = [
        f"  features.{name}\n    fitted:   {_show(theirs, name)}\n    this job: {_show(ours, name)}"
        for name in {**theirs, **ours}
        if theirs.get(name) != ours.get(name)
    ]
    own_function = run.user_function and run.user_function.sha256
    if own_function != earlier.preprocessing_fn_sha256:
        lines.append(
            "  preprocessing_fn, by the SHA-256 of its name and file\n"
            f"    fitted:   {earlier.preprocessing_fn_sha256}\n    this job: {own_function}"
        )
    if lines:
        shown = "\n".join(lines[:_DIFFERENCES_SHOWN])
        raise JobError(
            f"The features no longer match the transform of {folder}:\n{shown}\nRestore them, "
            f"or leave out {option('after', '...')} and transform.reuse to fit a new one."
        )


def _fitted_definitions(folder: str) -> dict[str, Any]:
    fitted = read_statistics(storage.join(folder, describe(folder).statistics))
    return {name: entry.definition for name, entry in fitted.items()}


def _show(definitions: Mapping[str, Any], name: str) -> str:
    return (
        json.dumps(definitions[name], ensure_ascii=False)[:400] if name in definitions else "absent"
    )
