"""Settings for the process of `beam-jobs run`, which `beam_jobs.run` must leave to its caller."""

import os

# A job already has a thread per core, and no use for a GPU's memory.
_SETTINGS = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "-1",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MIMALLOC_PURGE_DELAY": "5000",  # ms; Arrow would hand back pages that the next batch needs
    "TF_USE_LEGACY_KERAS": "1",  # tf.Transform needs Keras 2, so Keras 3 need not be imported too
}


def tune() -> None:
    """NumPy and Arrow read their settings as they are imported, so this comes first."""
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
