"""The positional encoder, by itself and in a `map`, and the per-character loop."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

import beam_jobs
from beam_jobs.transforms.encodings import positional_graph
from benchmarks.baselines import character_loop
from benchmarks.probes.timing import rates
from benchmarks.workloads.boards import boards
from benchmarks.workloads.layouts import BOARD, PIECES
from benchmarks.workloads.text import POOL_SIZE

BATCH = 256


def measure(rows: int, loop_rows: int, seconds: float) -> dict[str, dict[str, float]]:
    text = tf.constant(boards(*np.random.default_rng(0).integers(0, POOL_SIZE, (2, rows))).tolist())
    vectorised = tf.function(
        lambda batch: positional_graph.encode(batch, BOARD),
        input_signature=[tf.TensorSpec([None], tf.string)],
    )
    few = text[:loop_rows]
    np.testing.assert_array_equal(vectorised(text)[:loop_rows], character_loop.encode(few))
    strings = tf.data.Dataset.from_tensor_slices(text)
    return {
        "map": rates(_epoch(strings), rows, seconds),
        "batched_map": rates(_epoch(strings.batch(BATCH)), rows, seconds),
        "vectorised": rates(lambda: vectorised(text), rows, seconds),
        "loop": rates(lambda: character_loop.encode(few), loop_rows, seconds),
    }


def _epoch(strings: tf.data.Dataset) -> Callable[[], object]:
    """One pass of `beam_jobs.positional` over the strings, without a step in Python for each."""
    rules = {key: getattr(BOARD, key) for key in ("positions", "row_separator", "row_width")}
    one_hots = strings.map(lambda text: beam_jobs.positional(text, PIECES, **rules))
    return tf.function(lambda: one_hots.reduce(0, lambda count, _: count + 1), autograph=False)
