"""The positional encoder and the per-character loop, both traced beforehand."""

import numpy as np
import tensorflow as tf

from beam_jobs.transforms.encodings import positional_graph
from benchmarks.baselines import character_loop
from benchmarks.probes.timing import rates
from benchmarks.workloads.boards import boards
from benchmarks.workloads.layouts import BOARD
from benchmarks.workloads.text import POOL_SIZE


def measure(rows: int, loop_rows: int, seconds: float) -> dict[str, dict[str, float]]:
    text = tf.constant(boards(*np.random.default_rng(0).integers(0, POOL_SIZE, (2, rows))).tolist())
    vectorised = tf.function(
        lambda batch: positional_graph.encode(batch, BOARD),
        input_signature=[tf.TensorSpec([None], tf.string)],
    )
    few = text[:loop_rows]
    np.testing.assert_array_equal(vectorised(text)[:loop_rows], character_loop.encode(few))
    return {
        "vectorised": rates(lambda: vectorised(text), rows, seconds),
        "loop": rates(lambda: character_loop.encode(few), loop_rows, seconds),
    }
