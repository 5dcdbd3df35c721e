"""A run's folders: set up by the driver, and checked by each worker."""

import errno
import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path

import beam_jobs
from beam_jobs import storage
from beam_jobs.dataset.write.folder import LIVE, OutputFolder
from beam_jobs.errors import JobError
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from beam_jobs.runtime import failures

DRAFT = "draft.json"
_FILES = "files"  # a million paths would not fit into the description of a pipeline
_LASTING_ERRORS = (
    errno.EEXIST,
    errno.ENOTDIR,
    errno.ENOENT,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
)

_reached: set[str] = set()


def set_up(run: Run, files: Sequence[InputFile], fingerprint: str = "") -> None:
    OutputFolder(run.job.output.path).begin(run.name, run.work, fingerprint)
    try:
        storage.write(run.scratch(_FILES), pickle.dumps(list(files)))
    except OSError as error:
        if error.errno not in _LASTING_ERRORS:
            raise
        raise JobError(f"Cannot write to the work folder {run.work}: {error.strerror}.") from None


def list_files(run: Run, _: object) -> Iterator[list[InputFile]]:
    yield pickle.loads(storage.read(run.scratch(_FILES)))


def source_files() -> Iterator[tuple[str, bytes]]:
    package = Path(beam_jobs.__path__[0])
    for folder, _, names in sorted(os.walk(package, followlinks=True)):
        for path in (Path(folder, name) for name in sorted(names) if name.endswith(".py")):
            yield path.relative_to(package.parent).as_posix(), path.read_bytes()


def check_reach(run: Run) -> None:
    """Checks, once per process, that this worker shares the run's folders with the driver."""
    if run.name not in _reached:
        for folder, name in ((run.work, _FILES), (run.folder, LIVE)):
            if not storage.stat(storage.join(folder, name)):
                raise JobError(failures.UNREACHABLE.format(folder))
        _reached.add(run.name)
