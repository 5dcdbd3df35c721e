"""Runs each recipe as typed. PyTorch's part runs here, and all else in the full environment."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.clients

ROOT = Path(__file__).resolve().parents[2]
FULL = os.environ.get("BEAM_JOBS_PYTHON", str(ROOT / ".venv/bin/python"))


def printed_by(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/recipes/*.md")), ids=lambda page: page.stem)
def test_a_recipe_prints_what_it_says(page, tmp_path):
    text, printed = page.read_text("utf-8"), ""
    for language, code in re.findall(r"(?ms)^```(yaml|sh|python)\n(.*?)^```", text):
        if language == "yaml":
            (tmp_path / code.split()[1]).write_text(code)
        elif language == "sh":
            for line in code.splitlines():
                printed_by([FULL, "-m", "beam_jobs", *shlex.split(line)[1:]], tmp_path)
        else:
            python = sys.executable if "import torch" in code else FULL
            printed += printed_by([python, "-c", code], tmp_path)
    (promised,) = re.findall(r"# prints: (.*)", text)
    assert promised in printed
