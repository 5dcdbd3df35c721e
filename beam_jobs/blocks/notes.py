"""Values that one step leaves in the work folder for later ones, in place of a side input."""

import functools
import pickle
from typing import Any

from beam_jobs import storage
from beam_jobs.job.run import Run


def save(run: Run, name: str, value: Any) -> None:
    storage.write(run.scratch(f"notes/{name}"), pickle.dumps(value))


def load(run: Run, name: str) -> Any:
    """Call it only once the step that saves the note has ended."""
    return _load(run.scratch(f"notes/{name}"))


@functools.lru_cache(4)
def _load(path: str) -> Any:
    return pickle.loads(storage.read(path))
