"""`python -m benchmarks.probes NAME ARGUMENTS`, with keyword arguments as a JSON object."""

import importlib
import json
import sys

probe = importlib.import_module(f"benchmarks.probes.{sys.argv[1]}")
print(json.dumps(probe.measure(**json.loads(sys.argv[2]))))
