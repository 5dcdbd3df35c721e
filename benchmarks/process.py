"""Runs Python as a fresh process, and measures it from outside."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_SAMPLE_SECONDS = 0.1


class ProcessError(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: float


def run_python(*arguments: object, python: str = sys.executable) -> tuple[Usage, str]:
    """What it used, and its standard output."""
    command = [python, *map(str, arguments)]
    has_ended = threading.Event()
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        ThreadPoolExecutor(1) as sampler,
    ):
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, stdout=stdout, stderr=stderr)
        peak = sampler.submit(_watch_memory, process.pid, has_ended)
        try:
            _, status, used = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            has_ended.set()
            process.terminate()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            ending = stderr.read()[-3000:]
            raise ProcessError(f"{' '.join(command)} exited with {process.returncode}:\n{ending}")
        # On Linux, ru_maxrss would start from the peak of this process. macOS gives it in bytes.
        peak_bytes = peak.result() if sys.platform == "linux" else used.ru_maxrss
        return Usage(seconds, used.ru_utime + used.ru_stime, peak_bytes), stdout.read()


def _watch_memory(pid: int, has_ended: threading.Event) -> int:
    """The tree's largest sampled sum or, if higher, the exact high-water mark of one member."""
    peak = 0
    while not has_ended.wait(_SAMPLE_SECONDS):
        members = [_read(f"/proc/{member}/status") for member in _tree(pid)]
        resident = sum(_bytes("VmRSS", status) for status in members)
        peak = max(peak, resident, *(_bytes("VmHWM", status) for status in members))
    return peak


def _tree(pid: int) -> Iterator[int]:
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := _read(f"{folder}/stat").rpartition(")")[2].split():
            parents[int(folder.name)] = int(fields[1])
    waiting = [pid]
    while waiting:
        member = waiting.pop()
        yield member
        waiting += [child for child, parent in parents.items() if parent == member]


def _read(path: str) -> str:
    with contextlib.suppress(OSError):  # the process may just have ended
        return Path(path).read_text(errors="replace")
    return ""


def _bytes(key: str, status: str) -> int:
    found = re.search(rf"^{key}:\s+(\d+) kB", status, re.MULTILINE)
    return int(found[1]) * 1024 if found else 0
