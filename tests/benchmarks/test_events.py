"""DuckDB gives the rows of the `events` dataset, in its order."""

import numpy as np
import pytest
from pyarrow import feather

import beam_jobs
from benchmarks import peers
from benchmarks.process import ROOT, run_python
from benchmarks.workloads.events import events, items

pytestmark = pytest.mark.peers


def test_duckdb_gives_the_products_rows(tmp_path):
    workload = events(200_000)
    items().input_file(tmp_path)
    assert beam_jobs.run(workload.job_file(tmp_path)).rows.inserted
    arguments = (workload.input_file(tmp_path), tmp_path / "theirs", workload.rows)
    python = peers.python(ROOT / "benchmarks" / "data", "frames")
    run_python("-m", "benchmarks.baselines.duckdb_events", *arguments, python=python)
    theirs = feather.read_table(tmp_path / "theirs/days.arrow")
    ours = beam_jobs.open(workload.output(tmp_path), context=1, horizon=0)[:]
    for name in ("units", "price"):
        np.testing.assert_array_equal(ours[name].ravel(), theirs[name])
