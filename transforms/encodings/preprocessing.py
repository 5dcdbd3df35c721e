"""The preprocessing function that tf.Transform fits and traces: our features, and the user's."""

import functools
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from beam_jobs.transforms.arrays.text import WHOLE_WITH_POINT
from beam_jobs.transforms.encodings import counting, stacks
from beam_jobs.transforms.encodings.columns import KEY_SEPARATOR
from beam_jobs.transforms.encodings.fitting import Learned
from beam_jobs.transforms.encodings.plain import plain_text
from beam_jobs.transforms.encodings.specs import (
    FeatureSpec,
    Specs,
    flag_name,
    group_alike,
    series_inputs,
)
from beam_jobs.transforms.encodings.stacks import Groups, Stack, Tensors

# tf.Transform leaves out the results that depend on an input it was not given. Up to this many
# features are therefore kept apart, so that any of them can be transformed without the others.
MOST_KEPT_APART = 64
_FLOAT32_STEPS_PER_DEVIATION = 100
_SHAPE_OPERATIONS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_EACH_BYTE = np.array([bytes([byte]) for byte in range(256)], object)


def preprocess(
    inputs: Tensors,
    specs: Specs,
    analyze: Callable[[], str],
    read: Callable[[str], Learned],
    user_function: Callable[[Tensors], Tensors] | None,
) -> Tensors:
    """From raw features to features as records store them.

    All our features share one analysis, since each of tf.Transform's own analyzers costs seconds.
    `analyze` gives a folder with the vocabulary files and statistics, which `read` understands. It
    gives no name until the analysis is done, and none if there were no rows to learn from.
    """
    for number, name in counting.listing_files(specs).items():
        tft.annotate_asset(specs[number].name, name)
    folder = analyze()
    encodings = _Encodings(read(folder), folder) if folder else None
    # After ours, so that a `vocab_filename` that is also a feature's name means the user's. And
    # tf.Transform would refuse our vocabulary files while one of the user's is yet to be written.
    added = user_function(inputs) if user_function else {}
    if not encodings:  # so no one-hot has a width
        # TensorFlow would trace a model's only function once more, as its default signature.
        _keep(lambda: tf.function(lambda: 0, input_signature=[], autograph=False), "idle")
        return added or {"nothing": next(iter(inputs.values()))}
    encodings.save_stacked()
    return {**added, **encodings.by_name(inputs)}


def run_analyzer(analyzer: Any) -> str:
    """The folder that a PTransform gives. Until that has run, its result is a placeholder."""
    (analyzed,) = tft.experimental.ptransform_analyzer(
        [tf.constant(0)], analyzer, [tf.string], [[]], name="features"
    )
    return (tf.get_static_value(analyzed) or b"").decode()


def _keep(make: Callable[[], Any], name: str | None = None) -> Any:
    """Makes an object that is saved with the transform."""
    return tft.make_and_track_object(make, name)


