"""Adds the rolling mean of the architecture page to a copy of the package, and runs it."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, write_csv

SCRIPT = """
from beam_jobs import blocks
from tests.pipeline.direct import Direct

features, sequence = {"x": {"rolling_mean": 4}}, {"series_by": "key"}
direct = Direct({"input": "d.csv", "features": features, "sequence": sequence, "output": "out"}, 90)
tables = [blocks.read_block(direct.run.work, block) for block in direct.streams().blocks]
print([value for table in tables for value in table["feature/x"].to_pylist()])
"""


def insert_before(path, anchor, text):
    source = path.read_text()
    assert source.count(anchor) == 1
    path.write_text(source.replace(anchor, text + anchor))


def test_a_new_operation_takes_a_file_a_key_and_a_line(tmp_path):
    section = (ROOT / "docs/architecture.md").read_text().partition("## A new row operation")[2]
    module, key, line = re.findall(r"(?ms)^```python\n(.*?)^```", section)[:3]
    package = shutil.copytree(ROOT / "beam_jobs", tmp_path / "beam_jobs")
    (package / module.split()[1]).write_text(module)
    insert_before(package / "config/feature.py", "    aggregate: ", f"    {key}")
    listed = package / "job/operations.py"
    insert_before(listed, "        has_segments and ", f"        {line.strip()},\n")
    imported = "from beam_jobs.transforms.rows.rolling_mean import RollingMean\n"
    insert_before(listed, "from beam_jobs.transforms.rows.segments", imported)
    data = {"key": list("a" * 30 + "b" * 2 + "c" * 9), "x": np.random.default_rng(0).random(41)}
    write_csv(tmp_path / "d.csv", data)

    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-c", SCRIPT]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    expected = pd.DataFrame(data).groupby("key")["x"].rolling(4, min_periods=1).mean()
    assert json.loads(printed) == pytest.approx(expected.tolist(), rel=1e-6)
