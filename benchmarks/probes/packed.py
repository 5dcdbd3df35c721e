"""Shuffled batches of one dataset, or of a mixture of several."""

import itertools

import beam_jobs
from benchmarks.probes.timing import rates

_BATCH = 64


def measure(paths: list[str], seconds: float) -> dict[str, float]:
    parts = [beam_jobs.open(path) for path in paths]
    if len(parts) > 1:
        mixture = beam_jobs.mix(parts, range(1, len(parts) + 1))
        batches = iter(mixture.batches(_BATCH, shuffle=0, steps=10**9))
    else:
        seeds = itertools.count()
        epochs = (parts[0].batches(_BATCH, shuffle=seed, drop_last=True) for seed in seeds)
        batches = itertools.chain.from_iterable(epochs)
    next(batches)
    return rates(lambda: next(batches), _BATCH, seconds, calls=4)
