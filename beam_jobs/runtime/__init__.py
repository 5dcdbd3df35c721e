"""How a step runs on Beam, here or on a cluster."""
