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

from tests.support import ROOT

SCRIPT = """
import beam_jobs
from beam_jobs import blocks
from tests.pipeline.direct import Direct, eager_runs

features, sequence = {"x": {"rolling_mean": 4, "fill": 0}}, {"series_by": "key", "order_by": "t"}
job = {"input": "d.csv", "features": features, "sequence": sequence, "output": "out"}
direct = Direct(job, 90)
tables = [blocks.read_block(direct.run.work, block) for block in direct.streams().blocks]
print([value for table in tables for value in table["feature/x"].fill_null(-1).to_pylist()])

job["samples"] = {"context": 2}
with eager_runs():
    beam_jobs.run(job | {"output": "first"})
    try:
        beam_jobs.run(job | {"output": "second"}, after="first")
    except beam_jobs.JobError as error:
        print(error)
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
    values = np.random.default_rng(0).random(41)
    values[[3, 10, 11, 12, 13, 14, 30]] = np.nan
    data = pd.DataFrame({"key": list("a" * 30 + "b" * 2 + "c" * 9), "t": range(41), "x": values})
    data.to_csv(tmp_path / "d.csv", index=False)

    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-c", SCRIPT]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    means, refusal = printed.splitlines()
    expected = data.groupby("key")["x"].rolling(4, min_periods=1).mean().fillna(-1)
    assert json.loads(means) == pytest.approx(expected.tolist(), rel=1e-6)
    assert refusal.startswith("RollingMean needs more of the day before")
