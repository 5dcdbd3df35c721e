"""Turn raw data into training-ready TFRecords: global ids, one-hot strings, windows and samples.

The names in `__all__`, and `open`, are the whole public Python interface. Each is imported on first
use, so that `load` costs TensorFlow alone and `open` not even that.
"""

import contextlib
import ctypes
import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from beam_jobs.errors import DataError, JobError, explain_absent

__version__ = "2.0.0"

_HOMES = {
    "run": "beam_jobs.api.driver",
    "init": "beam_jobs.tools.init",
    "plan": "beam_jobs.cli.plan",
    "positional": "beam_jobs.api.positional",
    "ReadDataset": "beam_jobs.api.read_dataset",
    "WriteDataset": "beam_jobs.api.write_dataset",
    "open": "beam_jobs.dataset.read.opening",
    "load": "beam_jobs.dataset.read.loading",
    "mix": "beam_jobs.dataset.read.mixture",
    "lookup": "beam_jobs.dataset.read.lookup",
    "describe": "beam_jobs.dataset.manifest",
}

# Without `open`, or `from beam_jobs import *` would hide Python's own.
__all__ = [
    "DataError",
    "JobError",
    "ReadDataset",
    "WriteDataset",
    "describe",
    "init",
    "load",
    "lookup",
    "mix",
    "plan",
    "positional",
    "run",
]

if TYPE_CHECKING:
    from beam_jobs.api.driver import run
    from beam_jobs.api.positional import positional
    from beam_jobs.api.read_dataset import ReadDataset
    from beam_jobs.api.write_dataset import WriteDataset
    from beam_jobs.cli.plan import plan
    from beam_jobs.dataset.manifest import describe
    from beam_jobs.dataset.read.loading import load
    from beam_jobs.dataset.read.lookup import lookup
    from beam_jobs.dataset.read.mixture import mix
    from beam_jobs.dataset.read.opening import open as open
    from beam_jobs.tools.init import init
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(importlib.import_module(_HOMES[name]), name)
        except ModuleNotFoundError as error:
            raise explain_absent(error, f"beam_jobs.{name}") from None


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])


def _keep_triton_from_tensorflow() -> None:
    """Keeps PyTorch usable in a process in which we import TensorFlow.

    TensorFlow and Triton, which `torch.optim` imports, each bring an LLVM. Loaded second, Triton
    binds to TensorFlow's and aborts the process, unless it is told to prefer its own. That would
    also bypass a preloaded allocator. Its library loads in a tenth of the time of its import.
    """
    is_late = "tensorflow" in sys.modules
    if sys.platform != "linux" or "triton" in sys.modules or (is_late and os.getenv("LD_PRELOAD")):
        return
    triton = importlib.util.find_spec("triton")
    if triton and (is_late or importlib.util.find_spec("tensorflow")):
        for folder in triton.submodule_search_locations or ():
            with contextlib.suppress(OSError):
                ctypes.CDLL(f"{folder}/_C/libtriton.so", os.RTLD_DEEPBIND * is_late)


_keep_triton_from_tensorflow()
