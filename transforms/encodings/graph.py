"""Feeds tables of rows to a saved transform, of this release or an earlier one."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings import columns, stacks
from beam_jobs.transforms.encodings.saved_transform import load_transform
from beam_jobs.transforms.encodings.specs import (
    MISSING_TEXT,
    FeatureSpec,
    Specs,
    flag_name,
    length_name,
    series_inputs,
)
from beam_jobs.transforms.encodings.stacks import Groups, Tensors


class Graph:
    """A saved transform, loaded so that it can be applied to tables of rows.

    `groups` are the fitted features, as the saved transform takes them together.
    """

    def __init__(self, saved_model: str, groups: Groups, has_user_function: bool) -> None:
        with tf.device("CPU"):
            self._model = load_transform(saved_model, has_user_function)
        self._groups, self._has_user_function = groups, has_user_function
        self._key_count = len(series_inputs([group[0] for group in groups]))

    @functools.cached_property
    def spelled_out(self) -> list[FeatureSpec]:
        """The features whose text `apply` may give to the graph row by row, repeats and all."""
        takes_all = self._has_user_function or not hasattr(self._model, "checking_fn")
        specs = (spec for group in self._groups for spec in group)
        return [spec for spec in specs if takes_all or (spec.raw_shape and not spec.is_copied)]

    def apply(self, table: pa.Table, copied: Collection[str] = ()) -> dict[str, np.ndarray]:
        """What is stored for these rows, but for the features that need no graph or are `copied`.

        A feature or key that the table lacks counts as blank.
        """
        keys, rows = [pa.array([b""])] * self._key_count, np.zeros(table.num_rows, np.int32)
        if keys and any(name.startswith("key/") for name in table.column_names):
            keys, rows = columns.distinct_keys(table)
        with tf.device("CPU"):
            if not hasattr(self._model, "checking_fn"):
                return self._apply_earlier(table, [_text(key.take(rows)) for key in keys])
            outputs = self._apply_own(table, [_text(key) for key in keys], rows, copied)
            if self._has_user_function:
                added = self._user_function(self._raw(table), [_text(k.take(rows)) for k in keys])
                outputs |= {name: np.asarray(each) for name, each in added.items()}
        return outputs

    def _apply_own(
        self, table: pa.Table, keys: list[tf.Tensor], rows: np.ndarray, copied: Collection[str]
    ) -> dict[str, np.ndarray]:
        # Our own features are independent of each other, so each may have rows of its own: none
        # if it is copied, and for text what `condense` leaves.
        inputs: dict[str, tf.Tensor] = {}
        places: dict[str, np.ndarray] = {}
        for group in self._groups:
            first = group[0]
            if first.is_copied or all(spec.name in copied for spec in group):
                inputs[first.name] = tf.zeros([len(group), 0, *first.raw_shape], first.raw_dtype)
            elif first.encodes_text and not first.raw_shape:
                inputs[first.name], own = _condensed_text(table, group)
                places |= own
            else:
                inputs |= _raw_tensors(table, group)
        # Each worker has a core already, so handing operations to other threads only costs time.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            results = self._model.trusting_fn(inputs, keys, tf.constant(rows.astype(np.int32)))
        outputs = self._unstack(results)
        return outputs | {name: _spread(outputs[name], own) for name, own in places.items()}

    @functools.cached_property
    def _user_function(self) -> Callable[[Tensors, Sequence[tf.Tensor]], Tensors]:
        """The user's function, traced so that TensorFlow can drop what only our features need."""
        inputs, keys, _ = self._model.checking_fn.structured_input_signature[0]
        return tf.function(
            lambda inputs, keys: stacks.apply_user_function(
                self._model, inputs, keys, self._groups
            ),
            autograph=False,
        ).get_concrete_function(inputs, keys)

    def _apply_earlier(self, table: pa.Table, keys: list[tf.Tensor]) -> dict[str, np.ndarray]:
        """Applies a transform that was saved in format 1 or 2.

        These give all results from one call, and so take every row of every input.
        """
        if hasattr(self._model, "trusting_fn"):
            return self._unstack(self._model.trusting_fn(self._raw(table), keys))
        results = self._model.transform_fn({n: each[0] for n, each in self._raw(table).items()})
        outputs = {name: np.asarray(each) for name, each in results.items()}
        as_bits = [spec.name for (spec,) in self._groups if spec.stored_dtype == "float64"]
        return outputs | {name: outputs[name].view(np.float64) for name in as_bits}

    def _raw(self, table: pa.Table) -> dict[str, tf.Tensor]:
        return {n: each for group in self._groups for n, each in _raw_tensors(table, group).items()}

    def _unstack(self, results: Tensors) -> dict[str, np.ndarray]:
        outputs = {name: np.asarray(each) for name, each in results.items()}
        for group in self._groups:
            if (depth := group[0].index_depth) is not None:
                outputs[group[0].name] = outputs[group[0].name].astype(np.min_scalar_type(depth))
            for names in zip(*(spec.outputs for spec in group), strict=True):
                outputs.update(zip(names, outputs[names[0]], strict=True))
        return outputs


