"""Imports TensorFlow and tf.Transform without their side effects on the rest of the process."""

import contextlib
import gc
import importlib
import os
import threading
from collections.abc import Iterator

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
_lock = threading.RLock()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Surrounds a heavy import.

    tf.Transform switches the process to Keras 2, which would break the caller's Keras 3 code.
    The collector is paused because it would scan the growing heap over and over.
    """
    with _lock:
        before, was_collecting = os.environ.get(_LEGACY_KERAS), gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if before is None:
                os.environ.pop(_LEGACY_KERAS, None)
            if was_collecting:
                gc.enable()


def import_transform() -> None:
    with importing():
        tensorflow = importlib.import_module("tensorflow")
        tensorflow.keras.layers  # noqa: B018  binds tf.keras before tf.Transform can choose for it
        importlib.import_module("tensorflow_transform.beam")
