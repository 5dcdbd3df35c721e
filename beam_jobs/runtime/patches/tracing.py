"""Makes tf.Transform's tracing safe for two threads of one worker.

It tracks the objects of the function being traced in a global, and fails if two are traced at
once. That happens when a runner starts two analyses, or two attempts at one step, side by side.
"""

import functools
import threading
from typing import Any

from tensorflow_transform import impl_helper

LOCK = threading.RLock()


@functools.cache
def guard_analysis() -> None:
    """Puts the tracing that tf.Transform's own Beam steps do under the lock."""
    unguarded = impl_helper.trace_and_write_v2_saved_model

    def guarded(*arguments: Any, **options: Any) -> Any:
        with LOCK:
            return unguarded(*arguments, **options)

    impl_helper.trace_and_write_v2_saved_model = guarded
