"""The bundled examples. `./run_local.sh` runs their jobs."""
