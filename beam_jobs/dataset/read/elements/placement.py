"""From the cells that a shard's index names to their records and their values."""

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements import sample_rows
from beam_jobs.dataset.read.records.parsing import record_parser
from beam_jobs.errors import DataError
from transforms.sequence.cursors import Layout

_PARSED_BYTES = 1 << 18  # as stored; small integers grow eightfold


def read_cells(
    dataset: Dataset, split: str, shard_number: int, cells: np.ndarray
) -> dict[str, np.ndarray]:
    """The `[cells, ...]` stored values of the features, the id and the flags."""
    manifest, records = dataset.manifest, dataset.records(split)
    shard = manifest.split(split).shards[shard_number]
    layout, first = manifest.layout, int(records.shard_lengths[:shard_number].sum())
    numbers, places = layout.place(cells, shard.records)
    numbers = numbers + first
    positions = first * layout.cells_per_record + cells  # where there is one lane
    is_past = cells >= shard.records * layout.cells_per_record
    if is_past.any() or (manifest.samples and (positions >= manifest.split(split).rows).any()):
        raise DataError(f"The index {storage.join(dataset.folder, shard.index)} is damaged.")
    if manifest.samples:
        runs = sample_rows.of_split(dataset, split).at(positions)
        found = {name: values[:][:, 0] for name, values in runs.read(manifest.features).items()}
        return found | {"series_id": runs.split.series_ids[runs.passage]}

    # Records can be far larger than what is wanted of them, so only a few are parsed at a time.
    parser, step = record_parser(manifest), max(1, _PARSED_BYTES * shard.records // shard.bytes)
    distinct, which = np.unique(numbers, return_inverse=True)
    found = {}
    for first in range(0, len(distinct), step):
        parsed = records.read(distinct[first : first + step], parser, manifest.cell_features)
        own = np.flatnonzero((which >= first) & (which < first + step))
        for name, values in parsed.items():
            taken = values[(which[own] - first, *(place[own] for place in places))]
            found.setdefault(name, np.empty((len(cells), *taken.shape[1:]), taken.dtype))[own] = (
                taken
            )
    return found


def written_layout(manifest: Manifest, split: str) -> Layout:
    return manifest.layout.written_grid(split, manifest.split(split))
