import json
import re
import subprocess
import sys

import numpy as np
import pytest

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.cli.terminal import grid
from tests.support import write_csv

ODD = 'it\'s "odd" \\ {é}'
FEN = "k7/8/8/3pP3/8/8/8/6QK"
ROWS = 14
COLUMNS = {
    "series": ["a"] * 5 + ["b"] * 9,
    "x": [10.0 * n for n in range(ROWS)],
    "big": [2**60 + n for n in range(ROWS)],
    "exact": ["inf", ""] + [0.1] * 12,
    "kind": ["rain", "sun", "sun", "\x1b[31m[bold]", "hail"] + ["sun"] * 8 + [""],
    "tags": ["p|q", "q"] * 7,
    "board": [f"{FEN} w - - 0 1"] * ROWS,
    "when": ["2020-01-02T03:04:05"] * ROWS,
    "byte": range(ROWS),
    "flag": ["true", "false"] * 7,
}
BOARD = {"from": "board", "encode": "positional", "alphabet": "PNBRQKpnbrqk", "positions": 64}
FEATURES = {
    "x": {"scale": "z_score"},
    "big": {"dtype": "int64"},
    "exact": {"dtype": "float64", "fill": "nan"},
    "kind": {"encode": "one_hot"},
    "dense": {"from": "kind", "encode": "one_hot", "store": "dense", "oov_buckets": 2},
    "slot": {"from": "kind", "encode": "index"},
    "tags": {"encode": "multi_hot", "separator": "|"},
    "board": BOARD | {"row_separator": "/", "row_width": 8, "stop": " ", "shape": [8, 8, 12]},
    "when": {"dtype": "timestamp"},
    "bytes": {"from": ["byte", "byte"], "dtype": "uint8"},
    "flag": {"dtype": "bool"},
    ODD: {"from": "kind", "dtype": "string"},
}
PLAIN = ("big", "exact", "board", "bytes", "flag", ODD)


def build(folder, **sections):
    source = write_csv(folder / "rows.csv", COLUMNS)
    beam_jobs.run({"input": source, "features": FEATURES, **sections}, allow_empty=True)
    return sections["output"]["path"]


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    return build(
        folder,
        sequence={"series_by": "series"},
        split={"by": "time", "fractions": {"train": 0.8, "eval": 0.2, "none": 0}},
        targets={"next_kind": {"feature": "kind"}, "next_x": {"feature": "x"}},
        windows={"batch_size": 2, "time_depth": 4},
        output={"path": folder / "it's {here}", "compression": "gzip"},
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    features = {name: FEATURES[name] for name in PLAIN}
    return build(folder, features=features, output={"path": folder / "out", "shard_mb": 0.0001})


@pytest.fixture
def inspect(capsys):
    def call(*arguments):
        assert main(["inspect", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return call


def line_of(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"  {name} "))


def test_summary(inspect, windowed):
    text = inspect(windowed)
    assert line_of(text, "train").split()[:5] == ["train", "11", "2", "2", "6"]
    assert "[4, 2, 8, 8, 12]" in line_of(text, "board")
    assert line_of(text, "out of vocabulary").split()[3:6] == ["eval", "kind", "1"]
    assert json.loads(inspect(windowed, "--json"))["splits"]["eval"]["rows"] == 3


def test_an_example_is_decoded_back(inspect, windowed):
    text = inspect(windowed, "--id", 2)
    assert "rows.csv, row 3" in text
    assert "train, window 0, t2, b0" in text
    expected = {
        **dict.fromkeys(["kind", "dense", "slot"], "'sun'"),
        "tags": "'q', 'p'",
        "board": repr(FEN),
        "x": "(raw 20)",
        "next_x": "(raw 30)",
        "big": str(2**60 + 2),
        "when": "2020-01-02T03:04:05Z",
        "next_kind": r"'\x1b[31m[bold]'",
    }
    for name, value in expected.items():
        assert value in line_of(text, name)
    assert "\x1b" not in text


def test_what_cannot_be_decoded_is_named(inspect, windowed):
    for name in ("kind", "dense", "slot"):
        assert "(out of vocabulary)" in line_of(inspect(windowed, "--id", 4), name)
        assert "(missing)" in line_of(inspect(windowed, "--id", 13), name)
    assert "(absent)" in line_of(inspect(windowed, "--id", 3), "next_x")


def test_json_of_an_example_is_strict_and_as_lookup_gives_it(inspect, plain):
    first, second = (
        json.loads(inspect(plain, "--id", n, "--json"), parse_constant=pytest.fail) for n in (0, 1)
    )
    assert (first["features"].pop("exact"), second["features"]["exact"]) == ("Infinity", None)
    assert first["features"].pop(ODD) == "rain"
    (expected,) = beam_jobs.lookup(plain, [0])
    expected["features"] = {name: expected["features"][name].tolist() for name in first["features"]}
    assert first == expected
    assert len(first["features"]) == len(PLAIN) - 2


def test_a_window_is_a_grid(inspect, windowed):
    def cells(number):
        lines = inspect(windowed, "--window", number).splitlines()
        return [line.split()[1:] for line in lines if re.match(r"  t\d", line)]

    assert cells(0) == [["*0", "*7"], ["1", "8"], ["2", "9"], ["3!", "10"]]
    assert cells(1) == [["*5", "11!"], ["6", "."], [".", "."], [".", "."]]
    window = json.loads(inspect(windowed, "--window", 0, "--split", "eval", "--json"))
    assert window["example_id"] == [[4, 13], [12, -1], [-1, -1], [-1, -1]]
    assert window["reset"][1] == [True, False]


def test_a_large_grid_keeps_its_corners(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    ids = np.arange(512 * 256).reshape(512, 256)
    lines = grid(ids, ids < 0, ids >= 0, most_steps=64)
    assert len(lines) <= 65
    assert max(map(len, lines)) <= 100
    assert (lines[1].split()[1], lines[-1].split()[-1]) == ("0", str(ids.max()))


@pytest.mark.parametrize(
    ("name", "split"),
    [("windowed", "train"), ("windowed", "eval"), ("windowed", "none"), ("plain", "train")],
)
def test_the_snippet_gives_what_load_gives(inspect, request, name, split):
    path = request.getfixturevalue(name)
    code = inspect(path, "--snippet", "--split", split)
    assert re.findall(r"^(?:import|from) .*", code, re.MULTILINE) == ["import tensorflow as tf"]
    namespace = {}
    exec(code, namespace)
    ours, theirs = namespace["dataset"], beam_jobs.load(path, split)
    assert ours.element_spec == theirs.element_spec
    assert len(ours) == len(theirs)
    np.testing.assert_equal(list(ours.as_numpy_iterator()), list(theirs.as_numpy_iterator()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--id", "14"], "ids 0 to 13"),
        (["--id", str(2**70)], "64-bit"),
        (["--window", "0"], "no windows"),
        (["--split", "trian"], "Did you mean 'train'"),
    ],
)
def test_mistakes_exit_with_2(plain, capsys, arguments, message):
    assert main(["inspect", str(plain), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_quick_commands_import_no_framework(plain):
    source, job = plain.parent / "rows.csv", plain.parent / "job.yaml"
    job.write_text(json.dumps({"input": "rows.csv", "features": FEATURES}))
    commands = [["init", source], ["plan", job], ["inspect", plain, "--id", 1], ["schema"]]
    commands.append(["report", plain, "--html", plain.parent / "report.html"])
    script = (
        "import sys; from beam_jobs.cli.main import main\n"
        f"assert not any(map(main, {[list(map(str, each)) for each in commands]}))\n"
        "assert not {'tensorflow', 'apache_beam'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
