import json

import numpy as np
import pytest

import beam_jobs
from tests.pipeline.direct import Direct

_LARGE = {"block_bytes": 1 << 22, "task_bytes": 300_000, "chunk_bytes": 1 << 22}


def test_characters_on_lanes_are_a_plain_reshape(shared_data, tmp_path):
    path, lanes, depth = shared_data / "tiny_shakespeare.txt", 50, 200
    job = {
        "input": {"path": path, "format": "text", "tokenize": {"by": "characters"}},
        "features": {"token": {"encode": "index"}},
        "windows": {"batch_size": lanes, "time_depth": depth, "end": "drop"},
        "output": tmp_path,
    }
    manifest = Direct(job, **_LARGE).write()
    assert (manifest.rows.read, manifest.features["token"].vocabulary_size) == (1_115_394, 65)

    text = np.array(list(path.read_text()))
    expected = text[: len(text) // lanes * lanes].reshape(lanes, -1)
    data = beam_jobs.open(tmp_path, batch_major=True)
    windows = data[np.arange(len(data))]
    found = np.concatenate(data.decode("token", windows["token"]), axis=1)
    np.testing.assert_array_equal(found, expected[:, : expected.shape[1] // depth * depth])
    assert np.argwhere(windows["reset"]).tolist() == [[0, lane, 0] for lane in range(lanes)]
    (source,) = beam_jobs.lookup(tmp_path, 1_000_000)
    assert (source["row"], source["step"]) == (1, 1_000_000)


def _write_tokenizer(path, words):
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {w: n for n, w in enumerate(words)}}
    content = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    path.write_text(json.dumps(content))


def test_a_dataset_keeps_its_tokenizer_and_knows_another(tmp_path):
    documents = ["to be", "", "or not to be"]
    lines = (json.dumps({"text": text}) + "\n" for text in documents)
    (tmp_path / "d.jsonl").write_text("".join(lines))
    _write_tokenizer(tokenizer := tmp_path / "t.json", ["?", "to", "be", "or", "not", "."])
    job = {
        "input": {"path": tmp_path / "d.jsonl", "tokenize": {"by": tokenizer, "end": "."}},
        "features": {"token": {"dtype": "uint16"}},
        "samples": {"context": 4, "stride": 4, "across_series": True},
        "output": (out := tmp_path / "out"),
    }
    rows = Direct(job, fit=True).write().rows
    assert (rows.read, rows.empty) == (8, 1)
    assert beam_jobs.run(job)["status"] == "up to date"
    expected = [1, 2, 5, 3, 4, 1, 2, 5]

    _write_tokenizer(tokenizer, ["?", "be", "to", "or", "not", "."])
    data = beam_jobs.open(out)
    batch = data[[0, 1]]
    assert (batch["token"].dtype, batch["token"].ravel().tolist()) == (np.uint16, expected)
    assert data.decode("token", batch["token"]).tolist() == ["to be . or", "not to be ."]
    (source,) = beam_jobs.lookup(out, 4)
    assert (source["row"], source["step"]) == (3, 1)
    with pytest.raises(beam_jobs.JobError, match="already holds a dataset"):
        beam_jobs.run(job)
    with pytest.raises(beam_jobs.JobError, match="is not the tokenizer of the reused dataset"):
        beam_jobs.run(job | {"output": tmp_path / "next"}, after=out)
