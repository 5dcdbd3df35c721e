"""The training side: `load` against windows that are cut live."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.results import Result, Target, at_least, at_most, number
from benchmarks.workloads.layouts import ROBOT_LANES
from benchmarks.workloads.robot import robot

_TARGETS: dict[bool, dict[str, Target | None]] = {
    False: {"live": at_least(40, 80), "tuned live": at_least(2.5, 5)},
    True: {"live": at_least(10, 15), "tuned live": None},
}
# Sizes and spacings differ many times more than this, so a dependence on either would show.
_INDEPENDENT = at_most(2)


def throughput(bench: Bench) -> Iterator[Result]:
    rows = bench.sizes.robot
    for has_images, targets in _TARGETS.items():
        workload = robot(rows, has_images)
        shared = {"rows": rows, "has_images": has_images, "seconds": bench.sizes.probe_seconds}
        ours = bench.probe("reading", reader="load", path=bench.dataset(workload), **shared)
        for reader, target in targets.items():
            source = str(workload.input_file(bench.data))
            theirs = bench.probe("reading", reader=reader, path=source, **shared)
            yield Result(
                f"`robot` {'with' if has_images else 'without'} images: `load` against {reader}",
                f"{number(ours['rate'])} against {number(theirs['rate'])} rows per CPU-second, "
                f"after a first batch of {number(ours['first_batch'])} against "
                f"{number(theirs['first_batch'])} CPU-seconds",
                ours["rate"] / theirs["rate"],
                target,
            )


def first_batch(bench: Bench) -> Iterator[Result]:
    few, many = bench.sizes.robot, bench.sizes.long_robot
    near, far = few // ROBOT_LANES, many // ROBOT_LANES
    titles, cases = [], []
    for rows, spacing in ((few, near), (many, near), (many, far)):
        workload = robot(rows, spacing=spacing)
        records = workload.job["windows"]["count"]
        for start in (0, records - 2):
            titles.append(f"{rows:,} rows, spacing {spacing:,}, `start={start}` of {records:,}")
            cases.append((bench.dataset(workload), start))
    times = [seconds * 1e3 for seconds in bench.probe("first_batch", cases=cases)]
    for title, milliseconds in zip(titles, times, strict=True):
        yield Result(f"First batch of `robot`, {title}", "", milliseconds, unit=" ms")
    yield Result(
        "First batch: the slowest of these against the fastest",
        f"{number(max(times))} ms against {number(min(times))} ms",
        max(times) / min(times),
        _INDEPENDENT,
    )
