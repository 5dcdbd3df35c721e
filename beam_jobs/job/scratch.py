"""How much room the work folder needs."""

import logging
import shutil
from collections.abc import Sequence

from beam_jobs import inputs, storage
from beam_jobs.errors import RunError
from beam_jobs.inputs import InputFile, ReadTask
from beam_jobs.job.run import Run

_ID_BYTES = 8
_ANNOUNCED_BYTES = 10**9


def peak_bytes(run: Run, typed_bytes: float, is_in_order: bool = False) -> int:
    """For rows that take `typed_bytes` as blocks. A stage holds its input and its output."""
    job = run.job
    if job.shuffle:  # each row carries those of its targets along
        return round(2 * typed_bytes * (1 + len(run.shifts)))
    sorts = (job.sequence.series_by or job.sequence.order_by) and not is_in_order
    return round(typed_bytes * (2 if sorts or (job.windows and job.windows.align_series) else 1))


def estimate_typed_bytes(run: Run, files: Sequence[InputFile]) -> float:
    """From the first batch of rows."""
    assert run.source
    task = ReadTask((0, 0), files[0].split, tuple(files), 0)
    for batch in inputs.read_task(run.source, task):
        size = batch.table.nbytes + _ID_BYTES * batch.table.num_rows
        return size / len(batch.files) * inputs.estimate_rows(run.source, files)
    return 0


def check_input_fits(run: Run, files: Sequence[InputFile]) -> None:
    """Refuses only what cannot fit at best, and announces a large need."""
    if not storage.is_local(run.work):
        return
    needed = peak_bytes(run, estimate_typed_bytes(run, files), is_in_order=True)
    if not run.job.input.where:  # how much that will keep, no sample can tell
        check_room(run, needed)
    if needed >= _ANNOUNCED_BYTES:
        logging.getLogger(__name__).warning(
            "The job needs %s %.1f GB of scratch space in %s.",
            "up to" if run.job.input.where else "about",
            needed / 1e9,
            run.job.output.work_dir or run.job.output.path,
        )


def check_room(run: Run, needed: int) -> None:
    if storage.is_local(run.work) and needed > (free := shutil.disk_usage(run.work).free):
        folder = run.job.output.work_dir or run.job.output.path
        raise RunError(
            f"The job needs about {needed / 1e6:,.0f} MB of scratch space, and the disk of "
            f"{folder} has {free / 1e6:,.0f} MB free. Make room, or set `output.work_dir` to a "
            "folder on a larger disk."
        )
