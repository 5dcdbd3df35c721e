"""The parsing that both live readers share."""

import tensorflow as tf

from benchmarks.workloads import layouts


def feature_spec(has_images: bool) -> dict[str, tf.io.FixedLenFeature]:
    vector = tf.io.FixedLenFeature([layouts.ROBOT_JOINTS], tf.float32)
    spec = dict.fromkeys(layouts.ROBOT_VECTORS, vector)
    spec["index"] = tf.io.FixedLenFeature([], tf.int64)
    if has_images:
        spec["vision"] = tf.io.FixedLenFeature([], tf.string)
    return spec


def decode_images(steps: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    if "vision" not in steps:
        return steps
    pixels = tf.io.decode_raw(steps["vision"], tf.uint8)
    return steps | {"vision": tf.reshape(pixels, [*steps["vision"].shape, *layouts.ROBOT_IMAGE])}
