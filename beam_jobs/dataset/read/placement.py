"""Where things lie in a written dataset: the layout of a split, and the cell of an id."""

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.index import place_in_shard, read_index
from beam_jobs.dataset.manifest import Manifest
from transforms.sequence.cursors import Layout, lay_out_rows


def written_layout(manifest: Manifest, split: str) -> Layout:
    info, windows = manifest.split(split), manifest.windows
    if windows is None:
        return lay_out_rows(info.positions)
    return Layout(
        length=info.positions,
        batch_size=windows.batch_size,
        time_depth=windows.time_depth,
        spacing=info.inter_cursor_space or 0,
        steps=info.steps or 0,
        windows=info.records,
        wraps=windows.end == "wrap",
    )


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
