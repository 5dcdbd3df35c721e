"""Shows how far each stage is: bars on a terminal, plain lines in a log."""

import contextlib
import time
from collections.abc import Iterator
from typing import TextIO

from beam_jobs.job.monitor import Listener

_SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def show_progress(stream: TextIO) -> Iterator[Listener]:
    if not stream.isatty():
        yield _Lines(stream)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(finished_text="✓"),
        progress.TextColumn("{task.description:<8}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(file=stream)
    with progress.Progress(
        *columns, console=console, redirect_stdout=False, redirect_stderr=False
    ) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if total:
                if stage not in tasks:
                    tasks[stage] = bars.add_task(stage)
                bars.update(tasks[stage], completed=done, total=total)

        yield update


class _Lines:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._started = self._last_line = time.monotonic()
        self._shown: dict[str, int] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        if not total:
            return
        now, percent = time.monotonic(), min(100, 100 * done // total)
        is_due = percent == 100 or now - self._last_line >= _SECONDS_BETWEEN_LINES
        if stage not in self._shown or (is_due and percent != self._shown[stage]):
            self._shown[stage], self._last_line = percent, now
            state = {0: "started", 100: "done"}.get(percent, f"{percent}%")
            with contextlib.suppress(OSError):  # a closed or full log must not fail the job
                print(
                    f"[{now - self._started:6.1f} s] {stage}: {state}",
                    file=self._stream,
                    flush=True,
                )
