"""Two forecasting jobs: one with every stage that samples can add, and one from raw events."""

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


def write_events_job(folder):
    """Receipts of 40 items across a clock change, in no order, and a list of their prices."""
    random = np.random.default_rng(0)
    minutes = random.integers(60 * 24 * 60, size=6000).astype("m8[m]")
    times = np.char.add((np.datetime64("2026-03-01T00:00") + minutes).astype(str), "Z")
    columns = {
        "item": random.integers(40, size=6000),
        "time": times,
        "units": random.integers(9, size=6000),
    }
    for part in range(3):
        write_csv(folder / f"data/receipts-{part}.csv", {k: v[part::3] for k, v in columns.items()})
    since = np.repeat(["2026-01-01", "2026-04-01"], 30)
    write_csv(folder / "prices.csv", {"item": [*range(30)] * 2, "since": since, "price": range(60)})
    join = {"path": "prices.csv", "by": ["item"], "as_of": "since"}
    job = {
        "input": {"path": "data/receipts-*", "timezone": "Europe/Berlin", "join": [join]},
        "features": {"units": {"aggregate": "sum", "scale": "z_score"}, "price": {"fill": "mean"}},
        "sequence": {"series_by": ["item"], "order_by": ["time"], "every": "1d", "until": "end"},
        "split": {"by": "time", "last": {"eval": 7}},
        "samples": {"context": 6, "horizon": 2, "known": ["price"]},
    }
    return jobs.write_job(folder, job)


def run_locally(folder):
    beam_jobs.run(write_job(folder))
    return folder / "out"
