"""The `table` job against row-wise Beam, the in-memory script, Ray Data and PySpark."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.process import Usage
from benchmarks.results import Result, at_least, at_most, marginal, number
from benchmarks.workloads.table import table
from benchmarks.workloads.workload import Workload


def small_job(bench: Bench) -> Iterator[Result]:
    workload = table(bench.sizes.small)
    bench.take_turns(partial(bench.product, workload), partial(bench.row_wise, workload))
    ours, theirs = bench.product(workload).seconds, bench.row_wise(workload).seconds
    yield Result(
        f"`table`, {workload.rows:,} rows: wall time against row-wise Beam",
        f"{number(ours)} s against {number(theirs)} s",
        ours / theirs,
        at_most(0.8, 0.5),
    )


def large_job(bench: Bench) -> Iterator[Result]:
    small, large = table(bench.sizes.small), table(bench.sizes.table)

    def rate(run: Callable[[Workload], Usage], workload: Workload) -> tuple[float, str]:
        fixed, whole = run(small).seconds, run(workload).seconds
        value = marginal(workload.rows - small.rows, whole, fixed)
        return value, f"{number(value)} rows/s ({number(whole)} s - {number(fixed)} s)"

    fewer = table(bench.sizes.row_wise)
    runs = ((bench.product, large), (bench.script, large), (bench.row_wise, fewer))
    bench.take_turns(*(partial(run, each) for run, big in runs for each in (small, big)))
    title = f"`table`, {large.rows:,} rows"
    ours, our_figures = rate(bench.product, large)
    row_wise, figures = rate(bench.row_wise, fewer)
    yield Result(
        f"{title}: marginal rate against row-wise Beam's at {bench.sizes.row_wise:,} rows",
        f"{our_figures} against {figures}",
        ours / row_wise,
        at_least(40, 75),
    )
    script, figures = rate(bench.script, large)
    yield Result(
        f"{title}: marginal time against the script",
        f"{our_figures} against {figures}",
        script / ours,
        at_most(4, 2),
    )
    both = bench.product(large), bench.script(large)
    yield Result(
        f"{title}: whole wall time against the script",
        _both(*both),
        both[0].seconds / both[1].seconds,
        at_most(4, 2),
    )


def long_job(bench: Bench) -> Iterator[Result]:
    workload = table(bench.sizes.long_table)
    peers = {"Ray Data": "ray_data", "PySpark": "spark"}
    jobs = {label: partial(bench.peer, name, workload) for label, name in peers.items()}
    bench.take_turns(
        partial(bench.product, workload), partial(bench.script, workload), *jobs.values()
    )
    title, ours = f"`table`, {workload.rows:,} rows", bench.product(workload)
    for label, job in jobs.items():
        yield Result(
            f"{title}: whole time of {label} over ours",
            _both(job(), ours),
            job().seconds / ours.seconds,
            at_least(3, 5),
        )
    script = bench.script(workload)
    yield Result(
        f"{title}: whole time against the script",
        _both(ours, script),
        ours.seconds / script.seconds,
        at_most(1.25, 1),
    )


def _both(*usages: Usage) -> str:
    return " against ".join(
        f"{number(u.seconds)} s in {number(u.peak_bytes / 1e9)} GB" for u in usages
    )
