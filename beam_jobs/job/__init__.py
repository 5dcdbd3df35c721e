"""A job resolved against its input. No Beam, no TensorFlow."""
