"""General work on NumPy and Arrow arrays."""
