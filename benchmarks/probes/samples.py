"""One reader of shuffled samples of `series`: its start, its steady rate, and its own memory."""

import functools
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.baselines.sample_readers import READERS
from benchmarks.probes.timing import rates
from benchmarks.workloads.series import BATCH, read_array


def measure(reader: str, path: str, seconds: float) -> dict[str, float]:
    """`path` is a dataset for the reader `open`, and else the input, which is read beforehand."""
    if reader == "open":
        start_reading = functools.partial(_open, path)
    else:
        start_reading = functools.partial(READERS[reader](), read_array(path))
    memory, start = own_memory(), time.perf_counter()
    batches = start_reading()
    next(batches)
    first_batch = time.perf_counter() - start
    rate = rates(lambda: next(batches), BATCH, seconds, calls=4)
    return {"rate": rate["cpu"], "first_batch": first_batch, "memory": own_memory() - memory}


def _open(path: str) -> Iterator[Any]:
    import beam_jobs

    data = beam_jobs.open(path)
    epochs = (data.batches(BATCH, shuffle=0, epoch=n, drop_last=True) for n in itertools.count())
    return itertools.chain.from_iterable(epochs)


def own_memory() -> float:
    """Without mapped files, which are the page cache's. Only Linux tells them apart."""
    status = Path("/proc/self/status")
    found = re.search(r"RssAnon:\s+(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else float("nan")
