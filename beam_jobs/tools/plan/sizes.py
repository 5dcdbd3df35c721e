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
from beam_jobs.tfrecord import FRAME_BYTES
from beam_jobs.tools.plan.splits import Split

_PADDING_ID_BYTES = 10
_INTEGERS_MEASURED = 4096  # of each block
_VARINT_STEPS = np.uint64(1) << np.arange(7, 64, 7, dtype=np.uint64)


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
        self._id_bytes = _varints(np.linspace(run.job.ids.start, next_id, 1000))
        self._integer_bytes: dict[str, float] = {}  # per value
        for name, feature in features.items():
            if name in run.job.features and feature.dtype == "int64" and not feature.encoding:
                column = feature_column(name)
                tables = (
                    blocks.read_block(run.work, block, [column]) for block in census.streams.blocks
                )
                values = (blocks.numbers(table, column)[0].reshape(-1) for table in tables)
                some = [each[:: 1 + len(each) // _INTEGERS_MEASURED].copy() for each in values]
                self._integer_bytes[name] = _varints(np.concatenate(some))

    def shards(self, split: Split) -> int:
        size = self._layout.record_bytes(self._features, self._text_bytes)
        return layouts.shard_count(self._job, self._layout, split.grid.windows, size)

    def bytes(self, split: Split) -> int:
        """Before compression."""
        if split.sampler is not None:  # each row once, at a fixed width
            return round(split.rows * self._layout.row_bytes(self._features, self._text_bytes))
        filled = split.filled / max(split.filled + split.padding, 1)
        return self._record_bytes(filled) * split.grid.windows

    def _record_bytes(self, filled: float) -> int:
        """`filled` is the share of cells that are not padding."""
        cells = self._layout.cells_per_record
        by_cell = dict.fromkeys(self._layout.companions, 1.0)
        by_cell["example_id"] = filled * self._id_bytes + (1 - filled) * _PADDING_ID_BYTES
        entries = sum(_entry(name, _field(1)) for name in self._layout.counters)
        entries += sum(_entry(name, _field(cells * size)) for name, size in by_cell.items())
        for name, feature in self._features.items():
            stored, source = feature.stored, feature.target_of or name
            count = cells * stored.size
            if stored.dtype == "string":
                values = count * _field(filled * self._text_bytes.get(source, 0) / stored.size)
            elif stored.dtype == "int64":
                width = self._integer_bytes.get(source) or _varints(np.array([stored.depth or 0]))
                values = _field(
                    count * (filled * width + (1 - filled) * (width if stored.depth else 1))
                )
            else:
                values = _field(count * np.dtype(stored.dtype).itemsize)
            entries += _entry(name, values)
        return round(_field(entries)) + FRAME_BYTES


def _varints(values: np.ndarray) -> float:
    """The mean size of integers in protobuf.

    >>> _varints(np.array([0, 127, 128, -1]))
    3.5
    """
    return float(_VARINT_STEPS.searchsorted(values.astype(np.uint64), side="right").mean()) + 1


def _field(content: float) -> float:
    """With the tag and the length that protobuf puts before it."""
    return 1 + _varints(np.array([content])) + content


def _entry(name: str, values: float) -> float:
    return _field(_field(len(name.encode())) + _field(_field(values)))
