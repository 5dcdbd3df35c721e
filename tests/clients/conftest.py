"""These tests run beside the light install, which cannot write a dataset. BEAM_JOBS_PYTHON can."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

os.environ["OMP_NUM_THREADS"] = "1"  # the models are tiny, and idle threads spin
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """A folder with the datasets of `write_datasets.py`."""
    folder = tmp_path_factory.mktemp("datasets")
    python = os.environ.get("BEAM_JOBS_PYTHON", ROOT / ".venv/bin/python")
    subprocess.run([python, Path(__file__).with_name("write_datasets.py"), folder], check=True)
    return folder / "out"
