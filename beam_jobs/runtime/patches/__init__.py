"""All that reaches into Beam or tf.Transform. Recheck these when upgrading either."""
