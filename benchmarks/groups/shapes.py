"""Inputs of other shapes beside `table`: a cliff shows as a high fixed cost or a low rate."""

import functools
from collections.abc import Callable, Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, marginal, number
from benchmarks.workloads.digits import digits
from benchmarks.workloads.robot import robot
from benchmarks.workloads.table import table
from benchmarks.workloads.wide import wide
from benchmarks.workloads.workload import Workload

_SHAPES: dict[str, Callable[[int], Workload]] = {
    "`robot` with images": functools.partial(robot, has_images=True),
    "MNIST-like rows without windows": digits,
    "200 numeric columns": functools.partial(wide, kind="numbers"),
    "200 string columns": functools.partial(wide, kind="strings"),
}


def rates(bench: Bench) -> Iterator[Result]:
    yield _rate(bench, "`table`", table(bench.sizes.small), table(bench.sizes.table))
    for title, make in _SHAPES.items():
        yield _rate(bench, title, make(bench.sizes.small), make(bench.sizes.shapes))


def _rate(bench: Bench, title: str, small: Workload, large: Workload) -> Result:
    fixed, whole = bench.product(small), bench.product(large)
    few_bytes, many_bytes = (each.input_file(bench.data).stat().st_size for each in (small, large))
    extra_values = (large.rows - small.rows) * large.values_per_row
    values = marginal(extra_values, whole.seconds, fixed.seconds)
    return Result(
        f"{title}, {large.rows:,} rows: marginal rate of input",
        f"fixed cost {number(fixed.seconds)} s; {number(many_bytes / 1e6)} MB in "
        f"{number(whole.seconds)} s and {number(whole.peak_bytes / 1e9)} GB; "
        f"{number(values / 1e6)} million values/s",
        marginal((many_bytes - few_bytes) / 1e6, whole.seconds, fixed.seconds),
        unit=" MB/s",
    )
