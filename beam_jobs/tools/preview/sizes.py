"""The mean size of a record, given the lengths of the text and integers that were read."""

from collections.abc import Mapping

import numpy as np

from beam_jobs.config import Job
from beam_jobs.dataset.manifest import Feature, companions
from beam_jobs.dataset.read.shards import FRAME_BYTES
from beam_jobs.job import layouts
from beam_jobs.tools.preview.reading import Reading, varint_bytes

_FIXED_BYTES = {"float32": 4, "float64": 8, "uint8": 1}
_PADDING_ID_BYTES = 10


def record_bytes(job: Job, features: Mapping[str, Feature], reading: Reading, filled: float) -> int:
    """`filled` is the share of cells that are not padding."""
    cells = layouts.cells_per_record(job)
    ids = job.ids.start + np.linspace(0, reading.rows * max(reading.factors) - 1, 1000).astype(int)
    by_cell = dict.fromkeys(companions(bool(job.windows), bool(job.targets)), 1.0)
    by_cell["example_id"] = filled * varint_bytes(ids).mean() + (1 - filled) * _PADDING_ID_BYTES
    entries = _entry("window", _field(1)) if job.windows else 0
    entries += sum(_entry(name, _field(cells * size)) for name, size in by_cell.items())
    for name, feature in features.items():
        stored = feature.stored
        measured = reading.value_bytes.get(feature.target_of or name)
        if stored.dtype == "string":
            values = cells * stored.size * _field(filled * (measured or 0) / stored.size)
        elif measured is not None:
            values = _field(cells * (filled * measured + (1 - filled) * stored.size))
        else:
            width = _FIXED_BYTES.get(stored.dtype) or _varint(stored.depth or 0)
            values = _field(cells * stored.size * width)
        entries += _entry(name, values)
    return round(_field(entries)) + FRAME_BYTES


def _varint(number: float) -> int:
    return int(varint_bytes(np.array([int(number)]))[0])


def _field(content: float) -> float:
    """With the tag and the length that protobuf puts before it."""
    return 1 + _varint(content) + content


def _entry(name: str, values: float) -> float:
    return _field(_field(len(name.encode())) + _field(_field(values)))
