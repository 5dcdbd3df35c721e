"""The arithmetic of beam-jobs: arrays and tensors in, arrays and tensors out. Not public."""
