"""What Python calls to write a dataset: `run` and `WriteDataset`."""
