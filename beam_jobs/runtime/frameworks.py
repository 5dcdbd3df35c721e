"""Imports TensorFlow and tf.Transform quickly, and without their side effects."""

import contextlib
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"

# A job already has a thread per core, and no use for a GPU's memory.
_OWN_PROCESS_SETTINGS = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "-1",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MIMALLOC_PURGE_DELAY": "5000",  # ms; Arrow would hand back pages that the next batch needs
    _LEGACY_KERAS: "1",  # tf.Transform needs Keras 2, so Keras 3 need not be imported as well
}
# Beam and TensorFlow import these for optional connectors, and do without them where they fail.
_UNUSED_CLIENTS = ("google.cloud.bigquery", "google.cloud.pubsub", "googleapiclient", "pymongo")

_lock = threading.RLock()
_is_own_process = False


def take_over_process() -> None:
    """For the command, which may tune what `run` must leave to its caller.

    NumPy and Arrow read their settings as they are imported, so this comes first.
    """
    global _is_own_process
    if "tensorflow" not in sys.modules:
        _is_own_process = True
        for name, value in _OWN_PROCESS_SETTINGS.items():
            os.environ.setdefault(name, value)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Surrounds a heavy import.

    tf.Transform switches the process to Keras 2, which would break the caller's Keras 3 code.
    The collector is paused because it would scan the growing heap over and over.
    """
    with _lock:
        before, was_collecting = os.environ.get(_LEGACY_KERAS), gc.isenabled()
        gc.disable()
        hidden = [name for name in _UNUSED_CLIENTS if _is_own_process and name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        try:
            yield
        finally:
            for name in hidden:
                del sys.modules[name]
            if before is None:
                os.environ.pop(_LEGACY_KERAS, None)
            if _is_own_process:
                gc.freeze()
            if was_collecting:
                gc.enable()


def import_transform() -> None:
    with importing():
        tensorflow = importlib.import_module("tensorflow")
        tensorflow.keras.layers  # noqa: B018  binds tf.keras before tf.Transform can choose for it
        importlib.import_module("tensorflow_transform.beam")
