"""The size of a split's shards, given the lengths of the text and integers that were read."""

from collections.abc import Mapping

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import Feature
from beam_jobs.inputs import feature_column
from beam_jobs.job import layouts
from beam_jobs.job.run import Run
from beam_jobs.tools.plan.splits import Split

_CELLS_MEASURED = 4096
_MOST_INTEGERS = 1 << 20  # of one feature


class Sizes:
    def __init__(
        self,
        run: Run,
        census: InputCounts,
        layout: RecordLayout,
        features: Mapping[str, Feature],
        next_id: int,
    ) -> None:
        self._job, self._layout, self._features = run.job, layout, features
        self._text_bytes = census.text_bytes
        self._ids = np.linspace(run.job.ids.start, next_id - 1, _CELLS_MEASURED).astype(np.int64)
        self._integers = {}
        for name, feature in features.items():
            if name in run.job.features and feature.dtype == "int64" and not feature.encoding:
                column = feature_column(name)
                tables = (
                    blocks.read_block(run.work, block, [column]) for block in census.streams.blocks
                )
                values = (blocks.numbers(table, column)[0] for table in tables)
                some = np.concatenate(
                    [each[:: 1 + each.size // _CELLS_MEASURED].copy() for each in values]
                )
                self._integers[name] = some

    def shards(self, split: Split) -> int:
        size = self._layout.record_bytes(self._features, self._text_bytes)
        return layouts.shard_count(self._job, self._layout, split.grid.windows, size)

    def bytes(self, split: Split) -> int:
        """Before compression."""
        random, widest = (
            np.random.default_rng(0),
            max((v.shape[1] for v in self._integers.values()), default=1),
        )
        count = min(_CELLS_MEASURED, _MOST_INTEGERS // widest + 1)
        is_row = random.permutation(count) < count * split.filled / max(
            split.filled + split.padding, 1
        )
        sample = {n: random.choice(v, count) * is_row[:, None] for n, v in self._integers.items()}
        sample["example_id"] = np.where(is_row, random.choice(self._ids, count), -1)
        return self._layout.split_bytes(split.grid, self._features, self._text_bytes, sample)
