"""The ways in which a split becomes a `tf.data.Dataset`."""
