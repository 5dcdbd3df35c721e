"""Shows how far each stage is: bars on a terminal or in a notebook, plain lines in a log."""

import contextlib
import importlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from beam_jobs.job.monitor import Listener

_SECONDS_BETWEEN_LINES = 3
_SECONDS_BETWEEN_PICTURES = 0.5
_BAR_WIDTH = 30


@contextlib.contextmanager
def on_stream(stream: TextIO) -> Iterator[Listener]:
    if not stream.isatty():
        lines = _LogLines(stream)
        with _ticking(lines.tick, _SECONDS_BETWEEN_LINES):
            yield lines
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(finished_text="✓"),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(file=stream)
    with progress.Progress(
        *columns, console=console, redirect_stdout=False, redirect_stderr=False
    ) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def update(stage: str, percent: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=100)
            bars.update(tasks[stage], completed=percent)

        yield update


@contextlib.contextmanager
def in_notebook() -> Iterator[Listener | None]:
    """Yields a listener that draws bars, or None unless this process is a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield None
        return
    percents: dict[str, int] = {}
    started, picture = time.monotonic(), importlib.import_module("IPython.display").DisplayHandle()

    def draw() -> None:
        bars = [
            f"{stage:<17} {'█' * (percent * _BAR_WIDTH // 100):░<{_BAR_WIDTH}} {percent:3}%"
            for stage, percent in percents.copy().items()
        ]
        text = "\n".join([*bars, f"{time.monotonic() - started:.0f} s"])
        picture.update({"text/plain": text}, raw=True)

    picture.display({"text/plain": ""}, raw=True)
    with _ticking(draw, _SECONDS_BETWEEN_PICTURES):
        yield percents.__setitem__
    draw()


class _LogLines:
    """A line as each stage starts and ends, and one for each tick that would pass in silence."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._started = self._last_line = time.monotonic()
        self._percents: dict[str, int] = {}

    def __call__(self, stage: str, percent: int) -> None:
        before, self._percents[stage] = self._percents.get(stage), percent
        if before is None or before < percent == 100:
            self._print(f"{stage}: {'done' if percent == 100 else 'started'}")

    def tick(self) -> None:
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES / 2:
            running = [f"{stage}: {p}%" for stage, p in self._percents.copy().items() if p < 100]
            self._print(", ".join(running) or "working")

    def _print(self, text: str) -> None:
        self._last_line = time.monotonic()
        with contextlib.suppress(OSError):  # a closed or full log must not fail the job
            self._stream.write(f"[{self._last_line - self._started:6.1f} s] {text}\n")
            self._stream.flush()


@contextlib.contextmanager
def _ticking(tick: Callable[[], None], seconds: float) -> Iterator[None]:
    has_ended = threading.Event()

    def loop() -> None:
        while not has_ended.wait(seconds):
            tick()

    thread = threading.Thread(target=loop, name="beam-jobs-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
