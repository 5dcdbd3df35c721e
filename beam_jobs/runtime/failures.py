"""Gets a short error from a worker to the driver, which Beam gives only a long report."""

import contextlib
import json
import re
from collections.abc import Iterator

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError, RunError
from beam_jobs.job import monitor
from beam_jobs.job.run import Run
from beam_jobs.runtime.receipts import LostWorkError

FILE_NAME = "failure.json"
KINDS = (JobError, DataError, LostWorkError, RunError)

# A worker in this state can leave no file, so its words are looked for in the report.
UNREACHABLE = (
    "A worker cannot reach {}. Put `output.path` and `output.work_dir` on storage that "
    "the driver and all workers share."
)
NO_MODULE = "A worker has no module {}. Install the dependencies of beam-jobs there."


@contextlib.contextmanager
def passing_on(run: Run) -> Iterator[None]:
    try:
        yield
    except KINDS as error:
        kind = next(number for number, kind in enumerate(KINDS) if isinstance(error, kind))
        with contextlib.suppress(OSError, *KINDS):
            if run.code and storage.stat(run.code):  # else it would bring a removed folder back
                storage.write(run.scratch(FILE_NAME), json.dumps([kind, str(error)]).encode())
        raise


def cause(run: Run, error: Exception) -> BaseException:
    """What a step raised, if that is why the pipeline failed with `error`."""
    if failure := monitor.of(run.name).failure:
        return failure
    for message in (UNREACHABLE, NO_MODULE):
        if match := re.search(".+?".join(map(re.escape, message.split("{}"))), str(error)):
            return JobError(match[0])
    with contextlib.suppress(OSError, RunError):
        kind, text = json.loads(storage.read(run.scratch(FILE_NAME)))
        return KINDS[kind](text)
    return error
