"""The board encoder as a `tf.function` that walks each string character by character."""

import numpy as np
import tensorflow as tf

from benchmarks.workloads.layouts import BOARD


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
def encode(boards: tf.Tensor) -> tf.Tensor:
    """`[batch]` strings to `[batch, positions]` channels. It checks nothing."""
    return tf.map_fn(_encode_one, boards, fn_output_signature=tf.int64)


def _encode_one(board: tf.Tensor) -> tf.Tensor:
    # Look-ups before the loop leave its body without a branch.
    codes = tf.cast(tf.io.decode_raw(board, tf.uint8), tf.int32)
    widths = tf.gather(_table(BOARD.widths, 0), codes)[:, None]
    channels = tf.gather(_table(dict(BOARD.channels), BOARD.depth), codes)[:, None]
    squares = tf.fill([BOARD.positions], tf.constant(BOARD.depth, tf.int64))
    position = tf.zeros([1, 1], tf.int64)
    for place in tf.range(tf.size(codes)):
        squares = tf.tensor_scatter_nd_update(squares, position, tf.gather(channels, place))
        position += tf.gather(widths, place)
    return squares


def _table(by_character: dict[str, int], default: int) -> np.ndarray:
    return np.array([by_character.get(chr(code), default) for code in range(256)], np.int64)
