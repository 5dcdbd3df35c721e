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
from beam_jobs.transforms.encodings.fitting import Learned
from beam_jobs.transforms.encodings.moments import SUMMARY, Moments
from beam_jobs.transforms.encodings.specs import FeatureSpec, Scaling, Specs

FILE_NAME = "statistics.json"
SERIES_FILE_NAME = "series_statistics.arrow"  # in the transform's folder
KEY = "key"


@dataclass(frozen=True)
class Statistics:
    """One feature's statistics. Numbers have an entry per element, in raw units or `log`'s."""

    definition: dict[str, Any]  # what a job must say of the feature to reuse the transform
    vocabulary: list[str] | None = None  # in slot order
    counts: list[int] | None = None
    mean: list[float] | None = None
    deviation: list[float] | None = None
    min: list[float] | None = None
    max: list[float] | None = None
    scaling: dict[str, list[float]] | None = None  # the parts of a `Scaling`; since format 3

    def restore(self, spec: FeatureSpec, by_series: pa.Table | None = None) -> FeatureSpec:
        """`spec` as it was fitted. Without `by_series` it has only the overall scaling."""
        if self.vocabulary is not None:
            tokens = tuple(text.encode(errors="surrogateescape") for text in self.vocabulary)
            spec = dataclasses.replace(spec, vocabulary=tokens)
        if self.mean is None:
            return spec
        names = Scaling._fields if self.scaling else SUMMARY
        if by_series is not None and spec.series_inputs:
            parts = {name: _matrix(by_series[f"{spec.name}/{name}"]) for name in names}
        else:
            parts = {name: np.array([(self.scaling or vars(self))[name]]) for name in names}
        if self.scaling:
            return dataclasses.replace(spec, scaling=Scaling(**parts))
        scaling = spec.scaling_of(Moments.of_summary(parts), borrows=False)
        return dataclasses.replace(spec, scaling=scaling)


def _matrix(lists: pa.ChunkedArray) -> np.ndarray:
    return lists.chunk(0).values.to_numpy().reshape(len(lists), -1)


def as_text(tokens: Any) -> list[str]:
    return [token.decode(errors="surrogateescape") for token in tokens]


def describe(learned: Learned, definitions: Mapping[str, dict[str, Any]]) -> dict[str, Statistics]:
    described = {}
    for spec in learned.specs:
        numbers: dict[str, Any] = {}
        if spec.scaling:
            summary = learned.moments[spec.name][-1].summary
            numbers = {name: part.tolist() for name, part in summary.items()}
            numbers["scaling"] = {
                n: part[-1].tolist() for n, part in spec.scaling._asdict().items()
            }
        vocabulary = None if spec.vocabulary is None else as_text(spec.vocabulary)
        counts = learned.counts.get(spec.name)
        described[spec.name] = Statistics(definitions[spec.name], vocabulary, counts, **numbers)
    return described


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


def series_to_bytes(learned: Learned) -> bytes:
    """A row for each key, with a column `FEATURE/part` of one entry per element.

    The last row has no key, and the statistics for all keys that are not in the table.
    """
    assert learned.series_keys is not None
    columns = {KEY: pa.concat_arrays([learned.series_keys, pa.nulls(1, pa.large_binary())])}
    for spec in learned.specs:
        if spec.series_inputs and spec.scaling:
            for name, part in (learned.moments[spec.name].summary | spec.scaling._asdict()).items():
                lists = pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1])
                columns[f"{spec.name}/{name}"] = lists
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def read_series(transform_folder: str) -> pa.Table:
    path = storage.join(transform_folder, SERIES_FILE_NAME)
    with damage.reading(path):
        return pa.ipc.open_file(storage.read(path)).read_all()


def restore(specs: Specs, found: Mapping[str, Statistics], transform_folder: str) -> Learned:
    """The features as they were fitted, with the scalings of all their series."""
    is_by_series = any(spec.series_inputs and found[spec.name].mean for spec in specs)
    by_series = read_series(transform_folder) if is_by_series else None
    keys = None if by_series is None else by_series[KEY].combine_chunks()[:-1]
    return Learned([found[spec.name].restore(spec, by_series) for spec in specs], keys)
