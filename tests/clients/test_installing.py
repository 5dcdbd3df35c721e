"""The package beside its neighbours: PyTorch, transformers, and a user's own modules."""

import importlib.metadata
import os
import shutil
import site
import subprocess
import sys

import pytest

from tests.clients.conftest import ROOT

pytestmark = pytest.mark.clients

TRAIN = "import torch; torch.optim.Adam(torch.nn.Linear(1, 1).parameters()).step()"
RUN = (
    "import beam_jobs; "
    "beam_jobs.run({'features': {'x': {'encode': 'index'}}, 'output': 'out'}, data={'x': ['a']}); "
    "next(iter(beam_jobs.load('out')))"
)
ENCODE = "import beam_jobs; beam_jobs.positional('a', alphabet='a', positions=1)"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments, **options):
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, **options)


@pytest.mark.parametrize("before", [RUN, f"import torch; {RUN}", f"import tensorflow; {ENCODE}"])
def test_pytorch_trains_after_we_have_used_tensorflow(before, tmp_path):
    run(sys.executable, "-c", f"{before}; {TRAIN}", cwd=tmp_path)


@pytest.fixture
def source(tmp_path):
    """A fresh clone, with the changes that are not committed yet."""
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name, follow_symlinks=False)
    return tmp_path / "source"


def test_the_tokenizers_extra_goes_with_current_transformers(source):
    wanted = f"transformers=={importlib.metadata.version('transformers')}"
    arguments = ["--constraint", "constraints.txt", "--python", sys.executable, "-"]
    assert wanted in uv("pip", "compile", *arguments, input=f".[tokenizers]\n{wanted}", cwd=source)


def requirement(way, source):
    if way in ("wheel", "sdist"):
        uv("build", f"--{way}", "--python", sys.executable, cwd=source)
        return source.glob("dist/beam_jobs*")
    if way == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
            run("git", *command, cwd=source)
        return [f"git+file://{source}"]
    if way == "zip":  # unpacked, it has a file of text for each link
        (source / "beam_jobs/transforms").unlink()
        (source / "beam_jobs/transforms").write_text("../transforms")
    return {"editable": ["--editable", source], "reader": [source / "reader"], "zip": [source]}[way]


@pytest.mark.parametrize("way", ["wheel", "sdist", "editable", "git", "zip", "reader"])
def test_an_install_takes_one_import_name(way, source, tmp_path):
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", "--no-deps", *requirement(way, source))
    (tmp_path / "project/transforms").mkdir(parents=True)
    (tmp_path / "project/transforms/flip.py").write_text("OWNER = 'user'")
    program = f"""
import importlib.util, sys
assert not any(map(importlib.util.find_spec, ["tests", "examples", "benchmarks"]))
from transforms.flip import OWNER
import beam_jobs
sys.path += {site.getsitepackages()}  # for the dependencies
import beam_jobs.transforms.arrays.ranges as ours
print(OWNER, ours.__file__)
"""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python = tmp_path / "venv/bin/python"
    printed = run(python, "-c", program, cwd=tmp_path / "project", env=environment)
    assert printed.startswith(f"user {tmp_path}")
