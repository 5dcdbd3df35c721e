"""Imports tf.Transform without its side effect."""

import importlib
import os
import threading

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"

_lock = threading.Lock()


def import_transform() -> None:
    """Imports tf.Transform, but keeps it from switching the process to Keras 2.

    That would break the caller's Keras 3 code.
    """
    with _lock:
        was_set = _LEGACY_KERAS in os.environ
        tensorflow = importlib.import_module("tensorflow")
        tensorflow.keras.layers  # noqa: B018  binds tf.keras before tf.Transform can choose for it
        try:
            importlib.import_module("tensorflow_transform.beam")
        finally:
            if not was_set:
                os.environ.pop(_LEGACY_KERAS, None)
