"""These tests run where the full package is installed beside the libraries of `requirements.txt`.

Those that only read also run beside the light install. BEAM_JOBS_PYTHON then writes their datasets.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import beam_jobs  # noqa: F401  before any test imports TensorFlow, so that PyTorch works after it

ROOT = Path(__file__).resolve().parents[2]

os.environ.setdefault("BEAM_JOBS_PYTHON", sys.executable)
os.environ["OMP_NUM_THREADS"] = "1"  # the models are tiny, and idle threads spin
collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """A folder with the datasets of `write_datasets.py`."""
    folder = tmp_path_factory.mktemp("datasets")
    python = os.environ["BEAM_JOBS_PYTHON"]
    subprocess.run([python, Path(__file__).with_name("write_datasets.py"), folder], check=True)
    return folder / "out"
