"""`every`, `fill: previous` and `series_id` on random tables in tiny blocks, by plain loops."""

import itertools
import math
import random
import statistics

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import blocks
from beam_jobs.dataset import series
from tests.pipeline.direct import Direct
from tests.support import load_all

FEATURES = {
    "x": {"fill": "previous"},
    "pair": {"from": ["x", "y"], "fill": "previous", "dtype": "float64"},
    "y": {"fill": 5},
    "n": {"dtype": "int64", "fill": 0},
    "word": {"dtype": "string"},
    "key": {"dtype": "string"},
    "when": {"from": "t", "dtype": "int64"},
}
SPLITS = {
    None: None,
    "fractions": {"by": "time", "fractions": {"train": 0.7, "eval": 0.3}, "per_series": True},
    "starts": {"by": "time", "starts": {"eval": 21}},
}


def random_rows(chance, every):
    rows = []
    for key in chance.choice([["a"], ["b", "a", "B", "10"], ["10", "9", "09", "1.10", "1.1"]]):
        time, missing = chance.randrange(5), chance.choice([0.2, 0.9])
        for _ in range(chance.randint(1, 25)):
            x, y = (None if chance.random() < missing else chance.randint(1, 99) for _ in "xy")
            rows.append({"key": key, "t": time, "x": x, "y": y, "n": len(rows) + 1, "word": "w"})
            time += (every or 1) * chance.choice([1, 1, 1, 2, 3, 9])
    if chance.random() < 0.5:
        chance.shuffle(rows)
    return rows


def write_rows(folder, rows):
    types = {"key": "string", "word": "string"} | dict.fromkeys("txyn", "int64")
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(types)), folder / "d.parquet")
    return folder / "d.parquet"


def completed(rows, every, max_gap):
    """One key's rows with the inserted ones, each with the number of its piece."""
    result, piece, held = [], 0, {}
    for before, row in itertools.pairwise([None, *rows]):
        skipped = []
        if before and row["t"] - before["t"] > (max_gap or math.inf):
            piece, held = piece + 1, {}
        elif before and every:
            blank = {"id": -1, "x": None, "y": None, "n": None, "word": None}
            skipped = [row | blank | {"t": t} for t in range(before["t"] + every, row["t"], every)]
        for each in (*skipped, row):
            held |= {name: each[name] for name in "xy" if each[name] is not None}
            made_up = [each[name] is None and name in held for name in "xy"]
            cell = {
                "id": each["id"],
                "feature/x": held.get("x"),
                "feature/pair": [held.get("x"), held.get("y")],
                "feature/y": each["y"],
                "feature/n": each["n"],
                "feature/word": each["word"] and b"w",
                "feature/key": each["key"].encode(),
                "feature/when": each["t"],
                "made_up/x": made_up[0],
                "made_up/pair": made_up,
            }
            result.append((piece, cell | ({"inserted": each["id"] < 0} if every else {})))
    return result


def model(rows, every, max_gap, split):
    keys = {row["key"] for row in rows}
    keys = sorted(keys) if "a" in keys else sorted(keys, key=lambda key: (float(key), key))
    streams, first_segment = [[], []], 0
    for series_id, key in enumerate(keys):
        own = [row | {"id": n} for n, row in enumerate(rows) if row["key"] == key]
        cells = completed(sorted(own, key=lambda row: row["t"]), every, max_gap)
        for rank, (piece, cell) in enumerate(cells):
            is_late = {
                "fractions": rank >= len(cells) * 7 // 10,
                "starts": cell["feature/when"] >= 21,
            }
            labels = {"segment": first_segment + piece, "series_id": series_id}
            streams[is_late.get(split, False)].append(cell | labels)
        first_segment += cells[-1][0] + 1
    return keys, streams


