"""Settings for the process of `beam-jobs run`, which `beam_jobs.run` must leave to its caller."""

import ctypes
import gc
import os
import sys

# A job already has a thread per core, and no use for a GPU's memory.
_SETTINGS = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "-1",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MIMALLOC_PURGE_DELAY": "5000",  # ms; Arrow would hand back pages that the next batch needs
    "TF_USE_LEGACY_KERAS": "1",  # tf.Transform needs Keras 2, so Keras 3 need not be imported too
}
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, for the same reason with NumPy and TensorFlow.
_MALLOC_SETTINGS = {-1: 256 << 20, -3: 32 << 20}
# The imports make a million objects that all stay, and Python would search them again and again.
_GC_THRESHOLDS = (100_000, 50, 100)

is_ours = False  # whether the process ends with the command


def tune() -> None:
    """NumPy and Arrow read their settings as they are imported, so this comes first."""
    global is_ours
    is_ours = True
    gc.set_threshold(*_GC_THRESHOLDS)
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    if sys.platform == "linux":
        for number, size in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(number, size)
