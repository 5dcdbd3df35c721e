"""Several datasets, one after another, in which a key has one `series_id` throughout."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import limits, storage
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.cells import Batch, Source, Take, copy_part
from beam_jobs.errors import JobError

SERIES_ID = "series_id"

_PREPARED_BYTES = 16 * limits.MIB


class Series:
    """The keys of all the datasets. They are read on first use, as there may be millions."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = datasets

    def keys(self, ids: np.ndarray) -> list[tuple[str, ...]]:
        from beam_jobs.dataset import series

        if not self._datasets[0].manifest.series:
            raise JobError("The dataset has no series_id: its job has no `samples` or `scale_by`.")
        keys, _ = self._united
        for wrong in ids[(ids < 0) | (ids >= keys.num_rows)][:1]:
            raise JobError(f"There is no series_id {wrong}: they go up to {keys.num_rows - 1}.")
        return series.key_values(keys, ids)

    def renumber(self, batch: Batch, dataset: int) -> Batch:
        """With the ids of all datasets for those of one. The first keeps its own."""
        if not dataset or not self._datasets[dataset].manifest.series:
            return batch
        return batch | {SERIES_ID: self._united[1][dataset][batch[SERIES_ID]]}

    @functools.cached_property
    def _united(self) -> tuple[Any, list[np.ndarray]]:
        from beam_jobs.dataset import series  # a first batch should not wait for Arrow

        tables = [
            series.read_series(storage.join(dataset.folder, name), dataset.manifest.files[name])
            for dataset in self._datasets
            if (name := dataset.manifest.series)
        ]
        keys, ids = series.unite(tables) if len(tables) > 1 else (tables[0], [])
        return keys, [np.append(each, -1) for each in ids]  # so that padding stays -1


class Chain:
    """A source made of one for each dataset."""

    def __init__(self, sources: Sequence[Source], series: Series) -> None:
        self.sources, self._series = sources, series
        self._bounds = np.cumsum([0, *map(len, sources)])
        self.shard_lengths = np.concatenate([source.shard_lengths for source in sources])
        self.most_prepared = min(source.most_prepared for source in sources)
        if len(sources) > 1:
            columns = sources[0].take(np.arange(0)).values()
            size = sum(each.itemsize * math.prod(each.shape[1:]) for each in columns)
            self.most_prepared = min(self.most_prepared, _PREPARED_BYTES // size)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def prepare(self, indices: np.ndarray) -> Take:
        if len(self.sources) == 1:
            return self.sources[0].prepare(indices)
        return functools.partial(copy_part, self.take(indices))  # each dataset has its fixed cost

    def take(self, indices: np.ndarray) -> Batch:
        if len(self.sources) == 1 or not len(indices):
            return self.sources[0].take(indices)
        owners = self._bounds[1:].searchsorted(indices, "right")
        batch: Batch = {}
        for owner in np.unique(owners).tolist():
            places = np.flatnonzero(owners == owner)
            part = self.sources[owner].take(indices[places] - self._bounds[owner])
            part = self._series.renumber(part, owner)
            if len(places) == len(indices):
                return part
            for name, values in part.items():
                if name not in batch:
                    batch[name] = np.empty((len(indices), *values.shape[1:]), values.dtype)
                batch[name][places] = values
        return batch


def latest_of_each(batches: Sequence[Batch]) -> Batch:
    """For each series, its entry in the last of the batches that has one."""
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    _, from_the_end = np.unique(joined[SERIES_ID][::-1], return_index=True)
    return {name: values[-1 - from_the_end] for name, values in joined.items()}
