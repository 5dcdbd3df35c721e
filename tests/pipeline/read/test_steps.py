import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from beam_jobs import DataError, JobError
from beam_jobs.blocks import provenance
from beam_jobs.inputs.rows import rules


def _random_row(rng):
    count = rng.choice([0, 1, 2, 3, 9])
    row = {
        "user": rng.randrange(3),
        "flat": [rng.randrange(9) for _ in range(2 * count)],
        "events": [{"item": rng.randrange(9)} for _ in range(count)],
    }
    fate = rng.choice(["good"] * 4 + ["uneven", "torn", "wrong"]) if count else "good"
    if fate == "wrong":
        rng.choice(row["events"])["item"] = "none of them"
    row["flat"] += {"uneven": [1, 1], "torn": [1]}.get(fate, [])
    return row, fate


@pytest.mark.parametrize("seed", range(8))
def test_steps_ids_and_rejects_equal_a_plain_model(intake, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(rules, "TYPED_BYTES", rng.choice([200, 400, 10**6]))  # rows in pieces
    files = {f"{n}.jsonl": [_random_row(rng) for _ in range(25)] for n in range(2)}
    ids, places, series, rejects, counts = [], [], [], [], {"filtered": 0, "empty": 0}
    next_id = 100
    for name, rows in files.items():
        for number, (row, fate) in enumerate(rows, 1):
            steps = 1 if fate in ("uneven", "torn") else len(row["events"])
            if row["user"] == 0:
                counts["filtered"] += steps
            elif fate != "good":
                rejects.append((name, number, steps))
            elif not steps:
                counts["empty"] += 1
            else:
                ids += range(next_id, next_id + steps)
                places += [(name, number, step) for step in range(steps)]
                flat, events = row["flat"], row["events"]
                series.append(
                    [(flat[2 * s :][:2], events[s]["item"], row["user"]) for s in range(steps)]
                )
            next_id += steps

    read = intake(
        {name: [row for row, _ in rows] for name, rows in files.items()},
        {"flat": {"shape": [2]}, "item": {"from": "events.item", "dtype": "int64"}, "user": {}},
        {"bad_rows": {"max": len(rejects)}, "ids": {"start": 100}},
        {"task_bytes": rng.choice([300, 10**6])},
        steps=["events", "flat"],
        where={"user": {"not": 0}},
    )
    assert (read.ids, read.places()) == (ids, places)
    found = zip(*map(read.series, ["flat", "item", "user"]), strict=True)
    assert [list(zip(*columns, strict=True)) for columns in found] == series
    assert [(r["file"].rpartition("/")[2], r["row"], r["steps"]) for r in read.rejects] == rejects
    found = read.counts
    assert {"filtered": found.filtered, "empty": found.empty} == counts
    assert found.rejected == sum(steps for *_, steps in rejects)
    assert sum(found.file_rows) == next_id - 100
    name, row, step = places[-1]
    assert provenance.place_of(read.run.work, ids[-1]).endswith(f"{name}, row {row}, step {step}")
    assert "inside series" not in read.warnings


def test_an_empty_list_gives_no_steps_and_a_warning(intake):
    read = intake([{"y": []}, {"y": [1]}, {}, {"y": [2, 3]}], ["y"], steps="y")
    assert (read.series("y"), read.ids, read.counts.empty) == ([[1], [2, 3]], [0, 1, 2], 2)
    assert "2 rows have an empty list" in read.warnings
    assert "d.jsonl, row 1." in read.warnings


def test_a_single_value_in_place_of_objects_is_a_bad_row(intake):
    rows = [{"events": [{"item": 1}]}, {"events": 5}, {"events": None}]
    read = intake(rows, ["events.item"], {"bad_rows": {"max": 1}}, steps="events")
    assert ([r["row"] for r in read.rejects], read.counts.empty) == ([2], 1)


def test_one_tensor_may_hold_all_the_steps(intake, tmp_path):
    episodes = [np.arange(4).reshape(2, 2), np.ones((0, 2)), np.ones((2, 3)), np.ones((1, 2))]
    cells = [tf.io.serialize_tensor(episode).numpy() for episode in episodes]
    pq.write_table(pa.table({"a": cells}), path := tmp_path / "d.parquet")
    read = intake(path, {"a": {"decode": "tensor"}}, {"bad_rows": {"max": 1}}, steps="a")
    assert read.series("a") == [[[0, 1], [2, 3]], [[1, 1]]]
    assert ([r["row"] for r in read.rejects], read.counts.empty) == ([3], 1)


def test_unequal_lengths_name_file_and_row_unless_they_are_trimmed(intake):
    rows = [{"a": [1], "b": [[1, 1]], "unused": []}, {"a": [2, 3, 4], "b": [[2, 2], [3, 3]]}]
    with pytest.raises(DataError, match=r"d.jsonl, row 2, column 'b': has 2 steps, but 'a' has 3"):
        intake(rows, ["a", "b"], steps=["a", "b", "unused"])
    read = intake(rows, ["a", "b"], steps=["a", "b"], trim=True)
    assert (read["a"], read["b"]) == ([1, 2, 3], [[1, 1], [2, 2], [3, 3]])


def test_only_a_column_without_steps_is_told_to_have_them(intake):
    rows = [{"a": [[1, 2]], "b": [1, 2]}, {"a": [[1]], "b": [1, 2]}, {"a": [[1, 2]], "b": [1]}]
    features = {"a": {"shape": 2}, "b": {"shape": 2}}
    read = intake(rows, features, {"bad_rows": {"max": 2}}, steps="a")
    assert ["`input.steps`" in reject["reason"] for reject in read.rejects] == [False, True]


def test_a_bad_step_of_a_row_in_pieces_stops_the_job(intake, monkeypatch):
    monkeypatch.setattr(rules, "TYPED_BYTES", 64)
    with pytest.raises(DataError, match=r"row 2, step 20, column 'y', value 'x'"):
        intake([{"y": [1]}, {"y": [1] * 20 + ["x"]}], ["y"], steps="y")


def test_a_range_of_columns_ends_with_its_last_filled_cell(intake):
    span = {"first": "V2", "last": "V5"}
    text = (
        '"V1","V2","V3","V4","V5"\n"a","1","2","3","4"\n"b","5",,"6",""\n"c",,,,\n"d",7,NA,NA,NA\n'
    )
    features = {"y": {"from": span, "fill": -1}, "name": {"from": "V1", "dtype": "string"}}
    read = intake(text, features, steps=span)
    assert read.series("y") == [[1, 2, 3, 4], [5, None, 6], [7]]
    assert read["name"] == [b"a"] * 4 + [b"b"] * 3 + [b"d"]
    pairs = intake("V2,V3,V4,V5\n1,2,3,4\n5,6,,\n", {"y": {"from": span, "shape": 2}}, steps=span)
    assert pairs.series("y") == [[[1, 2], [3, 4]], [[5, 6]]]


def test_lists_in_csv_cells(intake):
    read = intake(
        "y,w\n\"[1, 2]\",\"['a', 'b']\"\n[3],['c']\n",
        {"y": {}, "w": {"dtype": "string"}},
        steps=["y", "w"],
    )
    assert (read.series("y"), read["w"]) == ([[1, 2], [3]], [b"a", b"b", b"c"])


def test_a_cell_with_lists_inside_needs_the_shape_of_a_step(intake):
    text = 'y\n"[[1, 2], [3, 4]]"\n'
    with pytest.raises(DataError, match="is a list of lists; give its feature the `shape`"):
        intake(text, ["y"], steps="y")
    assert intake(text, {"y": {"shape": 2}}, steps="y")["y"] == [[1, 2], [3, 4]]


def test_a_feature_may_stand_for_its_columns_and_stack_them(intake):
    stacked = {"v": {"from": ["a", "b"], "shape": 4}}
    read = intake([{"a": [[1, 2, 3], [5, 6, 7]], "b": [4, 8]}], stacked, steps="v")
    assert read["v"] == [[1, 2, 3, 4], [5, 6, 7, 8]]
    ranged = {"v": {"from": {"first": "a", "last": "b"}}}
    assert intake("a,b\n1,2\n3,\n", ranged, steps="v").series("v") == [[1, 2], [3]]


def test_lists_of_images_and_of_structs_in_parquet(intake, tmp_path):
    def png(value):
        Image.fromarray(np.full((2, 3), value, np.uint8)).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    episodes = [[{"image": png(n), "at": {"x": n}} for n in own] for own in ([1, 2], [3])]
    pq.write_table(pa.table({"steps": episodes}), path := tmp_path / "d.parquet")
    features = {"i": {"from": "steps.image", "decode": "image"}, "x": {"from": "steps.at.x"}}
    read = intake(path, features, steps="steps")
    assert read.series("i") == [[[1] * 6, [2] * 6], [[3] * 6]]
    assert read["x"] == [1, 2, 3]


def test_episodes_in_examples_and_sequence_examples(intake, tmp_path):
    import tensorflow as tf

    def floats(*values):
        return {"float_list": {"value": values}}

    def records(*messages):
        with tf.io.TFRecordWriter(str(tmp_path / "r")) as writer:
            for message in messages:
                writer.write(message.SerializeToString())
        return {"d.tfrecord": (tmp_path / "r").read_bytes()}

    flat = [
        {"steps/r": floats(1, 2), "steps/a": floats(1, 1, 2, 2), "n": floats(7)},
        {"steps/r": floats(3), "steps/a": floats(3, 3), "n": floats(8)},
    ]
    examples = records(*(tf.train.Example(features={"feature": one}) for one in flat))
    features = {"steps/r": {}, "steps/a": {"shape": [2]}, "n": {}}
    read = intake(examples, features, steps="steps/*")
    assert read.series("steps/a") == [[[1, 1], [2, 2]], [[3, 3]]]
    assert (read["steps/r"], read["n"]) == ([1, 2, 3], [7, 7, 8])

    lists = {"feature_list": {"a": {"feature": [floats(1, 1), floats(2, 2)]}}}
    sequence = tf.train.SequenceExample(context={"feature": {"n": floats(7)}}, feature_lists=lists)
    read = intake(records(sequence, sequence), ["a", "n"], steps="a")
    assert read.series("a") == [[[1, 1], [2, 2]]] * 2
    assert read.places()[-1] == ("d.tfrecord", 2, 1)


def test_the_job_may_name_series_of_its_own(intake):
    rows = [{"y": [1, 2], "new": True}, {"y": [3], "new": False}, {"y": [4, 5], "new": True}]
    flagged = intake(rows, ["y"], {"sequence": {"starts_when": "new"}}, steps="y")
    assert flagged.series("y") == [[1, 2, 3], [4, 5]]
    files = {"a.jsonl": rows[:1], "b.jsonl": [{"y": []}, *rows[1:]]}
    by_file = intake(
        files, ["y"], {"sequence": {"series_per_file": True}}, {"task_bytes": 9}, steps="y"
    )
    assert by_file.series("y") == [[1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (["y"], {"steps": ["y", "event"]}, "no column 'event'. Did you mean"),
        (["n"], {"steps": "y"}, "no feature reads any of its columns"),
        (["y", "n"], {"steps": ["y", "n"]}, "'n', which holds single values"),
        (["y"], {"steps": "y", "where": {"y": 1}}, "tests whole source rows"),
        (["y"], {"steps": {"first": "n", "last": "y"}}, "Give one `from: {first: n, last: y}`"),
    ],
)
def test_mistakes_are_named(intake, features, options, message):
    with pytest.raises(JobError, match=message):
        intake([{"n": 1, "y": [1, 2], "events": [1]}], features, **options)