class _Encodings:
    """The graph of the fitted features, around the tables and scalings that all share."""

    def __init__(self, learned: Learned, folder: str) -> None:
        self._specs, self._groups = learned.specs, group_alike(learned.specs)
        self._numbers = {spec.name: number for number, spec in enumerate(learned.specs)}
        self._key_count = len(learned.series_keys or ())
        folder = os.path.join(folder, tf.saved_model.ASSETS_DIRECTORY)
        for name in counting.listing_files(learned.specs).values():
            _keep(functools.partial(tf.saved_model.Asset, os.path.join(folder, name)))

        self._tables: dict[int, tuple[Callable[[tf.Tensor], tf.Tensor], int]] = {}
        sizes = [*(len(spec.vocabulary or ()) for spec in learned.specs), self._key_count]
        for name, numbers in counting.lookup_files(learned.specs, self._key_count > 0).items():
            table, line = _trace_table(os.path.join(folder, name)), 0
            for number in numbers:
                self._tables[number] = table, line
                line += sizes[number] + 1

        self._by_series: dict[tuple[str, str], tf.Tensor] = {}
        self._places = {
            spec.name: (group, place) for group in self._groups for place, spec in enumerate(group)
        }

    def save_stacked(self) -> None:
        """Adds two functions to the saved transform, which take stacked inputs of their own types.

        The serving model calls `checking_fn`, and the writer `trusting_fn`. Each also takes the
        distinct series keys, and each row's place among those.
        """
        inputs = {
            name: tf.TensorSpec([len(group), None, *form.shape], form.dtype)
            for group in self._groups
            for name, form in group[0].inputs.items()
        }
        keys = [tf.TensorSpec([None], tf.string) for _ in series_inputs(self._specs)]

        @functools.cache
        def trace(is_trusted: bool) -> Any:
            def stacked_fn(inputs: Tensors, keys: Sequence[tf.Tensor], rows: tf.Tensor) -> Tensors:
                return self._encode(inputs, keys, rows, self._groups, is_trusted)

            function = tf.function(stacked_fn, autograph=False)
            return function.get_concrete_function(inputs, keys, tf.TensorSpec([None], tf.int32))

        _keep(lambda: trace(False), "checking_fn")
        _keep(lambda: trace(any(spec.has_rules for spec in self._specs)), "trusting_fn")

    def by_name(self, given: Tensors) -> Tensors:
        """Encodes features by name, from and to the three types that tf.Transform knows."""
        is_wide = len(self._specs) > MOST_KEPT_APART
        groups = self._groups if is_wide else [[spec] for spec in self._specs]
        inputs = stacks.stack(given, groups)
        for group in groups:
            for name, form in group[0].inputs.items():
                if form.dtype == "float64":
                    inputs[name] = _widen(inputs[name], group)
                inputs[name] = tf.cast(inputs[name], form.dtype)
        keys = [given[name] for name in series_inputs(self._specs)]
        results = self._encode(inputs, keys, None, groups, is_trusted=False)
        for spec in (group[0] for group in groups):
            for name, form in spec.outputs.items():
                results[name] = _as_stored(tf.cast(results[name], form.dtype))
            if spec.pixel_dtype:
                results[spec.name] = _as_stored(_pixels(inputs[spec.name], spec))
        return stacks.unstack(results, groups)

    def _encode(
        self,
        inputs: Tensors,
        keys: Sequence[tf.Tensor],
        rows: tf.Tensor | None,
        groups: Groups,
        is_trusted: bool,
    ) -> dict[str, tf.Tensor]:
        series = self._find_series(keys) if keys else None
        results: dict[str, tf.Tensor] = {}
        for group in groups:
            look_up = functools.partial(self._look_up, [self._numbers[s.name] for s in group])
            scaling = functools.partial(self._scaling, group, series, rows)
            results.update(Stack(group, is_trusted, look_up, scaling).encode(inputs))
        return results

    def _look_up(self, numbers: list[int], text: tf.Tensor, owners: tf.Tensor | None) -> tf.Tensor:
        def by_string(values: np.ndarray) -> tf.Tensor:
            if owners is None:
                return tf.constant(values.reshape(-1, *[1] * (text.shape.rank - 1)))
            return tf.gather(values, owners)

        prefixed = by_string(np.array([*map(counting.prefix, numbers)], object)) + text
        lines = self._tables[numbers[0]][0](tf.reshape(prefixed, [-1]))
        first_lines = by_string(np.array([self._tables[number][1] for number in numbers]))
        return tf.reshape(lines, tf.shape(text)) - first_lines

    def _find_series(self, keys: Sequence[tf.Tensor]) -> tf.Tensor:
        """Each key's row of the scalings; the last if it is unknown."""
        canonical = (tf.strings.regex_replace(column, WHOLE_WITH_POINT, r"\1") for column in keys)
        joined = functools.reduce(lambda a, b: a + KEY_SEPARATOR + b, canonical)
        found = self._look_up([len(self._specs)], joined, None)
        return tf.where(found < 0, np.int64(self._key_count), found)

    def _scaling(
        self, group: Specs, series: tf.Tensor | None, rows: tf.Tensor | None, part: str
    ) -> tf.Tensor:
        if not group[0].series_inputs:
            return tf.constant(_scaling(group, part)[:, None])
        alike = self._places[group[0].name][0]
        if (key := (alike[0].name, part)) not in self._by_series:
            with tf.init_scope():  # so that all functions of the saved transform share one copy
                self._by_series[key] = tf.constant(_scaling(alike, part))
        starts = np.array([[self._places[spec.name][1]] for spec in group]) * (self._key_count + 1)
        if rows is None:
            return tf.gather(self._by_series[key], tf.add(starts, series))
        # A gather pays for each slice that it copies, so a row takes all its features as one.
        by_key = tf.gather(self._by_series[key], tf.add(starts.T, tf.expand_dims(series, 1)))
        return tf.transpose(tf.gather(by_key, rows), [1, 0, *range(2, by_key.shape.rank)])


