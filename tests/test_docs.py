"""Runs the manual's job files, commands and Python on small data that fits them."""

import contextlib
import datetime
import importlib.util
import re
import shlex
import shutil

import pytest

from beam_jobs.cli.main import main
from beam_jobs.config import Job
from tests.support import ROOT, write_csv

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def write_samples(folder):
    days = [datetime.date(2026, 1, 1) + datetime.timedelta(n) for n in range(30)]
    weather = {
        "location": ["Oslo"] * 30 + ["Rome"] * 30,
        "date": days * 2,
        "temp": ["NA" if n == 5 else n % 17 + 0.5 for n in range(60)],
        "weather": ["sun", "rain", "sun", "fog"] * 15,
    }
    for name in ("weather.csv", "days/2026-01-01.csv"):
        write_csv(folder / name, weather)
    later = [day + datetime.timedelta(30) for day in weather["date"]]
    write_csv(folder / "days/2026-01-02.csv", weather | {"date": later})
    bundled = importlib.util.find_spec("vega_datasets").submodule_search_locations[0]
    (folder / "examples/data").mkdir(parents=True)
    shutil.copy(f"{bundled}/_data/seattle-weather.csv", folder / "examples/data")  # as run_local.sh
    write_csv(folder / "games.csv", {"code": ["a1b2b"], "fen": ["k7/8/8/8/8/8/8/6QK b - - 0 1"]})


def run_command(line):
    words = shlex.split(line, comments=True)
    assert words[0] == "beam-jobs"
    with contextlib.ExitStack() as stack:
        if ">" in words:
            *words, _, target = words
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(target, "w"))))
        assert main(words[1:]) == 0, line


@pytest.mark.parametrize(
    "page", ["README.md", "docs/job-file.md", "docs/features.md", "docs/daily.md"]
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?ms)^```(yaml|sh|python)\n(.*?)^```", (ROOT / page).read_text("utf-8"))
    files = {text: name[1] for _, text in blocks if (name := re.match(r"# (\w+\.\w+)\n", text))}
    for text, name in files.items():
        (tmp_path / name).write_text(text)
    for language, text in blocks:
        if text in files:
            continue
        if language == "yaml":
            (tmp_path / "example.yaml").write_text(text)
            run_command("beam-jobs run example.yaml")
        elif language == "sh":
            for line in text.splitlines():
                run_command(line)
        else:
            code = compile(text, page, "exec")
            if "airflow" not in text:
                exec(code, {})
    datasets = [manifest.parent for manifest in tmp_path.rglob("manifest.json")]
    assert datasets
    assert all(main(["verify", str(dataset)]) == 0 for dataset in datasets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


def test_every_key_of_the_job_file_is_documented():
    schema = Job.model_json_schema()
    sections = [schema, *schema["$defs"].values()]
    keys = {key for section in sections for key in section.get("properties", ())}
    pages = (ROOT / f"docs/{name}.md" for name in ("job-file", "features", "steps"))
    code = " ".join(
        span
        for page in pages
        for span in re.findall(r"`[^`\n]+`|^## .*", page.read_text("utf-8"), re.M)
    )
    words = set(re.findall(r"\w+", code))
    assert keys - words == set()
