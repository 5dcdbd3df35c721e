import numpy as np
import pytest

from beam_jobs.dataset.index import IndexBuilder, read_index


def built(folder, ids, chunk):
    """`ids` is `[lanes, cells]`, and is added `chunk` cells of each lane at a time."""
    builder, (lanes, cells) = IndexBuilder(), ids.shape
    builder.seek_points.append((0, 0, 0))
    for start in range(0, cells, chunk):
        builder.add_ids(ids[:, start : start + chunk].copy(), np.arange(lanes) * cells + start)
    (folder / "index").write_bytes(builder.to_bytes())
    return builder, read_index(str(folder / "index"))


def mixed_runs(random, first):
    """Runs of many strides and both directions, which interleave, with gaps of -1."""
    taken, ids = set(), []
    while len(ids) < 3000:
        stride = random.choice([1, -1, 7, int(random.integers(-200, 200)) or 2])
        start = first + int(random.integers(5000, 50_000))
        for value in (start + stride * np.arange(random.integers(1, 20))).tolist():
            ids.append(-1 if value in taken or random.random() < 0.02 else value)
            taken.add(value)
    return np.array(ids[:3000])


@pytest.mark.parametrize("seed", range(12))
def test_every_id_is_found_in_its_cell_and_no_other_is_found(tmp_path, seed):
    random = np.random.default_rng(seed)
    first = [0, 2**32 - 20_000, 2**62][seed % 3]
    ids = mixed_runs(random, first)
    builder, index = built(tmp_path, ids.reshape(random.choice([1, 6]), -1), 170 * (1 + seed))
    cells = {value: cell for cell, value in enumerate(ids.tolist()) if value >= 0}
    asked = np.concatenate([first + np.arange(60_000), ids[ids >= 0] + 2**32])
    assert index.cells_of(asked).tolist() == [cells.get(each, -1) for each in asked.tolist()]
    assert (builder.count, builder.min_id, builder.max_id) == (len(cells), min(cells), max(cells))


@pytest.mark.parametrize("direction", [1, -1])
def test_interleaved_series_take_a_few_bytes_each(tmp_path, direction):
    ids = np.arange(200_000).reshape(-1, 50).T[:, ::direction].reshape(1, -1)
    _, index = built(tmp_path, ids, 65_536)
    assert (index.cells_of(ids[0]) == np.arange(ids.size)).all()
    assert (tmp_path / "index").stat().st_size < 50 * 20


def test_shuffled_rows_take_eight_bytes_each(tmp_path):
    ids = np.random.default_rng(0).permutation(10_000)[None]
    _, index = built(tmp_path, ids, 4000)
    assert (index.cells_of(ids[0]) == np.arange(ids.size)).all()
    assert (tmp_path / "index").stat().st_size < 8 * ids.size + 200


def test_a_shard_without_ids(tmp_path):
    builder, index = built(tmp_path, np.full((2, 3), -1), 3)
    assert index.cells_of(np.arange(2)).tolist() == [-1, -1]
    assert builder.max_id < builder.min_id
