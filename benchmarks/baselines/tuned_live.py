"""Windows cut while training, tuned: lanes skip raw records, and a window is parsed in one call."""

import tensorflow as tf

from benchmarks.baselines.robot_steps import decode_images, feature_spec
from benchmarks.workloads.layouts import ROBOT_DEPTH, ROBOT_LANES


def windows(path: str, spacing: int, has_images: bool) -> tf.data.Dataset:
    spec = feature_spec(has_images)
    records = tf.data.TFRecordDataset(path).repeat()
    lanes = tuple(
        records.skip(lane * spacing).batch(ROBOT_DEPTH, drop_remainder=True)
        for lane in range(ROBOT_LANES)
    )

    def parse(*cursors: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = tf.io.parse_example(tf.reshape(tf.stack(cursors, axis=1), [-1]), spec)
        cells = (ROBOT_DEPTH, ROBOT_LANES)
        return decode_images(
            {n: tf.reshape(v, (*cells, *spec[n].shape)) for n, v in parsed.items()}
        )

    return tf.data.Dataset.zip(lanes).map(parse)
