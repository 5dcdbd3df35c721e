"""One reader of a written dataset: the CPU time to its first batch, its rate and its own memory."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import beam_jobs
from benchmarks.probes.samples import own_memory
from benchmarks.probes.timing import rates

BATCH = 256
_CALLS = 16


def measure(reader: str, path: str, seconds: float) -> dict[str, float]:
    """Windows come in order. Rows come shuffled from `open` and `load`, and else in order."""
    manifest = beam_jobs.describe(path)
    options = {} if manifest.windows else {"batch_size": BATCH, "shuffle": 0, "drop_last": True}
    rows = manifest.layout.cells_per_record if manifest.windows or reader == "tfrecord" else BATCH
    steps = {"open": _open, "load": _load, "tfrecord": _tfrecord}[reader](path, options)
    next(steps)
    first_batch = time.process_time()  # since the process began, so with every import
    rate = rates(lambda: next(steps), rows, seconds, _CALLS)["cpu"]
    return {"first_batch": first_batch, "rate": rate, "memory": own_memory()}


def _open(path: str, options: dict[str, Any]) -> Iterator[Any]:
    data = beam_jobs.open(path)
    for epoch in itertools.count():
        yield from data.batches(epoch=epoch, **options)


def _load(path: str, options: dict[str, Any]) -> Iterator[Any]:
    return iter(beam_jobs.load(path, **options).repeat())


def _tfrecord(path: str, _: object) -> Iterator[Any]:
    """It checks no checksum, and expands no one-hot."""
    from tfrecord.reader import tfrecord_loader

    for shard in itertools.cycle(beam_jobs.describe(path).split("train").shards):
        yield from tfrecord_loader(f"{path}/{shard.path}", None)
