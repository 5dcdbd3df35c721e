"""Learns from the train split, and saves the tf.Transform graph."""