def _scaling(group: Specs, part: str) -> np.ndarray:
    arrays = [getattr(spec.scaling, part) for spec in group]
    return np.concatenate(arrays).reshape(-1, *group[0].raw_shape)


def _trace_table(path: str) -> Callable[[tf.Tensor], tf.Tensor]:
    """Finds strings in a vocabulary file. It is traced once, so that all callers share a table."""

    def find_lines(tokens: tf.Tensor) -> tf.Tensor:
        for pattern, spelling in counting.ESCAPES:
            tokens = tf.strings.regex_replace(tokens, pattern.decode(), spelling.decode())
        return tft.apply_vocabulary(tokens, path, default_value=-1, file_format="text")

    function = tf.function(find_lines, autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None], tf.string))


def _widen(values: tf.Tensor, group: Specs) -> tf.Tensor:
    """Casts back to float64, unless the rounding to float32 has lost the values' spread."""
    wide = tf.cast(values, tf.float64)
    if not group[0].is_standardized:
        return wide
    units = [spec.scaling.unit[-1] for spec in group if spec.scaling]
    steps = np.reshape(units, (-1, 1, *group[0].raw_shape)) / _FLOAT32_STEPS_PER_DEVIATION
    is_coarse = tf.abs(wide) > steps / np.finfo(np.float32).eps
    message = (
        f"{group[0].name}: tf.Transform rounds its inputs to float32, which is too coarse for "
        "these values. Use the dataset's serving model, which takes float64."
    )
    check = tf.raw_ops.Assert(condition=~tf.reduce_any(is_coarse), data=[message])
    with tf.control_dependencies([check]):
        return tf.identity(wide)


def _pixels(values: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    if spec.has_standardized_pixels:
        flat = tf.reshape(values, [values.shape[0], -1, spec.raw_size])
        values = tf.pad(tf.cast(flat, tf.float32), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    return tf.cast(values, spec.pixel_dtype)


def _as_stored(values: tf.Tensor) -> tf.Tensor:
    """Stacked values as an Example holds them: for a type that it lacks, each row's bytes."""
    if values.dtype in (tf.float32, tf.int64, tf.string):
        return values
    if values.dtype == tf.bool:
        return tf.cast(values, tf.int64)
    size = values.shape[2:].num_elements() * values.dtype.size
    data = tf.reshape(tf.bitcast(values, tf.uint8), [values.shape[0], -1, size])
    return tf.strings.reduce_join(tf.gather(_EACH_BYTE, tf.cast(data, tf.int32)), axis=-1)


def call_user(inputs: Tensors, specs: Specs, function: Callable, taken: Collection[str]) -> Tensors:
    """Gives `function` the raw features in their declared types, and checks what it returns."""
    raw = {spec.name: _for_user(inputs, spec) for spec in specs}
    returned = function(dict(raw))
    if not isinstance(returned, dict):
        raise TypeError(f"it must return a dict of tensors, not {type(returned).__name__}")
    # `outputs = dict(inputs)` is a common start; what is handed back untouched adds nothing.
    added = {name: _checked(name, v) for name, v in returned.items() if v is not raw.get(name)}
    for name in added.keys() & taken:
        raise ValueError(f"it returns {name!r}, a name that the output already has")
    return added


def _for_user(inputs: Tensors, spec: FeatureSpec) -> tf.Tensor:
    values = inputs[spec.name]
    if spec.raw_dtype == "string":
        return plain_text(values)
    if spec.raw_dtype == "float64":
        values = tf.bitcast(inputs[stacks.bits_name(spec.name)], tf.float64)
    if spec.takes_flag and not isinstance(spec.fill, str):  # a missing integer would pass for 0
        values = tf.where(
            inputs[flag_name(spec.name)] > 0, tf.constant(spec.fill, tf.int64), values
        )
    return tf.cast(values, spec.dtype)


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


def inputs_read(function: Any, output: str, counts_shapes: bool = False) -> set[str]:
    """The inputs of a saved transform's function that one of its outputs is computed from."""
    names = sorted(function.structured_input_signature[0][0])
    inputs = {each.op.name: name for each, name in zip(function.inputs, names, strict=False)}
    result = function.outputs[sorted(function.structured_outputs).index(output)]
    seen, waiting = set(), [result.op]
    while waiting:
        operation = waiting.pop()
        if operation.name not in seen and (
            counts_shapes or operation.type not in _SHAPE_OPERATIONS
        ):
            seen.add(operation.name)
            waiting += (each.op for each in operation.inputs)
    return {inputs[name] for name in seen & inputs.keys()}
