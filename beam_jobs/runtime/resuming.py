"""Gives a new run the files and receipts of an earlier attempt at the same work.

The new run has folders of its own. It moves the files of a run that is known to be dead, and only
copies those of one that may be live. Nothing is checked here: `receipts` does that, on the workers.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import beam_jobs
from beam_jobs import storage
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from beam_jobs.runtime import failures, folders, receipts

_STAGE = "resume"
_LIBRARIES = ("numpy", "pyarrow", "tensorflow", "tensorflow-transform")
_COPIED_AT_ONCE = 16


def fingerprint(run: Run, files: Sequence[InputFile]) -> str:
    """Equal for two runs only if their jobs, inputs and code are."""
    job = (run.job.model_dump_json(), run.job_sha256, run.allow_empty, run.tuning)
    return hashlib.sha256(
        repr((job, list(files), beam_jobs.__version__, _code())).encode()
    ).hexdigest()


def take_over(run: Run, output: OutputFolder, earlier_names: Sequence[str]) -> bool:
    """From the attempt that got furthest. False if none has finished anything."""
    attempts = [dataclasses.replace(run, name=name) for name in earlier_names]
    # Listed first and brought over last, so that no receipt arrives without its files.
    found, earlier = max(((receipts_of(a), a) for a in attempts), key=lambda pair: len(pair[0]))
    if not found:
        return False
    is_dead = output.claim_if_dead(earlier.name)
    paths = [storage.join(earlier.folder, name) for name in output.files_of(earlier.name)]
    paths += (info.path for info in storage.walk(earlier.work))
    left_out = (earlier.scratch(receipts.FOLDER), earlier.scratch(failures.FILE_NAME))
    files = [p for p in paths if not p.startswith(left_out) and not p.endswith(".partial")]

    def bring(path: str) -> None:
        target = run.name.join(path.rsplit(earlier.name, 1))
        with contextlib.suppress(FileNotFoundError):  # a live run has released it
            if is_dead and storage.is_local(path):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(path, target)
            else:
                storage.copy(path, target)
        run.advance(_STAGE, 1)

    run.expect(_STAGE, len(files) + len(found))
    with ThreadPoolExecutor(_COPIED_AT_ONCE) as pool:
        list(pool.map(bring, files))
        list(pool.map(bring, found))
    return True


def receipts_of(run: Run) -> list[str]:
    return [info.path for info in storage.walk(run.scratch(receipts.FOLDER))]


@functools.cache
def _code() -> tuple[str, ...]:
    """Receipts hold pickles, which another state of the source could misread."""
    digest = hashlib.sha256(b"".join(content for _, content in folders.source_files()))
    return digest.hexdigest(), *map(importlib.metadata.version, _LIBRARIES)
