"""Turn raw data into training-ready TFRecords: global ids, one-hot strings, cursor windows.

The names in `__all__` are the whole public Python interface. Each is imported on first use, so
that `load` costs TensorFlow alone and `lookup` not even that.
"""

import importlib
import sys
from typing import Any

__version__ = "1.0.0"

_HOMES = {
    "run": "beam_jobs.api.driver",
    "load": "beam_jobs.dataset.read.loading",
    "lookup": "beam_jobs.dataset.read.lookup",
    "describe": "beam_jobs.dataset.manifest",
    "WriteDataset": "beam_jobs.api.write_dataset",
    "JobError": "beam_jobs.errors",
    "DataError": "beam_jobs.errors",
}

__all__ = ["DataError", "JobError", "WriteDataset", "describe", "load", "lookup", "run"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(_HOMES[name]), name)
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "transforms":
            raise
        raise ImportError(
            f"beam-jobs has a top-level package `transforms`, and {sys.modules.get('transforms')} "
            "hides it. Rename yours, or run the job with the `beam-jobs` command."
        ) from error


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
