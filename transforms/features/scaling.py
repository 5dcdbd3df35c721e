"""Filling and scaling numbers, as graph code."""

import numpy as np
import tensorflow as tf

from transforms.features.specs import FeatureSpec


def fill(values: tf.Tensor, missing: tf.Tensor | None, spec: FeatureSpec) -> tf.Tensor:
    """The values in their declared type, with the fill where they are missing."""
    values = tf.cast(values, spec.dtype)
    if missing is None:
        return values
    stand_in = np.asarray(spec.fill)
    if spec.fill == "mean" and spec.moments:
        stand_in = spec.moments.mean.reshape(spec.raw_shape)
    return tf.where(missing, stand_in.astype(spec.dtype), values)


def scale(values: tf.Tensor, missing: tf.Tensor | None, spec: FeatureSpec) -> tf.Tensor:
    """Fills and scales to float32, working in float64."""
    if spec.fill != "mean":
        values = fill(values, missing, spec) if missing is not None else values
    origin, mean, centre, spread = (
        np.broadcast_to(part, spec.raw_size).reshape(spec.raw_shape) for part in _line(spec)
    )
    # Integers are measured from the origin while still exact: float64 would round 2**60 + 1.
    if origin.any():
        values = tf.cast(values, origin.dtype) - origin
    values = tf.cast(values, tf.float64)
    if spec.fill == "mean":
        values = tf.where(missing, mean, values)
    if centre.any():
        values -= centre
    return tf.cast(values / spread, tf.float32)


def _line(spec: FeatureSpec) -> tuple[np.ndarray, ...]:
    """The origin; then the mean, the value that maps to 0 and the unit, measured from it."""
    moments, zero = spec.moments, np.zeros(1)
    if moments is None:
        return zero, zero, zero, zero + 255
    is_float = moments.low.dtype.kind == "f"
    # Where even a value's distance from the minimum might overflow, precision is no concern.
    origin = np.where(is_float | (moments.span < 2.0**62), moments.low, 0)
    low = (moments.low - origin).astype(np.float64)
    mean = low + moments.mean_above_low
    if spec.scale == "unit":
        return origin, mean, -origin.astype(np.float64), zero + 255
    centre, spread = (mean, moments.deviation) if spec.scale == "z_score" else (low, moments.span)
    return origin, mean, centre, np.where(spread > 0, spread, 1.0)
