"""Samples and tokens in `inspect` and in the report."""

import json
import re

import pytest

from beam_jobs.cli.main import main
from tests.pipeline.direct import Direct
from tests.support import write_csv

TEXT = "<b>one</b> fish, two fish"


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    columns = {"shop": ["<i>a"] * 12 + ["b"] * 12, "sales": [*range(12), *range(1000, 2200, 100)]}
    job = {
        "input": write_csv(folder / "rows.csv", columns),
        "features": {"sales": {"scale": "z_score", "scale_by": "series"}},
        "sequence": {"series_by": "shop"},
        "samples": {"context": 3, "horizon": 2},
        "output": folder / "out",
    }
    Direct(job).write()
    return folder / "out"


@pytest.fixture
def show(capsys, tmp_path):
    def call(command, folder, *arguments):
        page = tmp_path / "page.html"
        more = ["--html", page] if command == "report" else arguments
        assert main([command, str(folder), *map(str, more)]) == 0
        printed = capsys.readouterr().out
        return page.read_text() if command == "report" else re.sub(" +", " ", printed)

    return call


def tokens(folder, **layout):
    (folder / "text.txt").write_text(TEXT)
    source = {
        "path": folder / "text.txt",
        "format": "text",
        "tokenize": {"column": "text", "by": "bytes"},
    }
    features = {"token": {"dtype": "uint16"}}
    Direct({"input": source, "features": features, "output": folder / "out", **layout}).write()
    return folder / "out"


def test_a_sample_is_in_the_raw_units_of_its_series(shops, show):
    shown = show("inspect", shops, "--sample", 9)
    assert "series 1 ('b')" in shown
    assert "context 0 13 1100\n 1 14 1200\n 2 15 1300\n future 0 16 1400\n 1 17 1500" in shown
    document = json.loads(show("inspect", shops, "--sample", 9, "--json"))
    assert document["values"]["future_example_id"] == [16, 17]
    assert "(raw 1100)" in show("inspect", shops, "--id", 13)


def test_the_summary_counts_samples_and_shows_the_first(shops, show):
    shown = show("inspect", shops)
    assert "train 24 2 16 " in shown and "sample 0 of train (0 to 15)" in shown


@pytest.mark.parametrize(
    ("flag", "number", "hint"), [("--window", 0, "--sample"), ("--sample", 16, "16 samples")]
)
def test_what_is_not_there_is_explained(shops, capsys, flag, number, hint):
    assert main(["inspect", str(shops), flag, str(number)]) == 2
    assert hint in capsys.readouterr().err


def test_the_report_plots_context_and_future_in_raw_units(shops, show):
    page = show("report", shops)
    assert page.count('class="line context"') == page.count('class="line future"') == 3
    assert ">2100</text>" in page and ">1700</text>" in page  # the last sample's range
    assert "&lt;i&gt;a" in page and "<i>a" not in page


@pytest.mark.parametrize("has_timestamp", [False, True])
def test_samples_and_splits_have_their_local_dates(tmp_path, show, has_timestamp):
    days = [f"2024-03-{day}" for day in range(20, 32)] + ["2024-04-01", "2024-04-02"]
    source = write_csv(tmp_path / "d.csv", {"day": days, "x": range(14)})
    job = {
        "input": {"path": source, "timezone": "Europe/Berlin"},
        "features": {"x": {}} | ({"day": {"dtype": "timestamp"}} if has_timestamp else {}),
        "sequence": {"order_by": "day", "every": "1d"},
        "split": {"by": "time", "starts": {"eval": "2024-03-31"}},
        "samples": {"context": 2, "horizon": 2},
        "output": tmp_path / "out",
    }
    Direct(job).write()
    shown = show("inspect", tmp_path / "out", "--split", "eval")
    assert (
        "train 2024-03-20 2024-03-30 11 1 " in shown and "eval 2024-03-31 2024-04-02 3 1 " in shown
    )
    rows = "context 2024-03-29 9 9\n 2024-03-30 10 10\n future 2024-03-31 11 11\n 2024-04-01 12 12"
    assert rows in shown
    page = show("report", tmp_path / "out")
    assert ">2024-03-29</text>" in page and ">2024-03-31</td>" in page
    assert '<path class="split0"' in page and '<path class="split1"' in page


def test_a_packed_example_has_its_loss_marked(tmp_path, show):
    source = write_csv(tmp_path / "d.csv", {"q": ["<b>", "two"], "a": ["<i>", "2"]})
    job = {
        "input": {"path": source, "tokenize": {"by": "bytes", "prompt": "{q}=", "column": "a"}},
        "features": {"token": {"dtype": "uint8"}, "loss": {"dtype": "bool"}},
        "samples": {"context": 16, "pack": "best_fit"},
        "output": tmp_path / "out",
    }
    Direct(job).write()
    shown, page = show("inspect", tmp_path / "out"), show("report", tmp_path / "out")
    assert "'<b>=⟦<i>⟧'" in shown and "&lt;b&gt;=<mark>&lt;i&gt;</mark>" in page
    for words in ("2 documents with 12 tokens", "33.3% of the tokens have loss", "fills 75.0%"):
        assert words in shown and words in page


def test_tokens_of_samples_show_as_text(tmp_path, show):
    dataset = tokens(tmp_path, samples={"context": 10, "horizon": 5})
    shown = show("inspect", dataset)
    assert "context '<b>one</b>'" in shown and "future ' fish'" in shown
    assert "row 1, step 3" in (one := show("inspect", dataset, "--id", 3)) and "111 ('o')" in one
    assert "<code>&lt;b&gt;one&lt;/b&gt;</code>" in show("report", dataset)


def test_tokens_of_windows_show_as_text(tmp_path, show):
    dataset = tokens(tmp_path, windows={"batch_size": 2, "time_depth": 13})
    assert f"b1 '{TEXT[13:]}'" in show("inspect", dataset, "--window", 0)
    assert f"<code>{TEXT[13:]}</code>" in show("report", dataset)
