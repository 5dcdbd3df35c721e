"""Sets up a run's folders, with the files and markers of an earlier attempt at the same work.

The new run has folders of its own. It moves the files of a run that is known to be dead, and only
copies those of one that may be live. Nothing is checked here: whoever reads a marker does that.
"""

import contextlib
import dataclasses
import errno
import functools
import hashlib
import importlib.metadata
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import beam_jobs
from beam_jobs import storage
from beam_jobs.dataset.folder import OutputFolder
from beam_jobs.errors import JobError
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from beam_jobs.job.work import FAILURE, FILES, MARKERS
from beam_jobs.runtime import staging

_STAGE = "resume"
_LIBRARIES = ("numpy", "pyarrow", "tensorflow", "tensorflow-transform")
_COPIED_AT_ONCE = 16
_LASTING_ERRORS = ("EEXIST", "ENOTDIR", "ENOENT", "EACCES", "EPERM", "EROFS")


def set_up(run: Run, files: Sequence[InputFile], fingerprint: str = "") -> None:
    work = run.work
    OutputFolder(run.job.output.path).begin(run.name, work.path, fingerprint)
    try:
        work.save(FILES, list(files))
    except OSError as error:
        if errno.errorcode.get(error.errno or 0) not in _LASTING_ERRORS:
            raise
        raise JobError(f"Cannot write to the work folder {work.path}: {error.strerror}.") from None


def fingerprint(run: Run, files: Sequence[InputFile]) -> str:
    """A hash that is equal for two runs only if their jobs, inputs and code are."""
    job = (run.job.model_dump_json(), run.job_sha256, run.allow_empty, run.tuning)
    return hashlib.sha256(
        repr((job, list(files), beam_jobs.__version__, _code())).encode()
    ).hexdigest()


def take_over(run: Run, output: OutputFolder, earlier_names: Sequence[str]) -> bool:
    """Takes over the files and markers of the attempt that got furthest.

    False if none has finished anything.
    """
    attempts = [dataclasses.replace(run, name=name) for name in earlier_names]
    # Listed first and brought over last, so that no marker arrives without its files.
    markers, earlier = max(((markers_of(a), a) for a in attempts), key=lambda pair: len(pair[0]))
    if not markers:
        return False
    is_dead = output.claim_if_dead(earlier.name)
    paths = [storage.join(earlier.folder, name) for name in output.files_of(earlier.name)]
    paths += (info.path for info in storage.walk(earlier.work.path))
    left_out = (earlier.work.path_of(MARKERS), earlier.work.path_of(FAILURE))
    files = [p for p in paths if not p.startswith(left_out) and not p.endswith(".partial")]

    def bring(path: str) -> None:
        target = run.name.join(path.rsplit(earlier.name, 1))
        with contextlib.suppress(FileNotFoundError):  # a live run has freed it
            if is_dead and storage.is_local(path):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(path, target)
            else:
                storage.copy(path, target)
        run.work.advance(_STAGE, 1)

    run.work.expect(_STAGE, len(files) + len(markers))
    with ThreadPoolExecutor(_COPIED_AT_ONCE) as pool:
        list(pool.map(bring, files))
        list(pool.map(bring, markers))
    return True


def markers_of(run: Run) -> list[str]:
    """The paths of a run's markers that stand for finished work."""
    paths = (info.path for info in storage.walk(run.work.path_of(MARKERS)))
    return [
        path for path in paths if path.endswith(".json") and not path.endswith(f"/{FILES}.json")
    ]


@functools.cache
def _code() -> tuple[str, ...]:
    """The hash of this package's source, and the versions of its libraries.

    Another state of the source could misread the blocks, or write other records.
    """
    digest = hashlib.sha256(b"".join(content for _, content in staging.source_files()))
    return digest.hexdigest(), *map(importlib.metadata.version, _LIBRARIES)
