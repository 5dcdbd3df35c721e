"""Reads a dataset. Only `load` needs TensorFlow."""
