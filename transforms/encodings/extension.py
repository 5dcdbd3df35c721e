"""Fits the user's own preprocessing_fn into ours."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from beam_jobs.transforms.encodings.plain import plain_text
from beam_jobs.transforms.encodings.preprocessing import Tensors
from beam_jobs.transforms.encodings.specs import FeatureSpec

# Keeps the function's result from being empty, which tf.Transform refuses.
_FILLER = "beam_jobs/nothing"


def carried_dtype(spec: FeatureSpec) -> str:
    """tf.Transform takes no boolean input."""
    return "uint8" if spec.raw_dtype == "bool" else spec.raw_dtype


def call_user(
    carried: Tensors, specs: Sequence[FeatureSpec], function: Callable
) -> dict[str, tf.Tensor]:
    """Gives `function` the raw features in their declared types, and checks what it returns."""
    raw = {spec.name: tf.cast(carried[spec.name], spec.dtype) for spec in specs}
    returned = function(dict(raw))
    if not isinstance(returned, dict):
        raise TypeError(f"it must return a dict of tensors, not {type(returned).__name__}")
    # `outputs = dict(inputs)` is a common start; what is handed back untouched adds nothing.
    added = {name: _checked(name, v) for name, v in returned.items() if v is not raw.get(name)}
    return added or {_FILLER: tf.zeros(tf.shape(carried[specs[0].name])[:1])}


def _checked(name: str, value: tf.Tensor) -> tf.Tensor:
    if not isinstance(value, tf.Tensor):
        raise TypeError(f"{name!r} is a {type(value).__name__}; return dense tensors")
    if not value.shape.rank or value.shape[0] is not None or not value.shape[1:].num_elements():
        raise ValueError(
            f"{name!r} has the shape {value.shape}; it needs one entry per row, of a fixed shape"
        )
    if value.dtype.is_integer or value.dtype.is_bool:
        return tf.cast(value, tf.int64)
    if value.dtype not in (tf.float32, tf.string):
        raise TypeError(f"{name!r} is {value.dtype.name}; tf.Transform needs it cast to float32")
    return value


def apply_fitted(
    inputs: Tensors, specs: Sequence[FeatureSpec], fitted: Callable
) -> dict[str, tf.Tensor]:
    """Applies the analyzed `call_user` to our own graph's inputs."""
    carried = {}
    for spec in specs:
        value = inputs[spec.name]
        is_text = spec.raw_dtype == "string"
        carried[spec.name] = plain_text(value) if is_text else tf.cast(value, carried_dtype(spec))
    return added_by(fitted(carried))


def added_by(outputs: Tensors) -> dict[str, tf.Tensor]:
    return {name: value for name, value in outputs.items() if name != _FILLER}
