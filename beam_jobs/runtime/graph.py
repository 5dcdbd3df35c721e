"""The fitted tf.Transform graph on a worker: loaded once, and fed from blocks."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from beam_jobs import blocks
from beam_jobs.blocks import archives
from beam_jobs.dataset import statistics
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from transforms.arrays.text import flat_bytes
from transforms.features.specs import MISSING_TEXT, FeatureSpec, flag_name

TRANSFORM = "transform"
SERVING = "serving"
SAVED_MODEL = "transform_fn"  # where tf.Transform keeps the graph inside its output


class SavedTransform:
    """A SavedModel that tf.Transform wrote."""

    def __init__(self, folder: str) -> None:
        with tf.device("CPU"):
            self.model = tf.saved_model.load(folder)
        self._function = self.model.transform_fn

    @property
    def inputs(self) -> dict[str, tf.TensorSpec]:
        return dict(self._function.structured_input_signature[0][0])

    @property
    def outputs(self) -> dict[str, Any]:
        return dict(self._function.structured_outputs)

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(self._function(dict(inputs)))


class Graph:
    def __init__(self, folder: str, transform: SavedTransform | None = None) -> None:
        self._transform = transform or SavedTransform(os.path.join(folder, TRANSFORM, SAVED_MODEL))
        self._no_rows = {
            name: tf.zeros([0, *spec.shape[1:]], spec.dtype)
            for name, spec in self._transform.inputs.items()
        }
        self._vocabularies: dict[str, pa.Array] = {}
        self._statistics = statistics.read_statistics(os.path.join(folder, statistics.FILE_NAME))

    def apply(self, run: Run, table: pa.Table) -> dict[str, np.ndarray]:
        if run.user_function:  # it may read any feature, and use any kind of operation
            return self._call(_raw_tensors(table, run.specs), executor=None)
        # Our own features are independent of each other, so each may have rows of its own: none
        # if it is merely copied, and for a vocabulary only the distinct values.
        tensors = dict(self._no_rows)
        rows: dict[str, np.ndarray] = {}
        for spec in run.specs:
            if spec.has_vocabulary and not spec.raw_shape:
                distinct = blocks.column(table, feature_column(spec.name)).dictionary_encode(
                    "encode"
                )
                tensors[spec.name] = _text_tensor(distinct.dictionary, (-1,))
                names = [spec.name, *[flag_name(spec.name)] * spec.flag_missing]
                rows |= dict.fromkeys(names, distinct.indices.to_numpy())
            elif not spec.is_copied:
                tensors |= _raw_tensors(table, [spec])
        # Each worker has a core already, so handing operations to other threads only costs time.
        outputs = self._call(tensors, executor="SINGLE_THREADED_EXECUTOR")
        return outputs | {name: outputs[name].take(each, axis=0) for name, each in rows.items()}

    def _call(self, inputs: Mapping[str, tf.Tensor], executor: str | None) -> dict[str, np.ndarray]:
        with tf.experimental.function_executor_type(executor):
            return {name: np.asarray(value) for name, value in self._transform(inputs).items()}

    def vocabulary(self, feature: str) -> pa.Array:
        if feature not in self._vocabularies:
            tokens = self._statistics[feature].tokens
            self._vocabularies[feature] = pa.array(tokens, pa.large_binary())
        return self._vocabularies[feature]


def _raw_tensors(table: pa.Table, specs: Sequence[FeatureSpec]) -> dict[str, tf.Tensor]:
    tensors = {}
    for spec in specs:
        name, shape = feature_column(spec.name), (table.num_rows, *spec.raw_shape)
        if spec.raw_dtype == "string":
            tensors[spec.name] = _text_tensor(blocks.elements(table, name), shape)
            continue
        values, missing = blocks.numbers(table, name)
        tensors[spec.name] = tf.constant(values.reshape(shape))
        if spec.takes_flag:
            flags = np.zeros(shape, bool) if missing is None else missing.reshape(shape)
            tensors[flag_name(spec.name)] = tf.constant(flags)
    return tensors


def _text_tensor(text: pa.Array, shape: tuple[int, ...]) -> tf.Tensor:
    """Cut from one long string, since a Python object for each value would hold the GIL."""
    data, bounds = flat_bytes(text.fill_null(MISSING_TEXT) if text.null_count else text)
    values = tf.raw_ops.Substr(input=data.tobytes(), pos=bounds[:-1], len=np.diff(bounds))
    return values if len(shape) == 1 else tf.reshape(values, shape)


_lock = threading.Lock()
_latest: dict[str, Graph] = {}


def keep(archive: str, graph: Graph) -> None:
    """Spares this process the loading of a graph that it has just made."""
    _latest.clear()
    _latest[archive] = graph


def load_graph(run: Run, archive: str) -> Graph:
    with _lock:
        graph = _latest.get(archive)
        if graph is None:
            with archives.unpacked(run, archive) as folder:
                graph = Graph(folder)
            keep(archive, graph)
        return graph
