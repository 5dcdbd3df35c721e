"""A chain of days: the cost of writing each, of opening many, and of serving from raw rows."""

import contextlib
import itertools
import resource
import statistics
import time
from typing import Any

import numpy as np

import beam_jobs
from benchmarks.probes.timing import medians, rates

BATCH, HOURS = 256, 24
SIZES = (1 << 26, 1 << 26, 64, 1 << 26)  # for `eager_runs`, so that a day is one block
JOB = {
    "features": {
        "load": {"scale": "z_score", "scale_by": "series", "fill": "previous"},
        "price": {"fill": "mean"},
        "state": {"encode": "index", "fill": "previous"},
        "hour": {"from": "time", "calendar": "hour", "encode": "cyclic"},
    },
    "sequence": {"series_by": ["site"], "order_by": ["time"], "every": "1h"},
    "samples": {"context": 96, "horizon": 24},
}


def measure(what: str, **arguments: Any) -> dict[str, float]:
    parts: dict[str, Any] = {"write": _write, "open": _open, "rate": _rate, "prepare": _prepare}
    return parts[what](**arguments)


def _rows(hours: range, sites: int) -> dict[str, np.ndarray]:
    random, count = np.random.default_rng(hours.start), len(hours) * sites
    return {
        "site": np.tile(np.arange(sites), len(hours)),
        "time": (np.datetime64("2026-01-01T00", "s") + 3600 * np.array(hours)).repeat(sites),
        "load": random.random(count),
        "price": random.random(count),
        "state": random.choice(["on", "off", "idle"], count),
    }


def _write(folder: str, days: int, together: int, sites: int) -> dict[str, float]:
    """Writes the days, and the first `together` as one dataset. A day's cost is in CPU-seconds.

    Only the first and last few days are timed, and those are ordinary runs. The days between
    have as many rows and go through the same stages, but on the tests' serial runner and encoded
    by NumPy, which spares each the start of Beam's runner and the loading of the graph.
    """
    from tests.pipeline.direct import eager_runs  # the other probes must not import Beam

    seconds, after, timed = [], None, min(days // 3, 3)
    for day in range(days):
        rows, output = _rows(range(day * HOURS, (day + 1) * HOURS), sites), f"{folder}/day-{day}"
        is_between = 2 + timed <= day < days - timed
        start = time.process_time()
        with eager_runs(*SIZES) if is_between else contextlib.nullcontext():
            beam_jobs.run(JOB | {"output": output}, data=rows, after=after)
        seconds.append(time.process_time() - start)
        after = output
    beam_jobs.run(JOB | {"output": f"{folder}/one"}, data=_rows(range(together * HOURS), sites))
    return {
        "early": statistics.median(seconds[2 : 2 + timed]),
        "late": statistics.median(seconds[-timed:]),
    }


def _open(paths: list[str]) -> dict[str, float]:
    start = time.perf_counter()
    beam_jobs.open(paths).batches(BATCH, shuffle=0)[0]
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "memory": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def _rate(paths: list[str], seconds: float) -> dict[str, float]:
    data = beam_jobs.open(paths)
    epochs = (data.batches(BATCH, shuffle=0, epoch=n, drop_last=True) for n in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    next(batches)
    return rates(lambda: next(batches), BATCH, seconds, calls=4)


def _prepare(path: str) -> dict[str, float]:
    data, rows = beam_jobs.open(path), _rows(range(100), sites=1)
    return {"seconds": medians([lambda: data.prepare(rows)], rounds=100)[0]}
