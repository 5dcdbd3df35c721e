"""The line between a driver and the steps that run in its own process: progress, failure, stop."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from beam_jobs.errors import RunError

Listener = Callable[[str, int], None]  # a stage, and the percentage of it that is done

_SECONDS_TO_STOP = 20


@dataclass
class Journal:
    """What one call of a step has reported."""

    progress: list[tuple[str, int, int]] = field(default_factory=list)  # stage, done, total
    counts: Counter[str] = field(default_factory=Counter)
    released: list[str] = field(default_factory=list)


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
    def step(self) -> Iterator[None]:
        with self._changed:
            self._stop_if_cancelled()
            self._running += 1
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error
            raise
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def cancel(self) -> None:
        """Stops the steps and waits for them, so that none writes into a folder being removed."""
        with self._changed:
            self._is_cancelled = True
            self._changed.wait_for(lambda: not self._running, _SECONDS_TO_STOP)

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled or _is_interrupted:
            raise RunError("The run has been stopped.")


_monitors: dict[str, Monitor] = {}
_is_interrupted = False
_journal: ContextVar[Journal] = ContextVar("journal")


def interrupt() -> None:
    """Stops every run of this process at its next report. Safe in a signal handler."""
    global _is_interrupted
    _is_interrupted = True


def watch(run: str, listener: Listener | None) -> Monitor:
    # Entries stay, so that a step which starts late still finds that its run was stopped.
    _monitors[run] = Monitor(listener)
    return _monitors[run]


def of(run: str) -> Monitor:
    return _monitors.get(run) or Monitor()


def report(run: str, stage: str, done: int = 0, total: int = 0) -> None:
    journal().progress.append((stage, done, total))
    of(run).report(stage, done, total)


def count(name: str, amount: int) -> None:
    """Adds to a Beam counter of the step that this thread is in."""
    journal().counts[name] += amount


def journal() -> Journal:
    return _journal.get(None) or Journal()


@contextlib.contextmanager
def new_journal() -> Iterator[Journal]:
    token = _journal.set(Journal())
    try:
        yield _journal.get()
    finally:
        _journal.reset(token)
