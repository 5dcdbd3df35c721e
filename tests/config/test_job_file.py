import contextlib
import random
import subprocess
import sys

import pytest

from beam_jobs import JobError
from beam_jobs.config import read_job
from beam_jobs.config.reading import parse_setting

BASE = "input: data.csv\noutput: out\n"
FULL = f"""{BASE}features:
  temp: {{scale: z_score, fill: mean}}
  kind: &category {{encode: one_hot, vocabulary: [no, on, 010, null, 1e3]}}
  other: {{<<: *category, oov_buckets: 2}}
  board: {{encode: positional, alphabet: {{a: 1, b: 2}}, depth: 100, positions: 10, shape: [1000]}}
  pixels: {{from: {{first: c0, last: c9}}, dtype: uint8}}
  plain:
sequence: {{series_by: place, order_by: [{{column: date, format: "%d/%m/%Y"}}], max_gap: 1h}}
split: {{by: time, fractions: {{test: 0.1, eval: 0.2, train: 0.7}}}}
targets: {{next: {{feature: temp, shift: 2}}}}
windows: {{batch_size: 4, time_depth: 3, end: wrap, count: {{train: 5}}}}
bad_rows: {{max: 0.01}}
"""


def read(tmp_path, text, *settings):
    path = tmp_path / "job.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_job(path, [parse_setting(setting) for setting in settings])


def test_text_stays_as_typed_and_train_comes_first(tmp_path):
    job = read(tmp_path, FULL)
    assert job.features["other"].vocabulary == ("no", "on", "010", "null", "1e3")
    assert job.split_names == ("train", "test", "eval")
    assert read_job(job.model_dump(mode="json", by_alias=True, exclude_defaults=True)) == job


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(tmp_path, encoding):
    assert read(tmp_path, FULL.replace("\n", "\r\n").encode(encoding)) == read(tmp_path, FULL)


def test_paths_start_at_the_file_and_overrides_at_the_working_directory(tmp_path, monkeypatch):
    (folder := tmp_path / "jobs").mkdir()
    monkeypatch.chdir(tmp_path)
    job = read(folder, BASE + "features: [x]", "input.path.eval=*.csv", "output.work_dir=w")
    assert job.input.path == {"train": (f"{folder}/data.csv",), "eval": (f"{tmp_path}/*.csv",)}
    assert (job.output.path, job.output.work_dir) == (f"{folder}/out", f"{tmp_path}/w")
    assert (
        read(folder, BASE + "features: [x]", "output=2026-01-31").output.path
        == f"{tmp_path}/2026-01-31"
    )


def test_a_mapping_is_left_alone_and_its_floats_are_decimals():
    split = {"by": "row", "fractions": {"train": 0.7, "a": 0.2, "b": 0.1}}
    mapping = {"input": "a", "output": "b", "features": {"x": None}, "split": split}
    assert read_job(mapping).split_names == ("train", "a", "b")
    assert mapping["input"] == "a"


