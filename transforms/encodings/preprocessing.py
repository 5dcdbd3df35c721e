"""The fitted transform: raw features in, features as they are stored out.

Like features go through it as one tensor, `[features, batch, ...]`, that has the name of the first
of them. So the graph grows with the kinds of features, and not with their number.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from beam_jobs.transforms.encodings.specs import (
    MISSING_TEXT,
    FeatureSpec,
    Form,
    flag_name,
    length_name,
)
from beam_jobs.transforms.encodings.tables import Specs, Stack, Tables, group_alike

Tensors = Mapping[str, tf.Tensor]
Groups = Sequence[Specs]

# tf.Transform leaves out the results that depend on an input it was not given. Up to this many
# features are therefore kept apart, so that any of them can be transformed without the others.
_MOST_KEPT_APART = 64
_FLOAT32_STEPS_PER_DEVIATION = 100


def series_inputs(specs: Specs) -> tuple[str, ...]:
    return max((spec.series_inputs for spec in specs), key=len)


def stack(tensors: Tensors, groups: Groups) -> dict[str, tf.Tensor]:
    """The inputs of single features to those of groups."""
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


class Transform:
    """`extra` makes further results of the raw features."""

    def __init__(
        self, specs: Specs, tables: Tables, extra: Callable[[Tensors], Tensors] | None = None
    ) -> None:
        self.specs, self.groups = specs, group_alike(specs)
        self._tables, self._extra = tables, extra

    def trace_stacked(self, is_trusted: bool) -> Any:
        """For the writer and the serving model: the inputs of each group, and the series keys."""

        def stacked_fn(inputs: Tensors, keys: Sequence[tf.Tensor]) -> Tensors:
            extra = self._extra(unstack(inputs, self.groups, "inputs")) if self._extra else {}
            return {**extra, **self._apply(inputs, keys, self.groups, is_trusted)}

        inputs = {
            name: tf.TensorSpec([len(group), None, *form.shape], form.dtype)
            for group in self.groups
            for name, form in group[0].inputs.items()
        }
        keys = [tf.TensorSpec([None], tf.string) for _ in series_inputs(self.specs)]
        return tf.function(stacked_fn, autograph=False).get_concrete_function(inputs, keys)

    def trace_by_name(self) -> Any:
        """For tf.Transform, whose only types of results are float32, int64 and string.

        Its Keras layer rounds every float64 input to float32, so that is what those take.
        """
        is_wide = len(self.specs) > _MOST_KEPT_APART
        groups = self.groups if is_wide else [[spec] for spec in self.specs]

        def transform_fn(given: Tensors) -> Tensors:
            inputs = stack(given, groups)
            for group in groups:
                if group[0].raw_dtype == "float64":
                    inputs[group[0].name] = _widen(inputs[group[0].name], group)
            keys = [given[name] for name in series_inputs(self.specs)]
            results = {name: _storable(v) for name, v in self._apply(inputs, keys, groups).items()}
            return {**(self._extra(given) if self._extra else {}), **unstack(results, groups)}

        forms = input_forms(self.specs)
        signature = {
            name: tf.TensorSpec([None, *form.shape], form.dtype.replace("float64", "float32"))
            for name, form in forms.items()
        }
        return tf.function(transform_fn, autograph=False).get_concrete_function(signature)

    def _apply(
        self, inputs: Tensors, keys: Sequence[tf.Tensor], groups: Groups, is_trusted: bool = False
    ) -> Tensors:
        series = self._tables.find_series(keys) if keys else None
        stacks = (Stack(group, self._tables, series, is_trusted) for group in groups)
        return dict(result for each in stacks for result in _transform(inputs, each))


def input_forms(specs: Specs) -> dict[str, Form]:
    keys = dict.fromkeys(series_inputs(specs), Form("string", ()))
    return keys | {name: form for spec in specs for name, form in spec.inputs.items()}


def _transform(inputs: Tensors, stack: Stack) -> Iterable[tuple[str, tf.Tensor]]:
    spec = stack.specs[0]
    values, missing = inputs[spec.name], _find_missing(inputs, spec)
    result = spec.graph(values, missing, stack)
    if result.shape.as_list() != [len(stack.specs), None, *spec.stored_shape]:
        result = tf.reshape(result, [len(stack.specs), -1, *spec.stored_shape])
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
    if spec.takes_flag:
        return inputs[flag_name(spec.name)]
    if spec.fill is not None:
        return tf.math.is_nan(inputs[spec.name])
    return inputs[spec.name] == MISSING_TEXT if spec.flag_missing else None


def _widen(values: tf.Tensor, group: Specs) -> tf.Tensor:
    """Back to float64, unless the rounding to float32 has lost the values' spread."""
    wide = tf.cast(values, tf.float64)
    deviations = [spec.moments.deviation for spec in group if spec.moments]
    if not deviations or group[0].loaded_dtype != "float32":
        return wide
    steps = np.reshape(deviations, (-1, 1, *group[0].raw_shape)) / _FLOAT32_STEPS_PER_DEVIATION
    limits = np.where(steps > 0, steps / np.finfo(np.float32).eps, np.inf)
    message = (
        f"{group[0].name}: tf.Transform rounds its inputs to float32, which is too coarse for "
        "these values. Use the dataset's serving model, which takes float64."
    )
    check = tf.raw_ops.Assert(condition=~tf.reduce_any(tf.abs(wide) > limits), data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(wide)


def _storable(values: tf.Tensor) -> tf.Tensor:
    """Booleans and small integers leave as int64, and a float64 as the int64 with the same bits."""
    if values.dtype == tf.float64:
        return tf.bitcast(values, tf.int64)
    return values if values.dtype in (tf.float32, tf.string) else tf.cast(values, tf.int64)