def _text(text: pa.Array) -> tf.Tensor:
    """Arrow text as a tensor of strings.

    It is cut from one long string, since a Python object for each value would hold the GIL.
    """
    data, bounds = flat_bytes(text.fill_null(MISSING_TEXT) if text.null_count else text)
    return tf.raw_ops.Substr(input=data.tobytes(), pos=bounds[:-1], len=np.diff(bounds))


def _has(table: pa.Table, spec: FeatureSpec) -> bool:
    return bool(table.schema.get_field_index(f"feature/{spec.name}") >= 0)


def _strings(table: pa.Table, spec: FeatureSpec) -> pa.Array:
    size = table.num_rows * spec.raw_size
    return columns.text(table, spec) if _has(table, spec) else pa.nulls(size, pa.large_binary())


def _condensed_text(table: pa.Table, group: Specs) -> tuple[tf.Tensor, dict[str, np.ndarray]]:
    """The features' values, padded to one length, and each row's place in the results."""
    condensed = [spec.condense(_strings(table, spec)) for spec in group]
    length = max(len(text) for text, _ in condensed)
    padded = [
        part for text, _ in condensed for part in (text, pa.nulls(length - len(text), text.type))
    ]
    places = {
        name: rows
        for spec, (_, rows) in zip(group, condensed, strict=True)
        for name in spec.outputs
        if rows is not None
    }
    # So few values are faster as Python objects than through two operations of TensorFlow.
    values = pa.concat_arrays(padded).fill_null(MISSING_TEXT).to_numpy(zero_copy_only=False)
    return tf.constant(values.reshape(len(group), -1)), places


def _spread(condensed: np.ndarray, places: np.ndarray) -> np.ndarray:
    parts = condensed.reshape(len(condensed) * places.shape[1], -1)
    return parts.take(places, axis=0).reshape(len(places), -1)


def _raw_tensors(table: pa.Table, group: Specs) -> dict[str, tf.Tensor]:
    first, rows = group[0], table.num_rows
    shape = (len(group), rows, *first.raw_shape)

    def stacked(read: Callable[..., Any], dtype: str, shape: tuple[int, ...]) -> tf.Tensor:
        values = np.zeros(shape, dtype)
        for own, spec in zip(values, group, strict=True):
            if _has(table, spec) and (found := read(table, spec)) is not None:
                own[...] = found.reshape(own.shape)
        return tf.constant(values)

    tensors = {}
    if first.max_length:
        tensors[length_name(first.name)] = stacked(columns.lengths, "int64", shape[:2])
    if first.takes_flag:
        tensors[flag_name(first.name)] = stacked(columns.find_nulls, "bool", shape)
    if first.raw_dtype != "string":
        return tensors | {first.name: stacked(columns.numbers, first.raw_dtype, shape)}
    text = pa.concat_arrays([_strings(table, spec).cast(pa.large_binary()) for spec in group])
    return tensors | {first.name: tf.reshape(_text(text), shape)}
