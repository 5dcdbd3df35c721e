"""What was learned from the train split, in a form that needs no TensorFlow.

statistics.json has it for each feature, and an Arrow file for each key of `scale_by: series`.
"""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.transforms.encodings.moments import SUMMARY, Moments
from beam_jobs.transforms.encodings.specs import FeatureSpec

FILE_NAME = "statistics.json"
SERIES_FILE_NAME = "series_statistics.arrow"  # in the transform's folder
KEY = "key"


@dataclass(frozen=True)
class Statistics:
    """Of one feature. The numbers have one entry per element, and are of the raw values."""

    definition: dict[str, Any]  # what a job must say of the feature to reuse the transform
    vocabulary: list[str] | None = None  # in slot order
    counts: list[int] | None = None
    mean: list[float] | None = None
    deviation: list[float] | None = None
    min: list[float] | None = None
    max: list[float] | None = None

    @classmethod
    def of(
        cls, spec: FeatureSpec, definition: dict[str, Any], counts: list[int] | None
    ) -> "Statistics":
        summary = spec.moments.summary if spec.moments else {}
        texts = spec.vocabulary and [
            each.decode(errors="surrogateescape") for each in spec.vocabulary
        ]
        numbers = {part: values.tolist() for part, values in summary.items()}
        return cls(definition, texts or None, counts, **numbers)

    def restore(self, spec: FeatureSpec) -> FeatureSpec:
        """`spec` as it was fitted, but for the statistics of each series."""
        tokens = tuple(text.encode(errors="surrogateescape") for text in self.vocabulary or ())
        moments = Moments.of_summary(vars(self)) if self.mean else None
        return dataclasses.replace(spec, vocabulary=tokens or None, moments=moments)


def to_json(by_feature: Mapping[str, Statistics]) -> bytes:
    document = {
        name: {key: value for key, value in vars(entry).items() if value is not None}
        for name, entry in by_feature.items()
    }
    return json.dumps(document).encode()


def read_statistics(path: str) -> dict[str, Statistics]:
    known = {field.name for field in dataclasses.fields(Statistics)}
    with damage.reading(path):
        return {
            name: Statistics(**{key: value for key, value in entry.items() if key in known})
            for name, entry in json.loads(storage.read(path)).items()
        }


def series_table(keys: pa.Array, by_feature: Mapping[str, Mapping[str, np.ndarray]]) -> pa.Table:
    """A row for each key, with a column `FEATURE/part` of one entry per element."""
    columns = {
        f"{name}/{part}": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, parts in by_feature.items()
        for part, values in parts.items()
    }
    return pa.table({KEY: keys, **columns})


def series_parts(table: pa.Table, name: str, parts: tuple[str, ...]) -> dict[str, np.ndarray]:
    lists = {part: table[f"{name}/{part}"].combine_chunks() for part in parts}
    return {
        part: each.flatten().to_numpy().reshape(-1, each.type.list_size)
        for part, each in lists.items()
    }


def series_to_bytes(keys: pa.Array, specs: list[FeatureSpec]) -> bytes:
    """Its last row has no key, and the statistics for all keys that are not in it."""
    summaries = {spec.name: spec.series_moments.summary for spec in specs if spec.series_moments}
    table = series_table(pa.concat_arrays([keys, pa.nulls(1, keys.type)]), summaries)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def read_series(transform_folder: str) -> pa.Table:
    path = storage.join(transform_folder, SERIES_FILE_NAME)
    with damage.reading(path):
        return pa.ipc.open_file(storage.read(path)).read_all()


def series_moments(table: pa.Table, name: str) -> Moments:
    return Moments.of_summary(series_parts(table, name, SUMMARY))
