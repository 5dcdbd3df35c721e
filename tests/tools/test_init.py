import datetime
import io
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.tools.init import opening
from tests.support import load_all, write_csv

ROWS = 60
STEPS = np.arange(ROWS)
NOISE = np.random.default_rng(0).normal(size=ROWS).round(3)


@pytest.fixture
def init(tmp_path, capsys):
    """The job for some data, once `plan` has accepted it as it is and with all uncommented."""

    def call(data):
        assert main(["init", str(data)]) == 0, capsys.readouterr().err
        text = capsys.readouterr().out
        bold = re.sub(r"^# (?=(split|targets|windows|samples): )", "", text, flags=re.MULTILINE)
        (tmp_path / "elsewhere").mkdir(exist_ok=True)
        for name, content in {"job": text, "bold": bold}.items():
            path = tmp_path / "elsewhere" / f"{name}.yaml"
            path.write_text(content, encoding="utf-8")
            assert main(["plan", str(path)]) == 0, (text, capsys.readouterr().err)
        capsys.readouterr()
        return yaml.safe_load(bold) | {"text": text}

    return call


def left_out(job):
    return dict(re.findall(r"^  # (.+?): \{.*# left out: (.*)", job["text"], re.MULTILINE))


def png(height, width, mode="RGB"):
    content = io.BytesIO()
    Image.new(mode, (width, height)).save(content, "PNG")
    return content.getvalue()


def test_each_kind_of_column(tmp_path, init):
    columns = {
        "user_id": STEPS + 1000,
        "hash": [f"x{n * 7919:x}" for n in STEPS],
        "review": [f"it was quite good, all {n} times" for n in STEPS],
        "blank": [""] * ROWS,
        "day": [f"0{1 + n % 9}/0{1 + n % 5}/2020" for n in STEPS],
        "x": NOISE,
        "holes": ["NA", "unknown", *NOISE[2:]],
        "code": ["042", "42", "4e2"] * 20,
        "country": ["NA", "DE"] * 30,
        "serial": 1_700_000_000 + STEPS,
        "fine": 1_700_000_000 + STEPS / 4,
        "limit": ["inf", *NOISE[1:]],
        "ok": ["yes", "no", ""] * 20,
        "when": [f"2020-01-01T00:{n:02}:00" for n in STEPS],
        "tags": ["a|b", "b", "a|c", "a|b|c", "c"] * 12,
        "vector": ["[1.5, 2]"] * ROWS,
        "board": ["x1o/3/2x", "3/1o1/xxo"] * 30,
    }
    job = init(write_csv(tmp_path / "rows.csv", columns))
    board = {"alphabet": "ox", "positions": 9, "row_separator": "/", "row_width": 3, "stop": " "}
    assert job["features"] == {
        "x": {"scale": "z_score"},
        "holes": {"scale": "z_score", "fill": "previous"},
        "code": {"encode": "one_hot"},
        "country": {"encode": "one_hot"},
        "serial": {"dtype": "int64"},
        "fine": {"dtype": "float64"},
        "limit": {},
        "ok": {"encode": "one_hot"},
        "when": {"dtype": "timestamp"},
        "tags": {"encode": "multi_hot", "separator": "|"},
        "vector": {"scale": "z_score", "shape": [2]},
        "board": {"encode": "positional", **board},
    }
    assert list(left_out(job)) == ["user_id", "hash", "review", "blank", "day"]
    assert left_out(job)["review"] == "free text"
    assert "bad_rows" not in job


def test_awkward_names_and_paths_run(tmp_path, init):
    names = ["valid", "self", "a b", "a-b", "x", "x_missing", "no", "1", "é: #[\"']", "a\nb", "<<"]
    columns = {name: ["", *NOISE[1:]] if name == "valid" else NOISE for name in names}
    columns["x"] = ["", *["1"] * (ROWS - 1)]  # gets the flag x_missing
    job = init(write_csv(tmp_path / "it's [a]: #1" / "*.csv", columns))
    assert [settings.get("from", name) for name, settings in job["features"].items()] == names
    (tmp_path / "elsewhere" / "job.yaml").write_text(job["text"] + "output: ../out\n", "utf-8")
    beam_jobs.run(tmp_path / "elsewhere" / "job.yaml")
    loaded = load_all(tmp_path / "out")
    assert {name: len(loaded[name]) for name in job["features"]} == dict.fromkeys(
        job["features"], 60
    )


