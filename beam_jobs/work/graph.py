"""The fitted tf.Transform graph on a worker: loaded once, and fed from blocks."""

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from beam_jobs.dataset import statistics
from beam_jobs.formats import feature_column
from beam_jobs.work import archives, blocks
from beam_jobs.work.run import Run
from transforms.specs import MISSING_TEXT, FeatureSpec, flag_name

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
        # A restored function knows its inputs by their place alone: in the order of their names.
        return dict(self._function(*(inputs[name] for name in sorted(inputs))))


class Graph:
    def __init__(self, folder: str, transform: SavedTransform | None = None) -> None:
        self._transform = transform or SavedTransform(os.path.join(folder, TRANSFORM, SAVED_MODEL))
        self._no_rows = {
            name: tf.zeros([0, *spec.shape[1:]], spec.dtype)
            for name, spec in self._transform.inputs.items()
        }
        self._statistics = statistics.read_statistics(os.path.join(folder, statistics.FILE_NAME))

    def apply(self, table: pa.Table, specs: Sequence[FeatureSpec]) -> dict[str, tf.Tensor]:
        """Transforms the features in `specs`. The others get no rows, and so cost nothing."""
        with tf.device("CPU"):
            fed = {name: tf.convert_to_tensor(v) for name, v in raw_arrays(table, specs).items()}
            return self._transform(self._no_rows | fed)

    @functools.cache  # noqa: B019  there is one graph per process
    def vocabulary(self, feature: str) -> pa.Array:
        return pa.array(self._statistics[feature].tokens, pa.large_binary())


def raw_arrays(table: pa.Table, specs: Sequence[FeatureSpec]) -> dict[str, np.ndarray]:
    arrays = {}
    for spec in specs:
        name, shape = feature_column(spec.name), (table.num_rows, *spec.raw_shape)
        if spec.raw_dtype == "string":
            text = blocks.elements(table, name).fill_null(MISSING_TEXT)
            arrays[spec.name] = text.to_numpy(zero_copy_only=False).reshape(shape)
            continue
        values, missing = blocks.numbers(table, name)
        arrays[spec.name] = values.reshape(shape)
        if spec.takes_flag:
            flags = np.zeros(shape, bool) if missing is None else missing.reshape(shape)
            arrays[flag_name(spec.name)] = flags
    return arrays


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
