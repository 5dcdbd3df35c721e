"""The serving model: decodes raw inputs, applies the fitted transform and expands the one-hots."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from beam_jobs.transforms.encodings import decoding
from beam_jobs.transforms.encodings.saved_transform import load_transform
from beam_jobs.transforms.encodings.specs import (
    MISSING_TEXT,
    FeatureSpec,
    Form,
    Specs,
    flag_name,
    group_alike,
    length_name,
    series_inputs,
)
from beam_jobs.transforms.encodings.stacks import Tensors, apply_user_function, unstack


def save_serving(folder: str, saved_transform: str, specs: Specs, has_user_function: bool) -> None:
    """Saves one graph around the saved transform, whose inputs all signatures share.

    `tf.saved_model.save` would trace each signature twice over, and takes only names that are
    Python identifiers.
    """
    v1, server, inputs = tf.compat.v1, _Server(specs, has_user_function), _signatures(specs)
    with tf.Graph().as_default() as graph:
        transform = load_transform(saved_transform, has_user_function)
        if has_user_function:
            _hide_constants(transform.transform_fn)
        every = {name: form for signature in inputs.values() for name, form in signature.items()}
        given = dict(zip(every, _placeholders(every.values()), strict=True))
        signatures = {}
        for key, names in inputs.items():
            own = {name: given[name] for name in names}
            signatures[key] = v1.saved_model.build_signature_def(
                _infos(own),
                _infos(server.serve(own, transform)),
                tf.saved_model.PREDICT_METHOD_NAME,
            )
        with v1.Session(graph=graph, config=v1.ConfigProto(device_count={"GPU": 0})) as session:
            if v1.global_variables():
                session.run(v1.global_variables_initializer())
            builder = v1.saved_model.Builder(folder)
            builder.add_meta_graph_and_variables(
                session,
                [tf.saved_model.SERVING],
                signatures,
                v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
                main_op=v1.tables_initializer(),
                clear_devices=True,
            )
            builder.save()


def _placeholders(forms: Iterable[tf.TensorSpec]) -> list[tf.Tensor]:
    """A placeholder for each of `forms`.

    They are imported at once, which for a wide table is several times faster than making each.
    """
    graph = tf.compat.v1.GraphDef()
    for number, form in enumerate(forms):
        attributes = graph.node.add(name=f"input_{number}", op="Placeholder").attr
        attributes["dtype"].type = form.dtype.as_datatype_enum
        attributes["shape"].shape.CopyFrom(form.shape.as_proto())
    return tf.import_graph_def(graph, return_elements=[f"{node.name}:0" for node in graph.node])


def _hide_constants(function: Any) -> None:
    """Hides the floats that a function has captured from constant folding.

    Else a division by what a user's function has learned would be folded, and round apart.
    """
    captured = function.captured_inputs
    hidden = [tf.raw_ops.DeepCopy(x=each) if each.dtype.is_floating else each for each in captured]
    function.set_external_captures(hidden)


def _infos(tensors: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    return {
        name: tf.compat.v1.TensorInfo(
            name=each.name, dtype=each.dtype.as_datatype_enum, tensor_shape=each.shape.as_proto()
        )
        for name, each in tensors.items()
    }


def _signatures(specs: Specs) -> dict[str, dict[str, tf.TensorSpec]]:
    """The inputs of each serving signature."""
    values = dict.fromkeys(series_inputs(specs), tf.TensorSpec([None], tf.string))
    text_flags: dict[str, tf.TensorSpec] = {}
    integer_flags: dict[str, tf.TensorSpec] = {}
    for spec in specs:
        form = Form("string", ()) if spec.decode else spec.inputs[spec.name]
        shape = [None, None, *form.shape[1:]] if spec.max_length else [None, *form.shape]
        values[spec.name] = tf.TensorSpec(shape, form.dtype)
        if spec.max_length:
            values[length_name(spec.name)] = tf.TensorSpec([None], tf.int64)
        if form.dtype == "string" or spec.takes_flag:
            flags = text_flags if form.dtype == "string" else integer_flags
            flags[flag_name(spec.name)] = tf.TensorSpec(shape, tf.bool)
    result = {"serving_default": values, "with_missing": values | text_flags}
    if integer_flags:
        result["with_missing_integers"] = values | text_flags | integer_flags
    return result


class _Server:
    """Turns the serving model's raw inputs into features as `load` gives them.

    Make it outside the serving graph, in which `==` would not compare the values of tensors.
    """

    def __init__(self, specs: Specs, has_user_function: bool) -> None:
        self._has_user_function = has_user_function
        self._groups, self._keys = group_alike(specs), series_inputs(specs)
        self._decoders = {g[0].name: _trace_decoder(g) for g in self._groups if g[0].decode}

    def serve(self, given: Tensors, transform: tf.Module) -> dict[str, tf.Tensor]:
        """The features as `load` gives them."""
        inputs = {name: v for group in self._groups for name, v in _inputs(given, group).items()}
        for name, decode in self._decoders.items():
            inputs[name] = decode(inputs[name])
            if flag_name(name) in inputs:  # what decodes is not missing
                inputs[flag_name(name)] = tf.zeros_like(inputs[name], tf.bool)
        keys = [given[name] for name in self._keys]
        outputs = dict(transform.checking_fn(inputs, keys, tf.range(tf.size(keys[:1]))))
        if self._has_user_function:
            outputs |= apply_user_function(transform, inputs, keys, self._groups)
        for group in self._groups:
            spec = group[0]
            expanded = spec.expand(outputs[spec.name])
            outputs[spec.name] = tf.reshape(expanded, [len(group), -1, *spec.loaded_shape])
        return unstack(outputs, self._groups)


def _trace_decoder(group: Specs) -> Callable[[tf.Tensor], tf.Tensor]:
    spec = group[0]

    def decode(packed: tf.Tensor) -> tf.Tensor:
        assert spec.decode
        flat = tf.reshape(packed, [-1])
        values = decoding.decode(flat, spec.decode, spec.raw_dtype, spec.raw_shape, spec.resize)
        return tf.reshape(values, [len(group), -1, *spec.raw_shape])

    form = tf.TensorSpec([len(group), None], tf.string)
    return tf.function(decode, autograph=False).get_concrete_function(form)


def _inputs(given: Tensors, group: Specs) -> dict[str, tf.Tensor]:
    spec, flag = group[0], flag_name(group[0].name)
    values, flags = tf.stack([given[each.name] for each in group]), None
    if flag in given and (spec.takes_flag or values.dtype == tf.string):
        flags = tf.stack([given[flag_name(each.name)] for each in group])
        if values.dtype == tf.string:
            values = tf.where(flags, MISSING_TEXT, values)
    inputs = {spec.name: values}
    if spec.takes_flag:
        inputs[flag] = tf.zeros_like(values, tf.bool) if flags is None else flags
    if spec.max_length:
        inputs = {name: _to_length(each, spec) for name, each in inputs.items()}
        width = tf.shape(values, tf.int64)[2]
        inputs[length_name(spec.name)] = tf.minimum(given[length_name(spec.name)], width)[None]
    return inputs


def _to_length(lists: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    shape = [1, tf.shape(lists)[1], *spec.raw_shape]
    padded = tf.concat([lists, tf.zeros(shape, lists.dtype)], axis=2)
    return tf.reshape(padded[:, :, : spec.max_length], shape)
