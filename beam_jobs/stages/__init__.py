"""One file per step of the job: plain step functions, and a thin PTransform that wires them."""