def test_rows_beyond_the_head_are_tried(tmp_path, init, monkeypatch):
    monkeypatch.setattr(opening, "ROWS", 30)
    columns = {"x": [*NOISE[:-1], ""], "turns": [*NOISE[:40], *["a"] * 20], "z": NOISE}
    job = init(write_csv(tmp_path / "rows.csv", columns))
    assert job["features"] == {"x": {"scale": "z_score", "fill": "mean"}, "z": {"scale": "z_score"}}
    assert list(left_out(job)) == ["turns"]


@pytest.mark.parametrize("rows", [100_050, 50])
def test_missing_labels_get_no_stand_in(tmp_path, capsys, monkeypatch, rows):
    monkeypatch.setattr(opening, "ROWS", 100_000)
    labels = [*(np.arange(rows - 20) % 3), *[""] * 20]
    path = write_csv(tmp_path / "rows.csv", {"x": np.resize(NOISE, rows), "label": labels})
    assert main(["init", str(path)]) == 0
    text = capsys.readouterr().out
    assert yaml.safe_load(text)["features"] == {
        "x": {"scale": "z_score"},
        "label": {"dtype": "int64"},
    }
    assert "\n# bad_rows: {max: 20}\n" in text


@pytest.mark.parametrize("label_first", [False, True])
def test_pixels_without_a_header(tmp_path, init, label_first):
    pixels = np.random.default_rng(0).integers(256, size=(ROWS, 144))
    pixels[:, 0] = 0
    parts = [pixels, STEPS[:, None] % 10]
    np.savetxt(tmp_path / "a.csv.gz", np.hstack(parts[::-1] if label_first else parts), "%d", ",")
    job = init(tmp_path / "a.csv.gz")
    span = {"first": f"c{int(label_first)}", "last": f"c{143 + label_first}"}
    assert job["input"]["header"] is False
    assert job["features"] == {
        "pixels": {"from": span, "dtype": "uint8", "shape": [12, 12]},
        "c0" if label_first else "c144": {"dtype": "int64"},
    }


def test_words_without_a_header(tmp_path, init):
    (tmp_path / "a.csv").write_text("red,small\nblue,small\nred,large\n" * 5)
    assert list(init(tmp_path / "a.csv")["features"]) == ["c0", "c1"]


def test_a_job_always_has_a_feature(tmp_path, init):
    job = init(write_csv(tmp_path / "a.csv", {"id": [f"row{n}" for n in STEPS]}))
    assert job["features"] == {"id": {"dtype": "string"}}


def test_json_lines(tmp_path, init):
    rows = (
        {
            "episode": n // 20,
            "step": n % 20,
            "pose": {"xy": [n / 7, 1]},
            "tags": ["a,b", "c"][: n % 3],
        }
        | {"ragged": [1] * (1 + n % 4), "done": n % 20 == 19}
        for n in range(ROWS)
    )
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = init(tmp_path / "a.jsonl")
    assert job["features"]["pose.xy"]["shape"] == [2]
    assert job["features"]["tags"] == {"encode": "multi_hot", "separator": "|"}
    assert job["features"]["done"] == {"dtype": "bool"}
    assert job["features"]["ragged"] == {"max_length": 4}
    assert job["sequence"] == {"series_by": ["episode"], "order_by": ["step"], "every": 1}


