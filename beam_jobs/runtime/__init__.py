"""How a stage runs on Beam, here or on a cluster."""
