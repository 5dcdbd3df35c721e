"""What `init` makes of awkward files, judged by what its job then reads."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pytest
import yaml

from beam_jobs import inputs
from beam_jobs.config import read_job
from beam_jobs.errors import DataError
from beam_jobs.tools.init import infer_job, init

DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(n) for n in range(30)]


@pytest.fixture
def draft(tmp_path):
    """The job for some files with its suggestions, and under `rows` what it reads without them."""

    def call(content=None, name="data.csv", **others):
        for file, text in ({name: content} if content else others).items():
            (tmp_path / file).write_bytes(text.encode() if isinstance(text, str) else text)
        text = infer_job([str(tmp_path)])
        job = read_job(yaml.safe_load(text) | {"output": "/unused"})
        files = inputs.find_files(job.input)
        source = inputs.open_source(job, files)
        batches = list(inputs.read_task(source, *inputs.plan_tasks(source, files)))
        assert not any(batch.bad.num_rows for batch in batches)
        table = pa.concat_tables(batch.table for batch in batches)
        rows = {name: table[inputs.feature_column(name)].to_pylist() for name in job.features}
        for key in ("split", "targets", "windows", "samples"):
            text = text.replace(f"\n# {key}: ", f"\n{key}: ")
        read_job(yaml.safe_load(text) | {"output": "/unused"})
        return yaml.safe_load(text) | {"rows": rows, "text": text}

    return call


def lines(*parts):
    return "".join(
        f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part)
    )


def json_lines(rows):
    return lines(map(json.dumps, rows))


def test_each_guess_is_written_down(draft):
    job = draft(
        "Städte\n\nOrt;Tag;x\nKöln;14.02.65 10:30;1,5\nKöln;15.02.65 11:30;2\n".encode("cp1252")
    )
    del job["input"]["path"]
    assert job["input"] == {
        "encoding": "cp1252",
        "delimiter": ";",
        "skip_rows": 2,
        "header": True,
        "decimal": ",",
        "first_year": 1935,
    }
    assert job["features"]["Tag"]["format"] == "%d.%m.%y %H:%M"
    assert "Köln" in job["text"]
    assert job["rows"]["x"] == [1.5, 2] and job["rows"]["Tag"][0] < 0


TABLES = {
    "no header, one blank": ("5.5,a\n,b\n7,a\n", {"c0": [5.5, None, 7], "c1": [b"a", b"b", b"a"]}),
    "years as names": ("land,2019,2020\nse,1,2\n", {"land": [b"se"], "2019": [1], "2020": [2]}),
    "years as data": (
        "no,2019,1\nse,2020,2\n",
        {"c0": [b"no", b"se"], "c1": [2019, 2020], "c2": [1, 2]},
    ),
    "comment": ("# exported,2020\nx,z\n1,2\n3,4\n", {"x": [1, 3], "z": [2, 4]}),
    "comment with slashes": ("// by me, v2\nx,z\n1,2\n3,4\n", {"x": [1, 3], "z": [2, 4]}),
    "many comments": ("# a, b\n" * 120 + "x,z\n1,2\n3,4\n", {"x": [1, 3], "z": [2, 4]}),
    "tight comment": ("#Source: lab, Oslo\nx,z\n1,2\n3,4\n", {"x": [1, 3], "z": [2, 4]}),
    "comment over spaces": ("# by my lab\n1 2.5\n3 4.5\n", {"c0": [1, 3], "c1": [2.5, 4.5]}),
    "amounts like years": ("1990,1991\n2000,7\n30,8\n", {"1990": [2000, 30], "1991": [7, 8]}),
    "title over text": ("My list\n\na,b\nc,d\ne,f\n", {"a": [b"c", b"e"], "b": [b"d", b"f"]}),
    "one column with commas": ("name\nDoe, J\nRoe, R\n", {"name": [b"Doe, J", b"Roe, R"]}),
    "one column of fractions": ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
    "missing values first": ('""\n""\n3\n4\n', {"c0": [None, None, 3, 4]}),
    "spaces": (" 1  1.5  \n12 22.5  \n", {"c0": [1, 12], "c1": [1.5, 22.5]}),
    "spaces and a header": ("t a\n1 1.5\n2 2.5\n", {"t": [1, 2], "a": [1.5, 2.5]}),
    "units": ("t,temp\ns,degC\n1,5\n2,6\n", {"t": [1, 2], "temp": [5, 6]}),
    "group names": ("Time,Air,Air\nt,a,b\n1,5,7\n2,6,8\n", {"t": [1, 2], "a": [5, 6], "b": [7, 8]}),
    "row names": ("a\tb\nr1\t1\t3\nr2\t2\t4\n", {"a": [1, 2], "b": [3, 4]}),
    "total": ("k,x\na,1\na,2\nTotal,3\n", {"k": [b"a", b"a"], "x": [1, 2]}),
    "codes without a header": ("a1,x1\na2,x2\n", {"c0": [b"a1", b"a2"], "c1": [b"x1", b"x2"]}),
    "commas in sentences": ("2\tso, b\n3\tno, b\n", {"c0": [2, 3], "c1": [b"so, b", b"no, b"]}),
    "plain quotes": ('n\tk\n1\t"a\n2\tb"\n', {"n": [1, 2], "k": [b'"a', b'b"']}),
    "an address beside fractions": (
        "ip,x\n10.100.100.100,1.125\n",
        {"ip": [b"10.100.100.100"], "x": [1.125]},
    ),
    "a version beside fractions": ("v;x\n2.1;1,125\n", {"v": [b"2.1"], "x": [1.125]}),
}


@pytest.mark.parametrize("name", TABLES)
def test_awkward_tables(draft, name):
    content, expected = TABLES[name]
    assert draft(content)["rows"] == expected


def test_three_header_rows(draft):
    job = draft(lines("Price,Close\nTicker,ZZZ\nDate,", (f"{day},{day.day}.5" for day in DAYS)))
    assert job["features"]["Date"] == {"dtype": "timestamp"}
    assert job["rows"]["Close"] == [day.day + 0.5 for day in DAYS]


def test_a_header_in_some_files(draft):
    job = draft(**{"a.csv": "1,10.5\n2,11.5\n", "b.csv": "t,v\n3,12.5\n"})
    assert job["rows"] == {"t": [1, 2, 3], "v": [10.5, 11.5, 12.5]}


def test_files_with_titles_of_their_own(draft):
    job = draft(**{"a.csv": "Title\nt,v\n1,2\n", "b.csv": "t;v\n3;4\n"})
    assert job["rows"] == {"t": [1, 3], "v": [2, 4]}


@pytest.mark.parametrize(
    ("content", "seems"),
    [
        (lines("# toy\n@relation toy\n@data", ["T0:1,2,3"] * 30), "an ARFF or TSF file"),
        (lines("a,b", ["1,2"] * 20, ["1,2,3", "4"] * 2), "text whose lines have unequal"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(draft, content, seems):
    with pytest.raises(DataError, match=f"seems to be {seems}"):
        draft(content, "data.tsf")


def test_episode_files(draft, tmp_path):
    for number in range(3):
        np.savez(
            tmp_path / f"{number}.npz",
            obs=np.ones((5, 2)),
            reward=np.arange(4.0),
            y_train=[3, 1, 2, 2],
        )
    job = draft()
    assert job["sequence"] == {"series_per_file": True}
    assert job["features"]["y_train"] == {"dtype": "int64"}
    assert job["input"]["trim"] and job["rows"]["obs"] == [[1, 1]] * 12


def test_episode_groups(draft, tmp_path):
    import h5py

    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for number in range(3):
            file[f"data/demo_{number}/obs/x"] = np.arange(number + 2) / 2
    job = draft()
    assert job["input"]["groups"] == "data/demo_*"
    assert job["rows"] == {"obs/x": [0, 0.5, 0, 0.5, 1, 0, 0.5, 1, 1.5]}


@pytest.mark.parametrize(
    "text", ["It was late, and dark.\nNobody came\n\nSo, so, so.\n", "ava\nmia\n"]
)
def test_prose(draft, text):
    job = draft(text, "story.txt")
    assert b"".join(job["rows"]["token"]).decode() == text
    assert job["targets"] == {"next_token": {"feature": "token", "shift": 1}}


def test_documents(draft):
    texts = [f"this is the text of document {n}" for n in range(3)]
    job = draft(json_lines({"id": n, "text": text} for n, text in enumerate(texts)), "a.jsonl")
    assert b"".join(job["rows"]["token"]).decode() == lines(texts)


@pytest.mark.parametrize(
    ("column", "lists", "feature"),
    [
        ("tokens", [["a", "cat"], ["the", "cat", "sat"]], {"encode": "index"}),
        ("input_ids", [[5, 70000], [9, 8, 7]], {"dtype": "int32"}),
        ("target", [[5, 6], [9, 8, 7]], {"scale": "z_score"}),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_lists_become_steps(draft, name, column, lists, feature):
    content = json_lines({column: cell} for cell in lists)
    job = draft(content if "json" in name else lines(column, (f'"{c}"' for c in lists)), name)
    assert (job["input"]["steps"], job["features"]) == ([column], {column: feature})
    values = [value.encode() if isinstance(value, str) else value for value in sum(lists, [])]
    assert job["rows"][column] == values


def test_lists_of_objects(draft):
    rows = ({"age": n, "events": [{"item": f"i{k}", "ts": k} for k in range(n)]} for n in (1, 3))
    assert draft(json_lines(rows), "a.jsonl")["rows"] == {
        "age": [1, 3, 3, 3],
        "events.item": [b"i0", b"i0", b"i1", b"i2"],
        "events.ts": [0, 0, 1, 2],
    }


def test_a_series_in_each_row_of_a_wide_table(draft):
    job = draft("V1,V2,V3,V4,V5,V6,V7\nH1,1,2,3,4,5,\nH2,6,7,,,,\n")
    assert job["input"]["steps"] == {"first": "V2", "last": "V7"}
    assert job["rows"]["value"] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("lengths", [[6, 2, 3], [5, 2], [6] * 150 + [3] * 20])
def test_rows_of_a_wide_table_may_end_early(draft, lengths):
    rows = (",".join([f"H{n}", *map(str, range(10, 10 + k))]) for n, k in enumerate(lengths))
    job = draft(lines("V1,V2,V3,V4,V5,V6,V7", rows))
    assert job["input"]["steps"] == {"first": "V2", "last": "V7"}
    assert job["rows"]["value"] == [10 + step for length in lengths for step in range(length)]


def test_episodes_and_tensors_in_examples(draft, tmp_path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for steps in (2, 3):
            example = tf.train.Example()
            fields = example.features.feature
            fields["steps/reward"].float_list.value.extend(range(steps))
            fields["steps/action"].float_list.value.extend([0.5, 1.5] * steps)
            fields["goal"].bytes_list.value.append(tf.io.serialize_tensor(tf.ones([2, 3])).numpy())
            writer.write(example.SerializeToString())
    job = draft()
    assert job["features"]["goal"] == {"decode": "tensor", "dtype": "float32", "shape": [2, 3]}
    assert job["rows"] == {
        "goal": [[1] * 6] * 5,
        "steps/action": [[0.5, 1.5]] * 5,
        "steps/reward": [0, 1, 0, 1, 2],
    }


def test_from_python(tmp_path):
    data = {"x": np.arange(4) / 2, "kind": ["a", "b", "a", "a"]}
    features = {"x": {"scale": "z_score"}, "kind": {"encode": "one_hot"}}
    assert init(data) == {"features": features, "output": "out"}
    np.savez(tmp_path / "a.npz", **data)
    job = init(tmp_path / "a.npz")
    assert job["features"] == features
    assert read_job(job).input.path == {"train": (str(tmp_path / "a.npz"),)}