def test_parquet(tmp_path, init):
    columns = {
        "zip": ["10115", "20095"] * 30,
        "day": [datetime.date(2020, 1, 1) + datetime.timedelta(n) for n in range(ROWS)],
        "big": [None, *range(2**60, 2**60 + ROWS - 1)],
        "huge": pa.array([2**64 - 1] * ROWS, pa.uint64()),
        "half": [[1.5, None]] * ROWS,
        "nothing": pa.nulls(ROWS, pa.int64()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    job = init(tmp_path / "a.parquet")
    assert job["features"]["zip"] == {"encode": "one_hot"}
    assert job["features"]["big"] == {"dtype": "int64", "fill": "previous"}
    assert job["features"]["huge"] == {"dtype": "float64"}
    assert job["features"]["half"] == {"shape": [2], "fill": 0}
    assert job["sequence"] == {"order_by": ["day"], "every": "1d"}
    assert list(left_out(job)) == ["nothing"]


def test_tfrecords(tmp_path, init):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for n in range(ROWS):
            example = tf.train.Example()
            features = example.features.feature
            features["pose"].float_list.value.extend(NOISE[:4] + n)
            features["label"].int64_list.value.append(n % 3)
            packed = {"floats": NOISE.astype("<f4").tobytes(), "zeros": bytes(6), "word": b"hi"}
            for name, value in (packed | {"photo": png(4, 5)}).items():
                features[name].bytes_list.value.append(value)
            writer.write(example.SerializeToString())
    assert init(tmp_path / "a.tfrecord")["features"] == {
        "pose": {"scale": "z_score", "shape": [4]},
        "label": {"dtype": "int64"},
        "floats": {"decode": "raw", "dtype": "float32", "shape": [ROWS]},
        "zeros": {"decode": "raw", "dtype": "uint8", "shape": [6]},
        "word": {"encode": "one_hot"},
        "photo": {"decode": "image", "dtype": "uint8", "shape": [4, 5, 3]},
    }


def test_a_folder_of_images(tmp_path, init):
    contents = {"01/a": png(4, 6), "01/b": png(4, 6, "L"), "02/c": png(9, 9)}
    for name, content in contents.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / f"{name}.png").write_bytes(content)
    assert init(tmp_path / "in")["features"] == {
        "image": {"decode": "image", "dtype": "uint8", "shape": [4, 6, 3], "resize": True},
        "label": {"encode": "one_hot"},
    }


def test_a_column_of_image_paths(tmp_path, init):
    (tmp_path / "frames").mkdir()
    names = [f"frames/{n}.png" for n in range(4)]
    for name, height in zip(names, [4, 4, 9, 4], strict=True):
        (tmp_path / name).write_bytes(png(height, 6))
    columns = {"frame": names, "gone": [f"old/{name}" for name in names]}
    job = init(write_csv(tmp_path / "rows.csv", columns))
    assert job["features"] == {
        "frame": {"decode": "image_file", "dtype": "uint8", "shape": [4, 6, 3], "resize": True},
        "gone": {"encode": "one_hot"},
    }


@pytest.mark.parametrize(
    ("name", "sequence", "omitted"),
    [
        ("lichess_puzzles.csv", None, ["c0", "c2"]),
        (
            "nyc_airport_weather_hourly.csv",
            {"series_by": ["origin"], "order_by": ["time_hour"], "every": "1h"},
            [],
        ),
        (
            "weather_two_cities_daily.csv",
            {"series_by": ["location"], "order_by": ["date"], "every": "1d"},
            [],
        ),
        ("penguins_raw.csv", None, ["Individual ID", "Comments"]),
        ("expert_cartpole.npz", {"starts_when": "episode_starts"}, []),
        ("delta_binary_packed.parquet", None, []),
    ],
)
def test_real_data(shared_data, init, name, sequence, omitted):
    job = init(shared_data / name)
    assert (job.get("sequence"), list(left_out(job))) == (sequence, omitted)
    assert "bad_rows" not in job
    assert ("episode_returns" in job["text"]) == name.endswith(".npz")


def test_no_such_data(tmp_path, capsys):
    assert main(["init", str(tmp_path / "absent.csv")]) == 2
    assert "absent.csv" in capsys.readouterr().err
