"""DuckDB and Polars give the rows of the `forecast` dataset, in its order."""

import numpy as np
import pyarrow.compute as pc
import pytest
from pyarrow import feather

import beam_jobs
from benchmarks import peers
from benchmarks.process import ROOT, run_python
from benchmarks.workloads.forecast import NUMBERS, forecast

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_peers_give_the_products_rows(tmp_path, format):
    workload = forecast(4_001, format)
    beam_jobs.run(workload.job_file(tmp_path))
    python = peers.python(ROOT / "benchmarks" / "data", "frames")
    for name in ("duckdb_forecast", "polars_forecast"):
        arguments = (workload.input_file(tmp_path), tmp_path / name, workload.rows)
        run_python("-m", f"benchmarks.baselines.{name}", *arguments, python=python)
        table = feather.read_table(tmp_path / name / "rows.arrow")
        for split in ("train", "eval"):
            theirs = table.filter(pc.field("is_eval") == (split == "eval"))
            rows = beam_jobs.open(workload.output(tmp_path), split, context=1, horizon=0)
            ours = next(iter(rows.batches(len(rows))))
            assert ours["example_id"].ravel().tolist() == theirs["id"].to_pylist()
            for column in (*NUMBERS, "category"):
                np.testing.assert_allclose(ours[column].ravel(), theirs[column], atol=1e-5)
