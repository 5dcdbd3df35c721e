"""How much room the work folder needs."""

import logging
import shutil
from collections.abc import Sequence

import pyarrow as pa

from beam_jobs import inputs, storage
from beam_jobs.errors import RunError
from beam_jobs.inputs import InputFile, ReadTask, feature_column
from beam_jobs.job.run import Run

_ANNOUNCED_BYTES = 10**9


def peak_copies(run: Run, sample: pa.Table, is_in_order: bool) -> float:
    """How many times the size of its blocks a job holds. A stage holds its input and its output."""
    if run.job.shuffle:
        carried = (feature_column(n) for shift in run.shifts for n in run.features_ahead(shift))
        return 2 + sum(sample[name].nbytes for name in carried) / max(sample.nbytes, 1)
    return 2 if (run.has_sort_keys and not is_in_order) or run.alignment > 1 else 1


def _least_bytes(run: Run, files: Sequence[InputFile]) -> int:
    """From the first batch of rows."""
    assert run.source
    task = ReadTask((0, 0), files[0].split, tuple(files), 0)
    for batch in inputs.read_task(run.source, task):
        sample = batch.table.append_column("id", pa.repeat(0, batch.table.num_rows))
        size = sample.nbytes / len(batch.files) * inputs.estimate_rows(run.source, files)
        return round(size * peak_copies(run, sample, is_in_order=True))
    return 0


def check_input_fits(run: Run, files: Sequence[InputFile]) -> None:
    """Refuses only what cannot fit at best, and announces a large need."""
    if not storage.is_local(run.work):
        return
    needed = _least_bytes(run, files)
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