WINDOWS = "windows: {batch_size: 2, time_depth: 2}"
POSITIONAL = "encode: positional, positions: 4"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "features:\n  x: {scal: unit}",
            "line 4: features.x.scal: unknown key. Did you mean 'scale'",
        ),
        ("features: [x]\nwindow: {}", "Did you mean 'windows'"),
        ("features: {x: {scale: zscore}}", "Did you mean 'z_score'"),
        ("features:\n  x: {}\n  x: {}", "line 5: the key 'x' is repeated; it is on line 4"),
        ("features: [x", "not valid YAML"),
        ("features:\u00a0[x]\nids: {}", "Line 3 has a no-break space"),
        ("", "features: this key is required"),
        ("features: [reset]", "taken by the output"),
        ("features: [a-b, a_b]", "serving model could not tell"),
        ("features: {x: {top_k: 3}}", "`top_k` needs `encode"),
        ("features: {x: {encode: one_hot, scale: unit}}", "does not go with `encode`"),
        ("features: {x: {encode: one_hot, vocabulary: [a, a]}}", "twice"),
        ("features: {x: {dtype: uint8, fill: 300}}", "not a uint8"),
        ("features: {x: {dtype: int64, fill: mean}}", "a mean is no int64"),
        (f"features: {{x: {{{POSITIONAL}, alphabet: ab1}}}}", "skips: none"),
        (f"features: {{x: {{{POSITIONAL}, alphabet: ab, shape: [9]}}}}", "holds 9 values"),
        (f"features: {{x: {{{POSITIONAL}, alphabet: ab, depth: 1}}}}", "no room for channel 1"),
        (f"features: {{x: {{{POSITIONAL}, alphabet: ab, depth: 99999999}}}}", "the limit is"),
        ("features: [x]\ntargets: {y: {feature: xx}}", "Did you mean 'x'"),
        ("features: [x]\nsplit: {by: row, fractions: {train: 0.8, eval: 0.1}}", "sum to 0.9"),
        (f"features: [x]\n{WINDOWS}\nsplit: {{by: row, fractions: {{train: 1}}}}", "by: row"),
        (f"features: [x]\n{WINDOWS}\nshuffle: {{}}", "`shuffle` would destroy"),
        ("features: [x]\nsplit: {by: row, fractions: {train: 0.5, ../up: 0.5}}", "file names"),
        ("features: [x]\nwindows: {batch_size: 0, time_depth: 1}", "windows.batch_size"),
        ("features: [x]\nsequence: {order_by: t, max_gap: soon}", "neither a number nor"),
        ("features: [x]\nbad_rows: {max: 1.5}", "fraction below 1"),
        ("features: " + "[" * 100_000, "nest"),
        ("features: &a [*a]", "aliases expand"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(JobError, match=message):
        read(tmp_path, BASE + text)


def test_mangled_job_files_end_in_a_job_or_a_job_error(tmp_path):
    rng = random.Random(0)
    scraps = [
        *"{}[]:,&*!|>'\"#%-? \n\t\0",
        "\xff",
        "null",
        "-1",
        "1e999",
        "9" * 30,
        "nan",
        "!!set",
        "<<",
    ]
    accepted = 0
    for _ in range(1500):
        text = FULL
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text = text[:place] + rng.choice(scraps) + text[place + rng.choice([0, 1, 4]) :]
        with contextlib.suppress(JobError):
            accepted += bool(read(tmp_path, text.encode("latin-1")))
    assert 0 < accepted < 1500


def test_help_and_mistakes_answer_without_beam_or_tensorflow(tmp_path):
    (tmp_path / "data.csv").write_text("x\n1\n")
    (tmp_path / "job.yaml").write_text(BASE + "features: {x: {}}")
    script = """
import sys
from beam_jobs.cli.main import main
big = ["--set=features.x.shape=[256,256,3]", "--set=windows={batch_size: 64, time_depth: 128}"]
extras = [["--set=features.x.scal=1"], ["--set=features=[xx]"], ["--overwite"], ["--workers=0"]]
assert main(["--help"]) == 0
assert [main(["run", "job.yaml", *extra]) for extra in [*extras, big]] == [2] * 5
assert not {"tensorflow", "apache_beam"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "6.4 GB" in done.stderr and "2 GB" in done.stderr
    assert "Traceback" not in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize("key", ["windows.stride", "split.per", "features.temp.per"])
def test_an_unknown_key_gets_no_far_fetched_hint_and_names_its_flag(tmp_path, key):
    with pytest.raises(JobError, match=rf"^--set {key}: unknown key. Known: "):
        read(tmp_path, FULL, f"{key}=2")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("windows.batch_size=0", "should be 1 or more, not '0'"),
        ("windows.batch_size=many", "should be a whole number, not 'many'"),
        ("features.temp.from=[]", "should not be empty"),
        ("features.temp.shape=[1,1,1,1,1,1,1,1,1]", "should have at most 8 entries"),
        ("windows.align_series=2", "should be true or false"),
    ],
)
def test_problems_are_in_the_job_files_terms(tmp_path, setting, message):
    with pytest.raises(JobError) as caught:
        read(tmp_path, FULL, setting)
    key = setting.partition("=")[0]
    assert str(caught.value).startswith(f"--set {key}: {message}")
