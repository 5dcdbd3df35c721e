"""The sources of several datasets, one after another."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.days import chain_of
from beam_jobs.dataset.layouts.elements import Batch, ElementSource, Take, by_owner, copy_part
from beam_jobs.dataset.manifest import Day
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError
from beam_jobs.transforms.arrays.ranges import offsets

_PREPARED_BYTES = 16 * limits.MIB


class Chain:
    def __init__(self, sources: Sequence[ElementSource], series: "SeriesIds") -> None:
        self._sources, self._series = sources, series
        self._bounds = offsets([len(source) for source in sources])
        self.shard_lengths = np.concatenate([source.shard_lengths for source in sources])
        columns = sources[0].take(np.arange(0)).values()
        size = sum(each.itemsize * math.prod(each.shape[1:]) for each in columns)
        self.most_prepared = min(_PREPARED_BYTES // size, *(each.most_prepared for each in sources))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def prepare(self, indices: np.ndarray) -> Take:
        return functools.partial(copy_part, self.take(indices))  # each dataset has its fixed cost

    def take(self, indices: np.ndarray) -> Batch:
        def read(owner: int, places: Any) -> Batch:
            part = self._sources[owner].take(indices[places] - self._bounds[owner])
            return self._series.renumber(part, owner)

        return by_owner(self._bounds[1:].searchsorted(indices, "right"), read)


class SeriesIds:
    """One `series_id` for each key in several sources, each given by its last dataset.

    The keys are read on first use: there may be millions, and they need Arrow's import.
    """

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        # The last day of a chain has the keys of all its days, under the same ids.
        by_age = sorted(datasets, key=lambda each: (each.manifest.day or Day()).number)
        lasts = dict.fromkeys(map(chain_of, datasets), datasets[0]) | {
            chain_of(d): d for d in by_age
        }
        numbers = {chain: number for number, chain in enumerate(lasts)}
        self._datasets, self._tables = (
            list(lasts.values()),
            [numbers[chain_of(d)] for d in datasets],
        )

    @property
    def table(self) -> Any:
        """The keys by `series_id`, as an Arrow table."""
        return self._united[0]

    def keys(self, ids: np.ndarray) -> list[tuple[str, ...]]:
        from beam_jobs.dataset import series

        if not self._datasets[0].manifest.series:
            raise JobError("The dataset has no series_id: its job has no `samples` or `scale_by`.")
        keys, _ = self._united
        for wrong in ids[(ids < 0) | (ids >= keys.num_rows)][:1]:
            raise JobError(f"There is no series_id {wrong}: they go up to {keys.num_rows - 1}.")
        return series.key_values(keys, ids)

    def renumber(self, batch: dict[str, np.ndarray], source: int) -> dict[str, np.ndarray]:
        """The batch with its source's `series_id` replaced by the one that all sources share.

        The first source keeps its own ids.
        """
        if not (table := self._tables[source]) or not self._datasets[table].manifest.series:
            return batch
        return batch | {"series_id": self._united[1][table][batch["series_id"]]}

    @functools.cached_property
    def _united(self) -> tuple[Any, list[np.ndarray]]:
        from beam_jobs.dataset import series

        tables = [series.parse(each.file(each.manifest.series or "")) for each in self._datasets]
        keys, ids = series.unite(tables) if len(tables) > 1 else (tables[0], [])
        return keys, [np.append(each, -1) for each in ids]  # so that padding stays -1
