import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import beam_jobs
from beam_jobs.cli.main import main
from beam_jobs.tools.report import excerpt
from tests.support import write_csv

ROWS = 3000
MARKUP = '<script>alert(1)</script><img src="x">'
PIXELS = np.arange(64).reshape(8, 8) * 4


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.words = source, [], []
        self.feed(source)
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data.strip())

    def having(self, tag, kind):
        return [found for name, found in self.tags if name == tag and found.get("class") == kind]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    columns = {
        "series": np.arange(ROWS) // 500,
        "x": [MARKUP, "", *np.linspace(100, 200, ROWS - 2)],
        "kind": ["sun", "sun", MARKUP] * (ROWS // 3),
        "token": [f"token{n}" for n in range(ROWS)],
        "wide": ["1e308", "-1e308", "inf"] * (ROWS // 3),
        "image": [str(PIXELS.ravel().tolist())] * ROWS,
    }
    features = {
        "<b>x</b>": {"from": "x", "scale": "z_score", "fill": "mean"},
        "kind": {"encode": "one_hot"},
        "fixed": {"from": "kind", "encode": "multi_hot", "vocabulary": ["hail", "sun"]},
        "token": {"encode": "index"},
        "text": {"from": "kind", "dtype": "string"},
        "wide": {"dtype": "float64"},
        "image": {"shape": [8, 8], "scale": "unit"},
    }
    beam_jobs.run(
        {
            "input": write_csv(folder / "rows.csv", columns),
            "features": features,
            "sequence": {"series_by": "series"},
            "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2, "none": 0}},
            "windows": {"batch_size": 4, "time_depth": 7},
            "bad_rows": {"max": 1},
            "output": {"path": folder / "out", "shard_mb": 0.1},
        },
        allow_empty=True,
    )
    return folder / "out"


def report(dataset):
    path = dataset.parent / "pages" / "report.html"
    assert main(["report", str(dataset), "--html", str(path)]) == 0
    return Page(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def page(dataset):
    return report(dataset)


def test_the_page_stands_alone_and_users_text_stays_text(page):
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "object"}
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert links
    assert all(link.startswith(("#", "data:image/png;")) for link in links)
    assert "<b>x</b>" in page.words
    assert MARKUP in page.words


def test_lanes_show_padding_and_each_series_start(page):
    assert len(page.having("rect", "lane")) == 2 * 4
    assert len(page.having("rect", "pad")) == 2 * 4
    stream = page.having("rect", "bar")[0]
    starts = np.array(re.findall(r"M(\d+)", page.having("path", "start")[0]["d"]), float)
    shares = (starts - float(stream["x"])) / float(stream["width"])
    np.testing.assert_allclose(shares, np.arange(6) / 6, atol=0.002)


def test_vocabularies_histograms_and_rates(page):
    assert re.search(r"0 sun 1,59\d 1 <script>", page.text)
    assert re.search(r"0 hail 0 1 sun 1,59\d", page.text)
    assert "and 2,379 more values" in page.text
    assert len(page.source) < 50_000
    assert re.search(
        r"100 200 +values mean deviation train 2,399 14\d\S* \S+ eval 600 15\d", page.text
    )
    assert "token eval out of vocabulary 600 100.00%" in page.text
    assert "<b>x</b> train missing 1 " in page.text
    assert f"rows.csv 1 x {MARKUP} is not a plain number" in page.text


def test_images_are_the_rows_pixels(page):
    url = next(found["src"] for tag, found in page.tags if tag == "img")
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    np.testing.assert_array_equal(np.asarray(image), PIXELS)


def test_a_large_dataset_is_sampled_and_says_so(page, dataset, monkeypatch):
    assert "train, all 2,399 rows" in page.text
    monkeypatch.setattr(excerpt, "_MOST_BYTES", 85_000)
    text = report(dataset).text
    assert re.search(r"train, \d{3} of 2,399 rows", text)
    assert "series starts are from 8 of the windows" in text


def test_a_folder_is_no_place_for_the_page(dataset, capsys):
    assert main(["report", str(dataset), "--html", str(dataset.parent)]) == 2
    assert "cannot write" in capsys.readouterr().err
