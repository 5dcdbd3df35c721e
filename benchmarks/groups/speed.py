"""The `table` job against row-wise Beam and the in-memory script."""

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
        at_most(0.7, 0.5),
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
        " against ".join(f"{number(u.seconds)} s in {number(u.peak_bytes / 1e9)} GB" for u in both),
        both[0].seconds / both[1].seconds,
        at_most(4, 2),
    )
