"""The series of several datasets, in which a key has one `series_id` throughout."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.errors import JobError


class SeriesIds:
    """The keys are read on first use: there may be millions, and they need Arrow's import."""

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

    def renumber(self, batch: dict[str, np.ndarray], dataset: int) -> dict[str, np.ndarray]:
        """With the ids of all datasets for those of one. The first keeps its own."""
        if not dataset or not self._datasets[dataset].manifest.series:
            return batch
        return batch | {"series_id": self._united[1][dataset][batch["series_id"]]}

    @functools.cached_property
    def _united(self) -> tuple[Any, list[np.ndarray]]:
        from beam_jobs.dataset import series

        tables = [series.parse(each.file(each.manifest.series or "")) for each in self._datasets]
        keys, ids = series.unite(tables) if len(tables) > 1 else (tables[0], [])
        return keys, [np.append(each, -1) for each in ids]  # so that padding stays -1
