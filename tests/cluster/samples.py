"""A forecasting job with every stage that samples can add."""

import numpy as np

import beam_jobs
from tests.runtime import jobs
from tests.support import write_csv

JOB = {
    "features": {
        "load": {"scale": "z_score", "scale_by": "series", "fill": "previous"},
        "hour": {"from": "time", "calendar": "hour", "encode": "cyclic"},
    },
    "sequence": {"series_by": ["site"], "order_by": ["time"], "every": "1h"},
    "split": {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}},
    "samples": {"context": 6, "horizon": 2},
    "input": "data/hours-*",
}


def write_job(folder, **more):
    """Three sites, of whose hours a tenth are skipped and the rest strewn over two files."""
    random = np.random.default_rng(0)
    sites, hours = np.divmod(random.permutation(3000)[:2700], 1000)
    times = np.datetime64("2026-01-01T00:00") + hours.astype("m8[h]")
    columns = {"site": sites, "time": times, "load": random.normal(sites, 1 + sites).round(3)}
    for part in range(2):
        write_csv(folder / f"data/hours-{part}.csv", {k: v[part::2] for k, v in columns.items()})
    return jobs.write_job(folder, JOB, **more)


def run_locally(folder):
    beam_jobs.run(write_job(folder))
    return folder / "out"
