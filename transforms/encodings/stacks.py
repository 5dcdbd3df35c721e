"""Like features go through the graph as one tensor, `[features, batch, ...]`, that has the name of
the first of them. So the graph grows with the kinds of features, and not with their number.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from beam_jobs.transforms.encodings.specs import (
    MISSING_TEXT,
    FeatureSpec,
    Form,
    Specs,
    flag_name,
    length_name,
    series_inputs,
)

Tensors = Mapping[str, tf.Tensor]
Groups = Sequence[Specs]


@dataclass(frozen=True)
class Stack:
    """Like features, with what their `graph` may ask for."""

    specs: Specs
    is_trusted: bool  # whether the values have been checked, as they are when a job reads them
    # Gives the slot of each string, negative if it is unknown. The second argument has each
    # string's place among the features, or is None if the first axis is that.
    look_up: Callable[[tf.Tensor, tf.Tensor | None], tf.Tensor]
    scaling: Callable[[str], tf.Tensor]  # that part of each feature's `Scaling`, for each row

    def finite(self, values: tf.Tensor, rule: str) -> tf.Tensor:
        """The values, behind a check that names the features in which one is not finite."""
        if self.is_trusted:
            return values
        is_bad = tf.reduce_any(~tf.math.is_finite(values), range(1, values.shape.rank))
        names = tf.gather_nd([spec.name for spec in self.specs], tf.where(is_bad))
        check = tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[names, rule])
        with tf.control_dependencies([check]):
            return tf.identity(values)

    def encode(self, inputs: Tensors) -> Iterable[tuple[str, tf.Tensor]]:
        """From the stacked inputs to all that is stored for these features."""
        spec = self.specs[0]
        values, missing = inputs[spec.name], _find_missing(inputs, spec)
        result = spec.graph(values, missing, self)
        if result.shape.as_list() != [len(self.specs), None, *spec.stored_shape]:
            result = tf.reshape(result, [len(self.specs), -1, *spec.stored_shape])
        if spec.max_length:
            lengths = tf.clip_by_value(inputs[length_name(spec.name)], 0, spec.max_length)
            is_real = tf.sequence_mask(lengths, spec.max_length)
            is_real = is_real[(..., *[None] * (len(spec.raw_shape) - 1))]
            result = tf.where(is_real, result, tf.cast(spec.index_depth or 0, result.dtype))
            missing = None if missing is None else missing & is_real
            yield length_name(spec.name), lengths
        yield spec.name, result
        if spec.flag_missing:
            yield flag_name(spec.name), missing


def _find_missing(inputs: Tensors, spec: FeatureSpec) -> tf.Tensor | None:
    if spec.raw_dtype == "string":
        return inputs[spec.name] == MISSING_TEXT if spec.flag_missing else None
    if spec.takes_flag:
        return inputs[flag_name(spec.name)]
    return None if spec.fill is None else tf.math.is_nan(inputs[spec.name])


def stack(tensors: Tensors, groups: Groups) -> dict[str, tf.Tensor]:
    """From the inputs of single features to those of groups."""
    return {
        names[0]: tf.raw_ops.Pack(values=[tensors[name] for name in names])
        for names in _aligned(groups, "inputs")
    }


def unstack(tensors: Tensors, groups: Groups, side: str = "outputs") -> dict[str, tf.Tensor]:
    result = dict(tensors)
    for names in _aligned(groups, side):
        result.update(zip(names, tf.unstack(tensors[names[0]], len(names)), strict=True))
    return result


def _aligned(groups: Groups, side: str) -> Iterator[tuple[str, ...]]:
    for group in groups:
        yield from zip(*(getattr(spec, side) for spec in group), strict=True)


def bits_name(feature: str) -> str:
    return f"{feature}_bits"


def raw_forms(specs: Specs, has_user_function: bool) -> dict[str, Form]:
    """The inputs of the saved transform, in the three types that tf.Transform knows.

    The user's function gets a float64 unrounded, from an int64 that has the same bits.
    """
    forms = dict.fromkeys(series_inputs(specs), Form("string", ()))
    for spec in specs:
        for name, (dtype, shape) in spec.inputs.items():
            known = "float32" if dtype.startswith("float") else "int64"
            forms[name] = Form("string" if dtype == "string" else known, shape)
        if has_user_function and spec.raw_dtype == "float64":
            forms[bits_name(spec.name)] = Form("int64", spec.raw_shape)
    return forms


def apply_user_function(
    model: tf.Module, inputs: Tensors, keys: Sequence[tf.Tensor], groups: Groups
) -> dict[str, tf.Tensor]:
    """What the user's function in a saved transform makes of stacked inputs of their own types."""
    specs = [spec for group in groups for spec in group]
    given = dict(zip(series_inputs(specs), keys, strict=True)) | unstack(inputs, groups, "inputs")
    for spec in specs:
        if spec.raw_dtype == "float64":
            given[bits_name(spec.name)] = tf.bitcast(given[spec.name], tf.int64)
            given[spec.name] = tf.zeros_like(given[spec.name])  # too coarse a value would raise
    forms = raw_forms(specs, has_user_function=True)
    results = model.transform_fn({n: tf.cast(given[n], form.dtype) for n, form in forms.items()})
    own = {name for spec in specs for name in spec.outputs}
    return {name: result for name, result in results.items() if name not in own}
