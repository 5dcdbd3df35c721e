"""The preprocessing_fn: raw features in, features as they are stored out.

tf.Transform allows only float32, int64 and string results. So booleans and bytes leave as int64,
and a float64 leaves as the int64 with the same bits.
"""

from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf
import tensorflow_transform as tft

from transforms.features import positional, scaling, vocabulary
from transforms.features.specs import MISSING_TEXT, FeatureSpec, flag_name

Tensors = Mapping[str, tf.Tensor]


def input_signature(specs: Sequence[FeatureSpec]) -> dict[str, tf.TensorSpec]:
    signature = {}
    for spec in specs:
        signature[spec.name] = tf.TensorSpec([None, *spec.raw_shape], spec.raw_dtype)
        if spec.takes_flag:
            signature[flag_name(spec.name)] = tf.TensorSpec([None, *spec.raw_shape], tf.bool)
    return signature


def preprocessing_fn(
    inputs: Tensors, specs: Sequence[FeatureSpec], extra: Callable[[Tensors], Tensors] | None = None
) -> dict[str, tf.Tensor]:
    """Applies fitted `specs`, and adds what `extra` makes of the raw features."""
    table = None
    if any(spec.has_vocabulary for spec in specs):
        table = tft.make_and_track_object(lambda: vocabulary.build_table(specs), "vocabularies")
    outputs = dict(extra(inputs)) if extra else {}
    for number, spec in enumerate(specs):
        raw = inputs[spec.name]
        missing = _missing(inputs, spec)
        if spec.encode:
            result = _encode(raw, table, number, spec)
        elif spec.raw_dtype == "string":
            result = plain_text(raw)
        elif spec.scale:
            result = scaling.scale(raw, missing, spec)
        else:
            result = scaling.fill(raw, missing, spec)
        outputs[spec.name] = _storable(result)
        if spec.flag_missing:
            outputs[flag_name(spec.name)] = _storable(missing)
    return outputs


def plain_text(text: tf.Tensor) -> tf.Tensor:
    return tf.where(text == MISSING_TEXT, b"", text)


def _missing(inputs: Tensors, spec: FeatureSpec) -> tf.Tensor | None:
    if spec.takes_flag:
        return inputs[flag_name(spec.name)]
    if spec.fill is not None:
        return tf.math.is_nan(inputs[spec.name])
    return inputs[spec.name] == MISSING_TEXT if spec.flag_missing else None


def _encode(
    text: tf.Tensor, table: tf.lookup.StaticHashTable, number: int, spec: FeatureSpec
) -> tf.Tensor:
    if spec.encode == "multi_hot":
        encoded = vocabulary.multi_hot(text, table, number, spec)
    else:
        if spec.grammar:
            encoded = positional.encode(text, spec.grammar, spec.name)
        else:
            encoded = vocabulary.look_up(text, table, number, spec)
        if spec.is_dense:
            encoded = tf.one_hot(encoded, spec.depth)
    return tf.reshape(encoded, [-1, *spec.stored_shape])


def _storable(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.float64:
        return tf.bitcast(values, tf.int64)
    return values if values.dtype in (tf.float32, tf.string) else tf.cast(values, tf.int64)
