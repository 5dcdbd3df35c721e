"""Runs each baseline beside the product and prints the ratios: `python -m benchmarks`."""
