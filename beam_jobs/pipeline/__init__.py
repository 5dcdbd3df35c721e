"""The stages of a job, each a composite PTransform. Start at `wiring.py`, which joins them."""