@pytest.mark.parametrize("seed", range(20))
def test_the_streams_follow_the_model(tmp_path, seed):
    chance = random.Random(seed)
    every, max_gap = chance.choice([None, 1, 3, 3]), chance.choice([None, 3, 9])
    split, rows = chance.choice(list(SPLITS)), random_rows(chance, every)
    job = {
        "input": write_rows(tmp_path, rows),
        "features": FEATURES,
        "sequence": {
            "series_by": "key",
            "order_by": "t",
            "every": every,
            "max_gap": max_gap,
            "irregular": True,
        },
        "split": SPLITS[split],
        "samples": {"context": 1},
        "output": tmp_path / "out",
    }
    direct = Direct(job, block_bytes=chance.choice([700, 2000, 20_000]))
    streams = direct.streams()

    keys, expected = model(rows, every, max_gap, split)
    for number, cells in enumerate(expected):
        own = streams.of_split(number)
        tables = (blocks.read_block(direct.run.work, block) for block in own)
        assert [r for t in tables for r in t.drop(["key/0", "order/0"]).to_pylist()] == cells
    inserted = sum(cell["id"] < 0 for cells in expected for cell in cells)
    assert streams.counts.get("inserted", 0) == inserted
    table = series.read_series(f"{direct.run.folder}/{series.FILE_NAME}")
    assert series.key_values(table, [*range(len(keys))]) == [(key,) for key in keys]


@pytest.mark.parametrize(
    "sections",
    [
        {"windows": {"batch_size": 1, "time_depth": 4, "align_series": True}},
        {"shuffle": {"seed": 1}},
    ],
)
def test_no_inserted_or_filled_value_is_a_valid_target(tmp_path, sections):
    rows = random_rows(random.Random(5), every=1)
    job = {
        "input": write_rows(tmp_path, rows),
        "features": {name: FEATURES[name] for name in ("x", "when", "key")},
        "sequence": {"series_by": "key", "order_by": "t", "every": 1, "max_gap": 3},
        "targets": {"next": {"feature": "x"}},
        "output": tmp_path / "out",
    }
    manifest = Direct(job | sections, block_bytes=600).write()

    cells, mean = (
        model(rows, 1, 3, None)[1][0],
        statistics.mean(filter(None, (r["x"] for r in rows))),
    )
    expected = []
    for cell, later in itertools.pairwise([*cells, {"segment": None}]):
        is_label = (
            later["segment"] == cell["segment"] and later["feature/x"] and not later["made_up/x"]
        )
        valid = bool(cell["id"] >= 0 and is_label)
        x = pytest.approx(cell["feature/x"] or mean)
        expected.append((cell["feature/key"], cell["feature/when"], cell["id"], x, valid))
    records = load_all(tmp_path / "out")
    names = ("key", "when", "example_id", "x", "valid")
    found = [
        row for row in zip(*(records[n].ravel().tolist() for n in names), strict=True) if row[0]
    ]
    assert sorted(found) == sorted(expected)
    assert (found == expected) == ("windows" in sections)
    assert manifest.rows.inserted == len(cells) - len(rows) > 0
    if "shuffle" in sections:  # inserted rows are scattered too, though they share one id
        places = [n for n, row in enumerate(found) if row[2] < 0]
        assert places[-1] - places[0] > 2 * len(places)


def test_a_shuffle_parts_no_row_from_its_targets(tmp_path):
    rows = random_rows(random.Random(5), every=1)
    shifts = {"x": 1, "word": 2, "pair": 1, "n": 0, "y_missing": 7}
    job = {
        "input": write_rows(tmp_path, rows),
        "features": FEATURES | {"y": {"fill": "mean", "flag_missing": True}},
        "sequence": {"series_by": "key", "order_by": "t", "every": 1},
        "targets": {f"later_{name}": {"feature": name, "shift": n} for name, n in shifts.items()},
    }

    def written(name, **sections):
        Direct(job | sections | {"output": tmp_path / name}, 3000, chunk_bytes=20_000).write()
        records = load_all(tmp_path / name)
        return [*zip(*(records[key].tolist() for key in sorted(records)), strict=True)]

    ordered, shuffled = written("ordered"), written("shuffled", shuffle={})
    assert shuffled != ordered and sorted(shuffled) == sorted(ordered)
