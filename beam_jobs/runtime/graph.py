"""The fitted tf.Transform graph on a worker: loaded once, and fed from blocks."""

import json
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from beam_jobs import blocks, storage
from beam_jobs.blocks import archives, features
from beam_jobs.dataset import statistics
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFile
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings.specs import MISSING_TEXT, FeatureSpec, flag_name, length_name

TRANSFORM = "transform"
SERVING = "serving"
SAVED_MODEL = "transform_fn"  # where tf.Transform keeps the graph inside its output
GROUPS = "groups.json"  # the features that the graph's `stacked_fn` takes together


class Graph:
    """`specs` are the fitted ones."""

    def __init__(self, folder: str, model: Any, specs: Sequence[FeatureSpec]) -> None:
        self._model = model
        self.specs = {spec.name: spec for spec in specs}
        own = os.path.join(folder, TRANSFORM)
        self._is_stacked = hasattr(model, "stacked_fn")  # a reused transform may be older
        self._groups = [[spec] for spec in specs]
        if self._is_stacked:
            listed = json.loads(storage.read(os.path.join(own, GROUPS)))
            self._groups = [[self.specs[name] for name in names] for names in listed]
        self.series_keys: frozenset[bytes] = frozenset()  # those with statistics of their own
        if any(spec.series_inputs for spec in specs):
            self.series_keys = frozenset(statistics.read_series(own)[statistics.KEY].to_numpy())

    def apply(self, run: Run, table: pa.Table) -> dict[str, np.ndarray]:
        """What is stored for these rows, but for the features that are merely copied."""
        # Our own features are independent of each other, so each may have rows of its own: none
        # if it is copied, and for text what `condense` leaves.
        is_own = not run.user_function
        inputs: dict[str, tf.Tensor] = {}
        rows: dict[str, np.ndarray] = {}
        for group in self._groups:
            first = group[0]
            if is_own and first.is_copied:
                inputs[first.name] = tf.zeros([len(group), 0, *first.raw_shape], first.raw_dtype)
            elif is_own and self._is_stacked and first.encodes_text and not first.raw_shape:
                inputs[first.name], places = _condensed_text(table, group)
                rows |= places
            else:
                inputs |= _raw_tensors(table, group)
        keys = [_text(column) for column in features.key_columns(run, table)]
        # Each worker has a core already, so handing operations to other threads only costs time.
        # The user's function may use operations that need them.
        executor = "SINGLE_THREADED_EXECUTOR" if is_own else None
        with tf.device("CPU"), tf.experimental.function_executor_type(executor):
            outputs = self._call(inputs, keys)
        for spec in self.specs.values():
            if spec.index_depth is not None:
                outputs[spec.name] = outputs[spec.name].astype(np.min_scalar_type(spec.index_depth))
        return outputs | {name: _spread(outputs[name], places) for name, places in rows.items()}

    def _call(self, inputs: dict[str, tf.Tensor], keys: list[tf.Tensor]) -> dict[str, np.ndarray]:
        if not self._is_stacked:
            results = self._model.transform_fn({name: each[0] for name, each in inputs.items()})
            return {name: np.asarray(each) for name, each in results.items()}
        outputs = {n: np.asarray(each) for n, each in self._model.trusting_fn(inputs, keys).items()}
        for group in self._groups:
            for names in zip(*(spec.outputs for spec in group), strict=True):
                outputs.update(zip(names, outputs[names[0]], strict=True))
        return outputs


def _text(text: pa.Array) -> tf.Tensor:
    """Cut from one long string, since a Python object for each value would hold the GIL."""
    data, bounds = flat_bytes(text.fill_null(MISSING_TEXT) if text.null_count else text)
    return tf.raw_ops.Substr(input=data.tobytes(), pos=bounds[:-1], len=np.diff(bounds))


def _condensed_text(
    table: pa.Table, group: Sequence[FeatureSpec]
) -> tuple[tf.Tensor, dict[str, np.ndarray]]:
    """The features' values, padded to one length, and each row's place in the results."""
    condensed = [spec.condense(blocks.column(table, feature_column(spec.name))) for spec in group]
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


def _raw_tensors(table: pa.Table, group: Sequence[FeatureSpec]) -> dict[str, tf.Tensor]:
    first, columns = group[0], [feature_column(spec.name) for spec in group]
    shape = (len(group), table.num_rows, *first.raw_shape)
    tensors = {}
    if first.max_length:
        tensors[length_name(first.name)] = tf.constant(features.lengths(table, first)[None])
    if first.raw_dtype == "string":
        text = pa.concat_arrays([features.text_values(table, spec) for spec in group])
        return tensors | {first.name: tf.reshape(_text(text), shape)}
    values, missing = zip(*(blocks.numbers(table, name) for name in columns), strict=True)
    if first.takes_flag:
        none = np.zeros(values[0].shape, bool)
        flags = np.stack([none if each is None else each for each in missing])
        tensors[flag_name(first.name)] = tf.constant(flags.reshape(shape))
    stacked = values[0] if len(group) == 1 else np.stack(values)
    return tensors | {first.name: tf.constant(stacked.reshape(shape))}


_lock = threading.Lock()
_latest: dict[WorkFile, Graph] = {}


def keep(archive: WorkFile, graph: Graph) -> None:
    """Spares this process the loading of a graph that it has just made."""
    _latest.clear()
    _latest[archive] = graph


def load_graph(run: Run, archive: WorkFile) -> Graph:
    with _lock:
        graph = _latest.get(archive)
        if graph is None:
            with archives.unpacked(run.work, archive) as folder, tf.device("CPU"):
                model = tf.saved_model.load(os.path.join(folder, TRANSFORM, SAVED_MODEL))
                learned = statistics.read_statistics(os.path.join(folder, statistics.FILE_NAME))
                graph = Graph(folder, model, [learned[s.name].restore(s) for s in run.specs])
            keep(archive, graph)
        return graph
