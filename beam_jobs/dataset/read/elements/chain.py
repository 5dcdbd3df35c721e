"""The sources of several datasets, one after another."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.read.elements.source import Batch, Source, Take, by_owner, copy_part
from beam_jobs.dataset.read.series_ids import SeriesIds
from beam_jobs.transforms.arrays.ranges import offsets

_PREPARED_BYTES = 16 * limits.MIB


class Chain:
    def __init__(self, sources: Sequence[Source], series: SeriesIds) -> None:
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
