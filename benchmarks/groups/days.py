"""Days that go on through `--after`: hourly series, one dataset a day, and samples of five days."""

import json
import tempfile
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.process import run_python
from benchmarks.results import Result, at_least, at_most, number


def a_year(bench: Bench) -> Iterator[Result]:
    days, sites = bench.sizes.days, bench.sizes.daily_series
    month = min(days, 30)
    bench.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.data) as folder:
        paths, one = [f"{folder}/day-{day}" for day in range(days)], f"{folder}/one"
        writing = {
            "what": "write",
            "folder": folder,
            "days": days,
            "together": month,
            "sites": sites,
        }
        costs = json.loads(run_python("-m", "benchmarks.probes", "days", json.dumps(writing))[1])
        yield Result(
            f"The last of {days} days of {sites:,} series against the first",
            f"{number(costs['late'])} against {number(costs['early'])} CPU-seconds",
            costs["late"] / costs["early"],
            at_most(1.2),
        )
        opened = bench.probe("days", what="open", paths=paths)
        title = f"Opening {days} days and drawing a shuffled batch"
        yield Result(title, "", opened["seconds"], at_most(2), unit=" s")
        yield Result(f"{title}: peak memory", "", opened["memory"] / 1e6, at_most(500), unit=" MB")

        many, single = (
            bench.probe("days", what="rate", paths=own, seconds=bench.sizes.probe_seconds)["cpu"]
            for own in (paths[:month], [one])
        )
        yield Result(
            f"Shuffled samples from {month} days against one dataset of the same rows",
            f"{number(many)} against {number(single)} samples per CPU-second",
            many / single,
            at_least(0.5),
        )
        seconds = bench.probe("days", what="prepare", path=one)["seconds"]
        yield Result(
            "`prepare` of one series of 100 rows", "", 1000 * seconds, at_most(10), unit=" ms"
        )
