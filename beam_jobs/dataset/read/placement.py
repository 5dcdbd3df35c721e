"""Where things lie in a written dataset: the layout of a split, and the cell of an id."""

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.index import place_in_shard, read_index
from beam_jobs.dataset.manifest import Manifest
from transforms.sequence.cursors import Layout


def written_layout(manifest: Manifest, split: str) -> Layout:
    return manifest.layout.written_grid(split, manifest.split(split))


def place_of(
    folder: str, manifest: Manifest, split: str, example_id: int
) -> tuple[int, tuple[int, ...]]:
    """The record that holds an id of the split, and with windows its `(t, b)` in there."""
    before = 0
    for shard in manifest.split(split).shards:
        if shard.min_id <= example_id <= shard.max_id:
            index = read_index(storage.join(folder, shard.index))
            if (cell := int(index.cells_of(np.array([example_id]))[0])) >= 0:
                record, place = place_in_shard(manifest, shard, cell)
                return before + record, place
        before += shard.records
    raise KeyError(example_id)
