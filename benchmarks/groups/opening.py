"""`open` against `load` and the `tfrecord` package, and on ten times the rows."""

import dataclasses
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, Target, at_least, at_most, number
from benchmarks.workloads.robot import robot
from benchmarks.workloads.table import table
from benchmarks.workloads.workload import Workload

_FLAT = at_most(1.3)


def against_others(bench: Bench) -> Iterator[Result]:
    sizes = bench.sizes
    windows = {
        "`robot` without images": robot(sizes.robot, has_images=False),
        "`robot` with images": robot(sizes.robot, has_images=True),
        "two floats, 32 x 16": _small_windows(sizes.row_wise),
        "`table`": table(sizes.row_wise),
    }
    for title, workload in windows.items():
        ours, theirs = (_read(bench, each, bench.dataset(workload)) for each in ("open", "load"))
        yield _compare(f"Windows of {title}: `open` against `load`", ours, theirs, at_least(1, 2))
    yield Result(
        "From process start to the first window: `open` against `load`",
        f"{number(ours['first_batch'])} against {number(theirs['first_batch'])} CPU-seconds",
        ours["first_batch"] / theirs["first_batch"],
        at_most(0.25),
    )

    with bench.large_dataset(_rows(sizes.scale_from)) as path:
        few = _read(bench, "open", path)
        theirs = bench.peer_probe(
            "opening", reader="tfrecord", path=path, seconds=sizes.probe_seconds
        )
    title = "Rows of `table`: shuffled batches from `open` against `tfrecord` in order"
    yield _compare(title, few, theirs, at_least(10))

    with bench.large_dataset(_rows(sizes.scale_to)) as path:
        many = _read(bench, "open", path)
    growth = f"{sizes.scale_to:,} rows against {sizes.scale_from:,}"
    yield _compare(f"Shuffled batches from `open`, {growth}", many, few, None)
    for name, title, unit, scale in (
        ("first_batch", "From process start to the first shuffled batch", "CPU-seconds", 1),
        ("memory", "The reading process's own memory", "MB", 1e6),
    ):
        figures = f"{number(many[name] / scale)} against {number(few[name] / scale)} {unit}"
        yield Result(f"{title}, {growth}", figures, many[name] / few[name], _FLAT)


def _rows(count: int) -> Workload:
    """`table` without windows."""
    windowed = table(count)
    job = {"features": windowed.job["features"]}
    return dataclasses.replace(windowed, name=f"table-rows-{count}", job=job)


def _small_windows(count: int) -> Workload:
    job = {"features": ["x0", "x1"], "windows": {"batch_size": 16, "time_depth": 32}}
    return dataclasses.replace(table(count), name=f"table-small-windows-{count}", job=job)


def _read(bench: Bench, reader: str, path: str) -> dict[str, float]:
    return bench.probe("opening", reader=reader, path=path, seconds=bench.sizes.probe_seconds)


def _compare(
    title: str, ours: dict[str, float], theirs: dict[str, float], target: Target | None
) -> Result:
    figures = f"{number(ours['rate'])} against {number(theirs['rate'])} rows per CPU-second"
    return Result(title, figures, ours["rate"] / theirs["rate"], target)
