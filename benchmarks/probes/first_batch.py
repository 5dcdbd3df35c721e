"""The time from calling `load` to holding its first element."""

import functools

import beam_jobs
from benchmarks.probes.timing import medians

_ROUNDS = 9


def measure(cases: list[tuple[str, int]]) -> list[float]:
    """Seconds for each dataset and `start`."""
    return medians([functools.partial(_first, *case) for case in cases], _ROUNDS)


def _first(path: str, start: int) -> object:
    return next(iter(beam_jobs.load(path, start=start)))
