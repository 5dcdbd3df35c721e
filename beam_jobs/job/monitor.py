"""The line between a driver and the tasks that run in its own process: progress, failure, stop."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from beam_jobs.errors import RunError

Listener = Callable[[str, int], None]  # a stage, and the percentage of it that is done

_SECONDS_TO_STOP = 20


class Monitor:
    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener
        self._changed = threading.Condition()
        self._done, self._totals = Counter[str](), Counter[str]()
        self._running = 0
        self._is_cancelled = False
        self.failure: BaseException | None = None  # the first, before Beam wraps it

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        with self._changed:
            self._stop_if_cancelled()
            self._done[stage] += done
            self._totals[stage] = total = max(self._totals[stage], total)
            if self._listener and total:
                self._listener(stage, min(100, 100 * self._done[stage] // total))

    @contextlib.contextmanager
    def task(self) -> Iterator[Counter[str]]:
        """Surrounds one task, and yields what that passes to `count`."""
        with self._changed:
            self._stop_if_cancelled()
            self._running += 1
        token = _counts.set(Counter())
        try:
            yield _counts.get()
        except Exception as error:
            self.failure = self.failure or error
            raise
        finally:
            _counts.reset(token)
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def cancel(self) -> None:
        """Stops the tasks and waits for them, so that none writes into a folder being removed."""
        with self._changed:
            self._is_cancelled = True
            self._changed.wait_for(lambda: not self._running, _SECONDS_TO_STOP)

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled or _is_interrupted:
            raise RunError("The run has been stopped.")


_monitors: dict[str, Monitor] = {}
_is_interrupted = False
_counts: ContextVar[Counter[str]] = ContextVar("counts")


def interrupt() -> None:
    """Stops every run of this process at its next report. Safe in a signal handler."""
    global _is_interrupted
    _is_interrupted = True


def watch(run: str, listener: Listener | None) -> Monitor:
    # Entries stay, so that a task which starts late still finds that its run was stopped.
    _monitors[run] = Monitor(listener)
    return _monitors[run]


def is_watched(run: str) -> bool:
    return run in _monitors


def of(run: str) -> Monitor:
    return _monitors.get(run) or Monitor()


def count(name: str, amount: int) -> None:
    """Adds to a Beam counter of the task that this thread is in, if it is in one."""
    _counts.get(Counter())[name] += amount
