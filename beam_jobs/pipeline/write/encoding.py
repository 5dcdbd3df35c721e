"""Raw rows to the values that records store, through the fitted graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks.features import find_missing
from beam_jobs.dataset.manifest import Feature
from beam_jobs.errors import JobError
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFile
from beam_jobs.runtime.graph import load_graph
from beam_jobs.transforms.encodings.specs import FeatureSpec, flag_name

_GRAPH_BATCH_VALUES = 1 << 22  # per feature; a call of the graph costs a millisecond, with the GIL


@dataclass(frozen=True)
class Encoded:
    """The stored values of one feature, by row."""

    values: np.ndarray | pa.Array  # [rows, elements]; or for strings, rows x elements of them
    feature: Feature

    def take(self, rows: np.ndarray) -> np.ndarray | pa.Array:
        """The values of `rows`, where a negative row is padding."""
        is_absent = rows < 0
        if isinstance(self.values, pa.Array):
            size = self.feature.stored.size
            cells = (rows[:, None] * size + np.arange(size)).reshape(-1)
            return self.values.take(pa.array(cells, mask=np.repeat(is_absent, size)))
        taken = self.values.take(rows, axis=0)
        if is_absent.any():
            taken[is_absent] = self.feature.stored.depth or 0
        return taken


def encode(
    run: Run, archive: WorkFile, table: pa.Table, features: Mapping[str, Feature]
) -> dict[str, Encoded]:
    """Every feature but the targets, which are other rows of these."""
    copied = {spec.name: _copy(table, spec) for spec in run.specs if spec.is_copied}
    computed = {n: f for n, f in features.items() if n not in copied and f.target_of is None}
    values = copied | (_transform(run, archive, table, computed) if computed else {})
    for spec in run.specs:
        if spec.flag_missing and spec.fill == "previous":  # the graph saw the filled values
            values[flag_name(spec.name)] = find_missing(table, spec)
    return {name: Encoded(each, features[name]) for name, each in values.items()}


def _copy(table: pa.Table, spec: FeatureSpec) -> np.ndarray | pa.Array:
    name = feature_column(spec.name)
    return (
        blocks.elements(table, name) if spec.dtype == "string" else blocks.numbers(table, name)[0]
    )


def _transform(
    run: Run, archive: WorkFile, table: pa.Table, features: Mapping[str, Feature]
) -> dict[str, np.ndarray | pa.Array]:
    graph = load_graph(run, archive)
    fed = [spec for spec in run.specs if run.user_function or not spec.is_copied]
    arrays = {n: np.empty((table.num_rows, f.stored.size), _dtype(f)) for n, f in features.items()}
    widest = max(*(f.stored.size for f in features.values()), *(spec.raw_size for spec in fed))
    step = max(1, _GRAPH_BATCH_VALUES // widest)
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        outputs = graph.apply(run, part)
        for name, array in arrays.items():
            result = outputs[name]
            if len(result) != part.num_rows:
                raise JobError(
                    f"preprocessing_fn: {name!r} has {len(result)} values for {part.num_rows} rows."
                )
            result = result.view(np.float64) if array.dtype == np.float64 else result
            array[start : start + step] = result.reshape(part.num_rows, -1)
    return {
        name: pa.array(array.reshape(-1), pa.large_binary()) if array.dtype == object else array
        for name, array in arrays.items()
    }


def _dtype(feature: Feature) -> np.dtype:
    if feature.stored.depth is not None:
        return np.min_scalar_type(feature.stored.depth)
    return np.dtype(object if feature.dtype == "string" else feature.dtype)
