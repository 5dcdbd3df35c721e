"""Bytes to numbers, as graph code. The reader and the serving model share it."""

import math

import tensorflow as tf


def decode_raw(packed: tf.Tensor, dtype: str, shape: tuple[int, ...]) -> tf.Tensor:
    """`[batch]` strings of little-endian values to `[batch, *shape]`."""
    expected = math.prod(shape) * tf.as_dtype(dtype).size
    lengths = tf.strings.length(packed)
    message = f"A raw value must be {expected} bytes long, not"
    check = tf.debugging.Assert(tf.reduce_all(lengths == expected), [message, lengths])
    with tf.control_dependencies([check]):
        return tf.reshape(tf.io.decode_raw(packed, dtype), [-1, *shape])


def decode_image(encoded: tf.Tensor, shape: tuple[int, ...], resize: bool) -> tf.Tensor:
    """One PNG or JPEG, told apart by content, to uint8 pixels of `shape`."""
    channels = shape[2] if len(shape) == 3 else 1
    pixels = tf.io.decode_image(encoded, channels=channels, expand_animations=False)
    pixels.set_shape([None, None, channels])
    if resize:
        scaled = tf.image.resize(pixels, shape[:2], antialias=True)
        pixels = tf.saturate_cast(tf.round(scaled), tf.uint8)
    size = tf.shape(pixels)[:2]
    message = f"An image must be {shape[0]} x {shape[1]} pixels, not"
    check = tf.debugging.Assert(tf.reduce_all(size == shape[:2]), [message, size])
    with tf.control_dependencies([check]):
        return tf.reshape(pixels, shape)
