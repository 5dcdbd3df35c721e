"""Carries a short error from a worker to the driver inside the traceback that Beam reports."""

import re
from urllib.parse import quote, unquote

from beam_jobs.errors import DataError, JobError, RunError

KINDS = (JobError, DataError, RunError)

# Quoted, because runners escape, wrap and indent the text around it.
_MARK = re.compile(r"beam-jobs:(\d):([\w%.~/-]*):end")


def mark(error: Exception) -> str:
    kind = next(number for number, kind in enumerate(KINDS) if isinstance(error, kind))
    return f"{error}\n[beam-jobs:{kind}:{quote(str(error), errors='replace')}:end]"


def recover(report: str) -> Exception | None:
    match = _MARK.search(report)
    return KINDS[int(match[1])](unquote(match[2])) if match else None


def unreachable(path: str) -> JobError:
    return JobError(
        f"A worker cannot reach {path}. Put `output.path` and `output.work_dir` on storage that "
        "the driver and all workers share."
    )
