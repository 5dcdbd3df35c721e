import hashlib
import json

import pytest
import tensorflow as tf

import beam_jobs
from beam_jobs.cli.main import main
from tests.pipeline.direct import Direct
from tests.support import write_csv


def fails(folder, capsys, code=3):
    assert main(["verify", str(folder)]) == code
    return capsys.readouterr().err


def test_a_whole_dataset_passes(windows, capsys):
    assert main(["verify", str(windows)]) == 0
    assert "90 rows in 8 records" in capsys.readouterr().out


def test_a_flipped_byte_in_any_file_is_found(copy, capsys):
    files = [path for path in copy.glob("run-*/**/[!.]*") if path.is_file() and path.stat().st_size]
    assert len(files) >= 8
    for path in files:
        content = path.read_bytes()
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        assert path.name in fails(copy, capsys)
        path.write_bytes(content)


def edit_manifest(folder, change):
    document = json.loads((folder / "manifest.json").read_text())
    change(document)
    (folder / "manifest.json").write_text(json.dumps(document))


def test_counts_that_do_not_add_up(copy, capsys):
    edit_manifest(copy, lambda document: document["splits"]["train"].update(rows=91))
    assert "rows written" in fails(copy, capsys)


def test_a_newer_format_is_refused_by_name(copy, capsys):
    edit_manifest(copy, lambda document: document.update(format_version=4))
    assert "format_version 4" in fails(copy, capsys, code=2)
    with pytest.raises(beam_jobs.JobError, match="format_version 4"):
        beam_jobs.load(copy)


def test_keys_of_a_later_release_are_passed_over(copy):
    edit_manifest(copy, lambda document: document["splits"]["train"].update(novelty=1))
    assert main(["verify", str(copy)]) == 0


def test_no_manifest_or_a_cut_one(copy, capsys):
    (copy / "manifest.json").write_text("{")
    assert "damaged" in fails(copy, capsys)
    (copy / "manifest.json").unlink()
    assert "no dataset" in fails(copy, capsys)


@pytest.mark.parametrize(
    ("name", "cell", "value", "message"),
    [
        ("example_id", 0, 1, "repeats the id 1"),
        ("example_id", 0, -1, "padding"),
        ("example_id", 0, 99, "out of range"),
        ("example_id", 4, 7, "lanes that overlap disagree"),
        ("window", 0, 1, "breaks its lanes"),
        ("reset", 1, 0, "wrong reset"),
    ],
)
def test_wrong_content_is_found_even_under_right_checksums(
    tmp_path, capsys, name, cell, value, message
):
    # The first window is [[0, 2], [1, 3], [2, 4]]: its fifth cell repeats its second.
    windows = {"batch_size": 2, "time_depth": 3, "inter_cursor_space": 2}
    data, out = write_csv(tmp_path / "data.csv", {"x": range(8)}), tmp_path / "out"
    manifest = Direct({"input": data, "features": ["x"], "windows": windows, "output": out}).write()
    path = out / manifest.splits["train"].shards[0].path
    examples = [tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(str(path))]
    examples[0].features.feature[name].int64_list.value[cell] = value
    with tf.io.TFRecordWriter(str(path)) as writer:
        for example in examples:
            writer.write(example.SerializeToString())
    content = path.read_bytes()
    sums = {
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
        "tail": content[-8:].hex(),
    }
    edit_manifest(out, lambda document: document["splits"]["train"]["shards"][0].update(sums))
    assert message in fails(out, capsys)
