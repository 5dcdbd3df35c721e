"""Values that a join, a fill or `input.steps` repeats: right, and small on their way."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_jobs
from beam_jobs.transforms.encodings import columns
from tests.pipeline.direct import Direct

ROWS, LONG = 400, "x" * 5000
FEATURES = {
    "plain": ({"dtype": "string"}, [LONG, "b"]),
    "tags": ({"encode": "multi_hot"}, [f"{LONG},b", "b"]),
    "listed": ({"encode": "index", "max_length": 2}, [[LONG, "b"], ["b"]]),
}
SEQUENCE = {"series_by": "key", "order_by": "t"}


def save(path, **values):
    pq.write_table(pa.table(values), path)
    return str(path)


def repeating(how, folder, keys, values):
    """A job whose two series each have one of `values` in all rows, but only once in the input."""
    owners, times = np.divmod(np.arange(ROWS), ROWS // 2)
    features = {"v": keys}
    if how == "join":
        side = {"path": save(folder / "side.parquet", key=[0, 1], v=values), "by": "key"}
        given = {"path": save(folder / "in.parquet", key=owners, t=times), "join": side}
    elif how == "fill":
        ends = [value for value in values for _ in range(2)]  # `every` inserts the rows between
        given = save(folder / "in.parquet", key=[0, 0, 1, 1], t=[0, ROWS // 2 - 1] * 2, v=ends)
        features = {"v": keys | {"fill": "previous"}}
    else:
        steps = times.reshape(2, -1).tolist()
        given = {"path": save(folder / "in.parquet", key=[0, 1], t=steps, v=values), "steps": "t"}
    sequence = SEQUENCE | ({"every": 1} if how == "fill" else {})
    return {"input": given, "features": features, "sequence": sequence, "output": folder / "out"}


@pytest.mark.parametrize("how", ["join", "fill", "steps"])
@pytest.mark.parametrize("kind", FEATURES)
def test_long_text_is_not_copied_for_each_row(tmp_path, how, kind):
    keys, values = FEATURES[kind]
    job = repeating(how, tmp_path, keys, values)
    blocks = Direct(job, block_bytes=1 << 20).streams().blocks
    assert sum(block.size for block in blocks) < 20 * len(LONG)

    Direct(job | {"output": tmp_path / "small"}, block_bytes=4000, chunk_bytes=50_000).write()
    data = beam_jobs.open(tmp_path / "small")
    found = data.decode("v", data[:]["v"]).tolist()
    first, second = {
        "plain": (LONG, "b"),
        "tags": (f"b,{LONG}", "b"),
        "listed": ([LONG, "b"], ["b", ""]),
    }[kind]
    assert found == [first] * (ROWS // 2) + [second] * (ROWS // 2)


@pytest.mark.parametrize("how", ["join", "fill"])
def test_shards_are_sized_by_the_text_that_rows_end_up_with(tmp_path, how):
    job = repeating(how, tmp_path, {"dtype": "string"}, [LONG, LONG])
    job["output"] = {"path": job["output"], "shard_mb": 0.2}
    shards = Direct(job, block_bytes=1 << 20).write().splits["train"].shards
    assert 0.1 * 2**20 < max(shard.bytes for shard in shards) < 0.22 * 2**20


@pytest.mark.parametrize("previous", [False, True])
def test_a_wide_join_gives_small_blocks(tmp_path, previous):
    vectors = np.random.default_rng(0).random((2, 500), np.float32)
    job = repeating("join", tmp_path, {"fill": "previous"} if previous else {}, list(vectors))
    direct = Direct(job, block_bytes=50_000, task_bytes=1 << 20, chunk_bytes=50_000)
    assert max(block.size for block in direct.streams().blocks) < 100_000
    direct.write()
    np.testing.assert_array_equal(beam_jobs.open(job["output"])[:]["v"], vectors.repeat(200, 0))


def test_the_graph_gets_coded_text_in_slices_that_stay_small(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_SPELLED_BYTES", 10 * len(LONG))
    specs = Direct(repeating("join", tmp_path, *FEATURES["plain"])).run.specs
    table = pa.table({"feature/v": pa.array([LONG] * 25 + ["b"] * 75).dictionary_encode()})
    assert [len(part) for part in columns.slices(table, 60, specs)] == [10, 10, 40, 40]
