"""The time that `lookup` takes for random ids."""

import functools

import numpy as np

import beam_jobs
from benchmarks.probes.timing import medians

_ROUNDS = 3


def measure(path: str, rows: int, counts: list[int]) -> list[float]:
    """Seconds for one call with each of these numbers of ids."""
    random = np.random.default_rng(0)

    def look_up(count: int) -> object:
        return beam_jobs.lookup(path, random.integers(0, rows, count))

    return medians([functools.partial(look_up, count) for count in counts], _ROUNDS)
