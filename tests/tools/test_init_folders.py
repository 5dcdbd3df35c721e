"""What `init` makes of datasets as they are published, judged by what its job then writes."""

import io
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.tools.init import infer_job
from tests.pipeline.direct import Direct
from tests.support import write_csv


def rows_by_split(job):
    return {name: split["rows"] for name, split in beam_jobs.plan(job)["splits"].items()}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (["train.csv"], ["test.csv"]),
        (["train/a.csv", "train/b.csv"], ["test/a.csv"]),
        (["d-train-00000.csv", "d-train-00001.csv"], ["d-test-00000.csv"]),
        (["a/train.csv", "b/train.csv"], ["a/test.csv", "b/test.csv"]),
    ],
)
def test_files_that_are_named_as_splits(tmp_path, train, test):
    for name in train + test:
        write_csv(tmp_path / "training data" / name, {"x": [0.5, 1.5, "" if name in test else 3]})
    job = beam_jobs.init(tmp_path / "training data")
    assert rows_by_split(job) == {"train": 3 * len(train), "test": 3 * len(test)}
    listed = beam_jobs.init([tmp_path / "training data" / name for name in train + test])
    assert listed == job


def test_the_folder_of_a_competition(tmp_path):
    write_csv(tmp_path / "train.csv", {"x": [0.5, 1.5], "label": [0, 1]})
    write_csv(tmp_path / "test.csv", {"x": [2.5]})
    write_csv(tmp_path / "sample_submission.csv", {"label": [0]})
    text = infer_job([str(tmp_path)])
    assert rows_by_split(yaml.safe_load(text)) == {"train": 2}
    assert "without test, whose files lack" in text


def test_bad_rows_are_the_users_to_allow_and_unused_values_are_never_written(tmp_path, capsys):
    rows = (f"2026-01-{n + 1:02},u{n}@example.org,{'1,207' if n == 7 else n}" for n in range(30))
    (tmp_path / "data.csv").write_text("\n".join(["date,email,sales", *rows]))
    job, out = tmp_path / "job.yaml", tmp_path / "out"
    job.write_text(infer_job([str(tmp_path / "data.csv")]))
    assert main(["plan", str(job)]) == 3
    job.write_text(job.read_text().replace("# bad_rows: {max: 1}", "bad_rows: {max: 1}"))
    assert Direct(yaml.safe_load(job.read_text()) | {"output": out}).write().rows.rejected == 1
    assert main(["report", str(out), "--html", str(out / "report.html")]) == 0
    written = [job, *(path for path in out.rglob("*") if path.is_file())]
    assert [path for path in written if b"example.org" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", ["Москва", "Казань", "Нижний Новгород"]),
        ("cp1252", ["Köln", "Besançon", "Málaga"]),
        ("shift_jis", ["東京都の天気", "さいたま市", "おおさか"]),
    ],
)
def test_the_encoding_is_guessed_and_written(tmp_path, encoding, cities):
    rows = "".join(f"{city},{n}\n" for n, city in enumerate(cities))
    (tmp_path / "data.csv").write_bytes(f"city,x\n{rows}".encode(encoding))
    text = infer_job([str(tmp_path / "data.csv")])
    written = yaml.safe_load(text)["input"]["encoding"]
    assert rows.encode(encoding).decode(written) == rows
    assert cities[0] in text


@pytest.mark.parametrize("is_padded", [False, True])
def test_jpeg_frames_in_hdf5(tmp_path, is_padded):
    frames = []
    for pixels in np.random.default_rng(0).integers(256, size=(5, 24, 32, 3), dtype=np.uint8):
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG")
        frames.append(np.frombuffer(content.getvalue(), np.uint8))
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["action"] = np.arange(5) / 2
        if is_padded:
            file["top"] = [np.pad(frame, (0, 2000 - len(frame))) for frame in frames]
        else:
            file.create_dataset("top", 5, h5py.vlen_dtype(np.uint8))[:] = frames
    job = beam_jobs.init(tmp_path / "a.hdf5")
    assert job["features"]["top"] == {"decode": "image", "dtype": "uint8", "shape": [24, 32, 3]}
    assert rows_by_split(job) == {"train": 5}


def test_the_masks_of_robomimic(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for number in range(3):
            file[f"data/demo_{number}/actions"] = np.arange(4 + number) / 2
        file["mask/train"], file["mask/valid"] = [b"demo_0", b"demo_2"], [b"demo_1"]
    assert rows_by_split(beam_jobs.init(tmp_path / "a.hdf5")) == {"train": 10, "valid": 5}


def test_packed_values_of_netcdf(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["time"], file["t2m"] = np.arange(4), np.array([150, -100, -32767, 500], np.int16)
        file["t2m"].attrs.update(scale_factor=0.01, add_offset=280, _FillValue=np.int16(-32767))
        file["time"].make_scale("time")
        file["t2m"].dims[0].attach_scale(file["time"])
    text = infer_job([str(tmp_path / "a.nc")])
    assert "279 to 285; 1 missing" in text
    assert list(yaml.safe_load(text)["features"]) == ["t2m", "time"]


def test_the_episodes_of_lerobot(tmp_path):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta" / "info.json").write_text(json.dumps({"fps": 30}, indent=2))
    (tmp_path / "data" / "chunk-000").mkdir(parents=True)
    index = np.arange(12)
    frames = {"action": np.sin(index), "timestamp": np.float32(index % 6 / 30), "index": index}
    frames |= {"frame_index": index % 6, "episode_index": index // 6}
    pq.write_table(pa.table(frames), tmp_path / "data" / "chunk-000" / "file-000.parquet")
    job = beam_jobs.init(tmp_path)
    assert job["sequence"] == {
        "series_by": ["episode_index"],
        "order_by": ["frame_index"],
        "every": 1,
    }


def test_the_splits_of_tfds(tmp_path):
    import tensorflow as tf

    (tmp_path / "dataset_info.json").write_text('{"splits": [{"name": "train"}, {"name": "test"}]}')
    for split, count in {"train": 3, "test": 2}.items():
        with tf.io.TFRecordWriter(str(tmp_path / f"toy-{split}.tfrecord-00000-of-00001")) as writer:
            for number in range(count):
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.append(number / 2)
                writer.write(example.SerializeToString())
    assert rows_by_split(beam_jobs.init(tmp_path)) == {"train": 3, "test": 2}


def write_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("names", [("prompt", "completion"), ("instruction", "input", "output")])
def test_prompts_and_completions(tmp_path, names):
    rows = [{name: f"the {name} of {n}" for name in names} for n in range(3)]
    job = beam_jobs.init(write_lines(tmp_path / "a.jsonl", rows))
    assert job["input"]["tokenize"]["column"] == names[-1]
    assert list(job["features"]) == ["token", "loss"]
    assert rows_by_split(job) == {"train": sum(len(t) + 1 for row in rows for t in row.values())}


def test_chats(tmp_path):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    text = infer_job([str(write_lines(tmp_path / "a.jsonl", [{"messages": turns}] * 3))])
    job = yaml.safe_load(text)
    assert job["input"]["tokenize"]["chat"] == "messages"
    assert list(job["features"]) == ["token", "loss"]
    assert "\n# samples: {context: 1024, pack: best_fit}\n" in text
