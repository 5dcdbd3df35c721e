"""Windows cut while training, the usual way: parse, repeat, a skip per lane, zip, batch, stack."""

import tensorflow as tf

from benchmarks.baselines.robot_steps import decode_images, feature_spec
from benchmarks.workloads.layouts import ROBOT_DEPTH, ROBOT_LANES


def windows(path: str, spacing: int, has_images: bool) -> tf.data.Dataset:
    spec = feature_spec(has_images)
    # A parallel map would spend more CPU on each row, and CPU is what is compared.
    steps = tf.data.TFRecordDataset(path).map(lambda one: tf.io.parse_single_example(one, spec))
    lanes = tuple(steps.repeat().skip(lane * spacing) for lane in range(ROBOT_LANES))

    def stack(*cursors: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return decode_images({name: tf.stack([c[name] for c in cursors], axis=1) for name in spec})

    return tf.data.Dataset.zip(lanes).batch(ROBOT_DEPTH, drop_remainder=True).map(stack)
