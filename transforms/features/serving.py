"""The serving graph: decodes raw inputs, applies the fitted transform and expands the one-hots."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from transforms.features import decoding
from transforms.features.preprocessing import Tensors
from transforms.features.specs import MISSING_TEXT, FeatureSpec, flag_name


def signatures(specs: Sequence[FeatureSpec]) -> dict[str, dict[str, tf.TensorSpec]]:
    """The inputs of each serving signature."""
    values: dict[str, tf.TensorSpec] = {}
    text_flags: dict[str, tf.TensorSpec] = {}
    integer_flags: dict[str, tf.TensorSpec] = {}
    for spec in specs:
        shape = [None] if spec.decode else [None, *spec.raw_shape]
        dtype = "string" if spec.decode else spec.raw_dtype
        values[spec.name] = tf.TensorSpec(shape, dtype)
        flag = {flag_name(spec.name): tf.TensorSpec(shape, tf.bool)}
        if dtype == "string":
            text_flags |= flag
        elif spec.takes_flag:
            integer_flags |= flag
    result = {"serving_default": values, "with_missing": values | text_flags}
    if integer_flags:
        result["with_missing_integers"] = values | text_flags | integer_flags
    return result


def serve(
    given: Tensors, specs: Sequence[FeatureSpec], transform: Callable[[Tensors], Tensors]
) -> dict[str, tf.Tensor]:
    """The features as `load` gives them."""
    inputs = {}
    for spec in specs:
        values, flag = given[spec.name], flag_name(spec.name)
        if flag in given and values.dtype == tf.string:
            values = tf.where(given[flag], MISSING_TEXT, values)
        inputs[spec.name] = _decode(values, spec)
        if spec.takes_flag:
            inputs[flag] = given[flag] if flag in given else tf.zeros_like(values, tf.bool)
    outputs = dict(transform(inputs))
    for spec in specs:
        outputs[spec.name] = _expand(outputs[spec.name], spec)
        if spec.flag_missing:
            outputs[flag_name(spec.name)] = tf.cast(outputs[flag_name(spec.name)], tf.bool)
    return outputs


def _decode(values: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    if spec.decode == "raw":
        return decoding.decode_raw(values, spec.raw_dtype, spec.raw_shape)
    if spec.decode == "image":
        decode = functools.partial(decoding.decode_image, shape=spec.raw_shape, resize=spec.resize)
        pixels = tf.TensorSpec(spec.raw_shape, tf.uint8)
        return tf.map_fn(
            tf.autograph.experimental.do_not_convert(decode), values, fn_output_signature=pixels
        )
    return values


def _expand(stored: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    if spec.stores_one_hot_as_index:
        return tf.reshape(tf.one_hot(stored, spec.depth), [-1, *spec.loaded_shape])
    if spec.loaded_dtype == "float64":
        return tf.bitcast(stored, tf.float64)
    return tf.cast(stored, spec.loaded_dtype)
