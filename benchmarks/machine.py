"""The hardware and software that the figures belong to."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from beam_jobs.limits import usable_cores
from benchmarks.process import ROOT

_PACKAGES = ("apache-beam", "tensorflow", "tensorflow-transform", "tfx-bsl", "pyarrow", "numpy")


def describe() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    return (
        f"- Hardware: {_processor()}, {usable_cores()} cores, {memory / 1e9:.0f} GB; "
        f"load average {os.getloadavg()[0]:.1f} at the start\n"
        f"- Software: {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, beam-jobs at {_commit()}, {versions}"
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def _commit() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, stderr=subprocess.PIPE, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "an unknown commit"
