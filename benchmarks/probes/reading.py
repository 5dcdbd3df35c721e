"""One reader of `robot` windows: its start, then its steady rate in a Python loop."""

import time

import tensorflow as tf

import beam_jobs
from benchmarks.baselines import live, tuned_live
from benchmarks.probes.timing import rates
from benchmarks.workloads.layouts import ROBOT_DEPTH, ROBOT_LANES


def measure(
    reader: str, path: str, rows: int, has_images: bool, seconds: float
) -> dict[str, float]:
    load = beam_jobs.load
    next(iter(tf.data.Dataset.range(1).map(tf.identity)))  # TensorFlow's own start is no reader's
    start = time.process_time()
    if reader == "load":
        dataset = load(path).repeat()
    else:
        windows = {"live": live.windows, "tuned live": tuned_live.windows}[reader]
        dataset = windows(path, rows // ROBOT_LANES, has_images)
    batches = iter(dataset)
    next(batches)
    first_batch = time.process_time() - start
    cells = ROBOT_DEPTH * ROBOT_LANES
    rate = rates(lambda: next(batches), cells, seconds, calls=rows // cells)
    return {"rate": rate["cpu"], "first_batch": first_batch}
