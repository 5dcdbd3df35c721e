"""Batches from `open`'s reader as a tf.data pipeline, whose threads call into Python."""

import atexit
import os
import threading
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from beam_jobs.dataset.read.elements.source import Batch

_QUIET_SECONDS = 0.1


class _Activity:
    """Lets TensorFlow's threads run out of work before Python ends.

    Python stops a thread that is inside it by then, and an iterator that is left half read would
    wait for that thread for ever.
    """

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._last_end, self._is_closing = 0.0, False

    def begin(self) -> None:
        self._threads.add(threading.get_ident())
        if self._is_closing:
            raise StopIteration

    def end(self) -> None:
        self._last_end = time.monotonic()
        self._threads.discard(threading.get_ident())

    def close(self) -> None:
        self._is_closing = True
        if self._last_end:  # a thread may be about to begin
            self._last_end = time.monotonic()
        while self._threads or time.monotonic() < self._last_end + _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS)


_activity = _Activity()
atexit.register(_activity.close)
os.register_at_fork(after_in_child=_activity._threads.clear)


def read(
    batch_at: Callable[[int], Batch], count: int, like: Batch, size: int | None
) -> tf.data.Dataset:
    """The batches from 0 to `count`. Unlike a generator's, its iterator can be checkpointed.

    `like` is the first, read outside TensorFlow so that a failure keeps its type.
    """
    dtypes = [tf.as_dtype(values.dtype) for values in like.values()]

    def read_in_order(number: np.ndarray) -> list[np.ndarray]:
        try:
            _activity.begin()
            batch = batch_at(int(number))
        finally:
            _activity.end()
        return [batch[name] for name in like]

    @tf.autograph.experimental.do_not_convert
    def tensors(number: tf.Tensor) -> dict[str, tf.Tensor]:
        values = tf.numpy_function(read_in_order, [number], dtypes, stateful=False)
        return {
            name: tf.ensure_shape(each, (size, *like[name].shape[1:]))
            for name, each in zip(like, tf.nest.flatten(values), strict=True)
        }

    return tf.data.Dataset.range(count).map(tensors).prefetch(2)
