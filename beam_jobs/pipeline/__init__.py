"""The data path. `wiring.py` lists the stages; a row goes through read, arrange, fit and write."""
