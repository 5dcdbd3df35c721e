"""Raw rows to the values that records store, by a fitted transform or by its twin in NumPy."""

import dataclasses
import functools
import importlib.util
import json
import os
import tempfile
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from beam_jobs import config, storage
from beam_jobs.dataset import statistics
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.errors import DataError, JobError
from beam_jobs.transforms.encodings import columns
from beam_jobs.transforms.encodings.fitting import Learned
from beam_jobs.transforms.encodings.specs import FeatureSpec, Specs, flag_name, length_name

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.graph import Graph

TRANSFORM = "transform"
SERVING = "serving"
SAVED_MODEL = "transform_fn"  # where tf.Transform keeps the graph inside its output
GROUPS = "groups.json"  # the features that the graph takes together; since format 2

_GRAPH_BATCH_VALUES = 1 << 22  # of the widest feature

Values: TypeAlias = np.ndarray | pa.Array  # [rows, elements]; or rows x elements strings


class Encoder:
    """Turns raw rows into the values that records store.

    `load_graph` is called once a feature needs the graph; with `has_twin`, few do.
    """

    def __init__(
        self,
        learned: Learned,
        features: Mapping[str, Feature],
        load_graph: Callable[[], "Graph"],
        has_twin: bool,
    ) -> None:
        self.specs, self._series_keys = learned.specs, learned.series_keys
        self.features = {name: each for name, each in features.items() if not each.target_of}
        self._graph, self._has_twin = functools.cache(load_graph), has_twin
        self._pixel_names = {n for n, each in self.features.items() if each.is_stored_as_pixels}

    @classmethod
    def of_dataset(cls, folder: str, manifest: Manifest) -> "Encoder":
        """The encoder of a written dataset. It imports TensorFlow only for what has no twin."""
        if not manifest.transform_sha256:
            raise JobError(f"{folder} had no rows to fit a transform on, so it cannot encode any.")
        transform = storage.join(folder, manifest.transform)
        found = statistics.read_statistics(storage.join(folder, manifest.statistics))
        specs = [spec_of(manifest, name, each.definition) for name, each in found.items()]
        learned = statistics.restore(specs, found, transform)

        def load() -> "Graph":
            if not importlib.util.find_spec("tensorflow"):
                raise JobError(
                    "Images, boards, several `oov_buckets` and a preprocessing_fn are encoded by "
                    "the dataset's saved graph. Run `pip install tensorflow`."
                )
            with tempfile.TemporaryDirectory() as copy:  # TensorFlow reaches few stores and paths
                storage.copy_folder(transform, copy)
                return load_graph(copy, learned.specs, bool(manifest.preprocessing_fn_sha256))

        return cls(learned, manifest.features, load, has_twin=True)

    def encode(self, table: pa.Table, names: Collection[str] | None = None) -> dict[str, Values]:
        """The stored values of all features but the targets, or of those that `names` has."""
        wanted = {name for name in self.features if names is None or name in names}
        specs = [spec for spec in self.specs if not wanted.isdisjoint(spec.outputs)]
        values: dict[str, Values] = {s.name: _copy(table, s) for s in specs if s.is_copied}
        values |= {s.name: self._pixels(table, s) for s in specs if s.name in self._pixel_names}
        if self._has_twin:
            twins = [spec for spec in specs if not (spec.name in values or spec.needs_graph)]
            series = self.find_series(table) if any(s.series_inputs for s in twins) else None
            for spec in twins:
                values |= {n: self._shaped(n, v) for n, v in _twin(table, spec, series).items()}
        if rest := wanted - values.keys():
            values |= self._by_graph(table, rest)
        for spec in specs:
            # The graph saw the values that were filled forward, and not that they were missing.
            if spec.flag_missing and spec.fill == "previous":
                missing = columns.find_missing(table, spec)
                if missing is not None:
                    values[flag_name(spec.name)] = missing
        return {name: values[name] for name in self.features if name in wanted}

    @functools.cached_property
    def _rows_of_keys(self) -> dict[bytes, int]:
        keys = () if self._series_keys is None else self._series_keys.to_pylist()
        return {key: row for row, key in enumerate(keys)}

    def find_keys(self, keys: pa.Array) -> np.ndarray:
        """The row of the scalings for each joined key; -1, the overall one, if it has none."""
        rows = self._rows_of_keys
        return np.array([rows.get(key, -1) for key in keys.to_pylist()], np.int64)

    def find_series(self, table: pa.Table) -> np.ndarray:
        parts, places = columns.distinct_keys(table)
        return self.find_keys(columns.join_keys(parts))[places]

    def _pixels(self, table: pa.Table, spec: FeatureSpec) -> np.ndarray:
        values = columns.numbers(table, spec)
        stored = self.features[spec.name].stored
        with np.errstate(invalid="ignore"):
            pixels = values.astype(stored.dtype, copy=False)
        if pixels is not values and (is_changed := pixels != values).any():
            raise DataError(
                f"features.{spec.name} is stored as bytes, as its first rows were, but a later row "
                f"has {values[is_changed][0]}. To store any number, set `dtype: float32`."
            )
        # A last 1 tells standardized pixels from padding.
        return np.insert(pixels, spec.raw_size, 1, 1) if stored.size > spec.raw_size else pixels

    def _shaped(self, name: str, values: np.ndarray) -> Values:
        feature = self.features[name]
        if feature.dtype == "string":
            return pa.array(values.reshape(-1), pa.large_binary())
        return values.astype(_dtype(feature), copy=False).reshape(-1, feature.stored.size)

    def _by_graph(self, table: pa.Table, names: Collection[str]) -> dict[str, Values]:
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for part in columns.slices(table, self._graph_rows, self._graph().spelled_out):
            outputs = self._graph().apply(part, self._pixel_names)
            for name, own in pieces.items():
                if (count := len(outputs[name])) != part.num_rows:
                    raise JobError(
                        f"preprocessing_fn: {name!r} has {count} values for {part.num_rows} rows."
                    )
                own.append(outputs[name])
        return {
            name: self._shaped(
                name, own[0] if len(own) == 1 else np.concatenate(own or [np.zeros(0)])
            )
            for name, own in pieces.items()
        }

    @functools.cached_property
    def _graph_rows(self) -> int:
        """How many rows go through the graph at once."""
        stored = max(feature.stored.size for feature in self.features.values())
        return max(1, _GRAPH_BATCH_VALUES // max(stored, *(spec.raw_size for spec in self.specs)))


def spec_of(manifest: Manifest, name: str, definition: Mapping) -> FeatureSpec:
    """A feature of a dataset's job as it was before the fit, given its `definition`."""
    zone = manifest.job.get("input", {}).get("timezone")
    spec = config.Feature.model_validate(manifest.job["features"][name]).encoding_in(zone)
    return dataclasses.replace(
        spec,
        name=name,
        raw_dtype=definition.get("raw_dtype", spec.raw_dtype),
        raw_shape=tuple(definition.get("raw_shape", ())),
        decode=definition.get("decode"),
        series_inputs=tuple(definition.get("scale_by", ())),
    )


def load_graph(transform_folder: str, specs: Specs, has_user_function: bool) -> "Graph":
    """The graph in a temporary copy of a transform's folder."""
    from beam_jobs.transforms.encodings.graph import Graph

    path, by_name = os.path.join(transform_folder, GROUPS), {spec.name: spec for spec in specs}
    names = json.loads(storage.read(path)) if storage.stat(path) else [[name] for name in by_name]
    groups = [[by_name[name] for name in group] for group in names]
    return Graph(os.path.join(transform_folder, SAVED_MODEL), groups, has_user_function)


def _copy(table: pa.Table, spec: FeatureSpec) -> Values:
    return columns.text(table, spec) if spec.dtype == "string" else columns.numbers(table, spec)


def _twin(table: pa.Table, spec: FeatureSpec, series: np.ndarray | None) -> dict[str, np.ndarray]:
    """What the graph gives for one feature."""
    missing, padding = columns.find_nulls(table, spec), columns.find_padding(table, spec)
    if spec.raw_dtype == "string":
        values, places = columns.distinct(columns.text(table, spec))
        stored = spec.encode_text(values)[places]
    else:
        stored = spec.encode_numbers(columns.numbers(table, spec), missing, series)
    flags = np.zeros((table.num_rows, spec.raw_size), bool) if missing is None else missing
    results = {}
    if padding is not None:
        blank = np.asarray(spec.index_depth or 0, stored.dtype)
        stored, flags = np.where(padding, blank, stored.reshape(padding.shape)), flags & ~padding
        results[length_name(spec.name)] = columns.lengths(table, spec).clip(0, spec.max_length)
    if spec.flag_missing:
        results[flag_name(spec.name)] = flags
    return results | {spec.name: stored}


def _dtype(feature: Feature) -> np.dtype:
    if feature.stored.depth is not None:
        return np.min_scalar_type(feature.stored.depth)
    return np.dtype(object if feature.dtype == "string" else feature.dtype)
