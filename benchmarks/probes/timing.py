"""Clocks for work inside this process. CPU time counts all of its threads."""

import statistics
import time
from collections.abc import Callable


def rates(
    work: Callable[[], object], rows: int, seconds: float, calls: int = 1
) -> dict[str, float]:
    """Rows per second, over whole rounds of `calls` calls that last at least `seconds`."""
    done, wall, cpu = 0, time.perf_counter(), time.process_time()
    while not done or time.perf_counter() - wall < seconds:
        for _ in range(calls):
            work()
        done += calls * rows
    return {"wall": done / (time.perf_counter() - wall), "cpu": done / (time.process_time() - cpu)}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """The seconds that each takes. They run in turns, so that a slow spell hits all alike."""
    for work in works:
        work()
    times = [[seconds_of(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]
