"""How much room the work folder needs."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from beam_jobs import inputs, storage
from beam_jobs.errors import RunError
from beam_jobs.inputs import InputFile, ReadTask, feature_column
from beam_jobs.inputs.formats.streams import is_compressed
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFolder

_ANNOUNCED_BYTES = 10**9
_ID_BYTES = 8
_SMALL_BYTES = 32 << 20


def peak_copies(run: Run, head: pa.Table, is_in_order: bool) -> float:
    """How many times the size of its blocks a job holds. A stage holds its input and its output."""
    if run.job.shuffle:
        carried = (feature_column(n) for shift in run.shifts for n in run.features_ahead(shift))
        return 2 + 2 * sum(head[name].nbytes for name in carried) / max(head.nbytes, 1)
    return 2 if (run.has_sort_keys and not is_in_order) or run.alignment > 1 else 1


def measure_input(run: Run, files: Sequence[InputFile]) -> Run:
    """The run with its `size`, judged by the first batch of rows."""
    assert run.source
    if (stored := sum(file.size for file in files)) <= _SMALL_BYTES and not _may_swell(run, files):
        return replace(run, size=stored)  # nothing depends on so small a size
    task = ReadTask((0, 0), files[0].split, tuple(files), 0)
    for batch in inputs.read_task(run.source, task):
        row_bytes = batch.table.nbytes + _ID_BYTES * batch.table.num_rows
        size = row_bytes / len(batch.files) * inputs.estimate_rows(run.source, files)
        return replace(run, size=round(size))
    return replace(run, size=0)


def _may_swell(run: Run, files: Sequence[InputFile]) -> bool:
    """Whether rows may take far more room than their files, as anything but plain cells can."""
    are_cells = run.source and run.source.reader.is_text and not run.job.input.has_steps
    is_padded = any(column.decode or column.shape for column in run.columns)
    return not are_cells or is_padded or len(files) > 1 or is_compressed(files[0].path)


def check_input_fits(run: Run) -> None:
    """Checks the scratch space. Refuses only what cannot fit at best, and announces a big need."""
    if not storage.is_local(run.work.path):
        return
    needed = (run.size or 0) * (2 if run.job.shuffle or run.alignment > 1 else 1)
    if not run.job.input.where:  # how much that will keep, the first rows cannot tell
        check_room(run.work, needed)
    if needed >= _ANNOUNCED_BYTES:
        logging.getLogger(__name__).warning(
            "The job needs %s %.1f GB of scratch space in %s.",
            "up to" if run.job.input.where else "at least",
            needed / 1e9,
            run.job.output.work_dir or run.job.output.path,
        )


def check_room(work: WorkFolder, needed: int) -> None:
    if storage.is_local(work.path) and needed > (free := shutil.disk_usage(work.path).free):
        raise RunError(
            f"The job needs about {needed / 1e6:,.0f} MB of scratch space, and the disk of "
            f"{work.path} has {free / 1e6:,.0f} MB free. Make room, or set `output.work_dir` to a "
            "folder on a larger disk."
        )
