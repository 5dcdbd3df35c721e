"""`WriteDataset`: the job as a PTransform, for rows that come from the user's own pipeline."""

import dataclasses
import functools
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.api.summary import summarize
from beam_jobs.config import read_job
from beam_jobs.config.input import Input
from beam_jobs.config.reading import JobSource
from beam_jobs.config.rows import RowKeys
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.write.folder import OutputFolder, new_run_name
from beam_jobs.errors import JobError, RunError
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job import preparation
from beam_jobs.job.run import Run
from beam_jobs.pipeline import wiring
from beam_jobs.pipeline.read.collection import Spill
from beam_jobs.runtime import folders, frameworks, on_beam, runners, shipping
from beam_jobs.runtime.calls import Call
from beam_jobs.runtime.shipping import Shipped

_VALUE_BYTES = 32  # about what one value of a row takes in memory


class WriteDataset(beam.PTransform):
    """Writes a bounded PCollection as a dataset, and yields the summary.

    An element is a dict, a `beam.Row`, a NamedTuple or a RecordBatch. `job` is a job file or
    mapping; its `input.path` is not needed. A PCollection has no order, so `sequence.order_by` is
    required, and ids count the rows in the order that `sequence` gives.
    """

    def __init__(
        self,
        job: JobSource,
        *,
        overwrite: bool = False,
        after: str | os.PathLike[str] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__()
        given = read_job(job, [("input.path", memory.COLLECTION)])
        # Its other keys say how to read files.
        kept = {key: getattr(given.input, key) for key in ("path", *RowKeys.model_fields)}
        self._job = given.model_copy(update={"input": Input.model_construct(**kept)})
        self._overwrite, self._after, self._allow_empty = overwrite, after, allow_empty
        sequence = self._job.sequence
        if not sequence.order_by:
            raise JobError("A PCollection has no order, so WriteDataset needs sequence.order_by.")
        if sequence.series_per_file or sequence.starts_when:
            raise JobError(
                "series_per_file and starts_when go by the order of files, which a PCollection "
                "lacks. Name the series with sequence.series_by."
            )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        """Only reads: each execution of the pipeline sets up a run of its own."""
        pipeline = rows.pipeline
        run = self._declare(rows)
        code = shipping.pack_code() if run.code else b""
        set_up = Shipped(run, functools.partial(_set_up, run, self._overwrite, code), code)
        begun = pipeline | beam.Impulse() | "SetUp" >> beam.ParDo(set_up)

        unwindowed = rows | beam.WindowInto(beam.window.GlobalWindows())
        size = run.tuning.block_bytes
        batches = unwindowed | beam.BatchElements(size, size, element_size_fn=_size_of())
        files = on_beam.adopt(batches, begun) | Spill(run)
        settled = files.values(Call(run, "Settle", _settle))

        frameworks.import_transform()
        draft = wiring.build(run, dataclasses.replace(files, settled=settled))
        # Dealt first: were it fused to the step before, a retry would need files that it removes.
        commit = functools.partial(_commit, overwrite=self._overwrite)
        return draft.deal("Draft", run).values(Call(run, "Commit", commit))

    def _declare(self, rows: beam.PCollection) -> Run:
        output, options = self._job.output, rows.pipeline.options.get_all_options()
        paths = filter(None, (output.path, output.work_dir))
        runners.check_runner(type(rows.pipeline.runner).__name__, paths)
        if not rows.is_bounded:
            raise JobError("WriteDataset needs a bounded PCollection.")
        s3_options = {name: options[name] for name in storage.OPTION_NAMES if options.get(name)}
        storage.configure(s3_options)
        run = preparation.declare(
            self._job, self._after, allow_empty=self._allow_empty, s3_options=s3_options
        )
        _refuse_to_replace(run, self._overwrite)
        if runners.is_in_process(rows.pipeline):
            return run
        return dataclasses.replace(run, code=run.scratch(shipping.ARCHIVE))


def _size_of() -> Any:
    """Nested, so that Beam pickles its code: it runs where this package may not be yet."""
    value_bytes = _VALUE_BYTES

    def size_of(value: Any) -> int:
        if hasattr(value, "nbytes"):
            return max(int(value.nbytes), 1)
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, dict):
            return value_bytes + sum(map(size_of, value.values()))
        if isinstance(value, list | tuple) and value:
            return len(value) * size_of(value[0])
        return value_bytes + (len(value) if isinstance(value, str | bytes) else 0)

    return size_of


def _set_up(declared: Run, overwrite: bool, code: bytes, _: object) -> Iterator[Run]:
    storage.configure(declared.s3_options)
    _refuse_to_replace(declared, overwrite)
    if declared.code:  # steps look for it before they know their run; the commit clears it
        folders.set_up(declared, ())
        storage.write(declared.code, code)
    run = dataclasses.replace(declared, name=new_run_name(), started=time.time())
    folders.set_up(run, ())
    yield run


def _settle(begun: Run, files: Sequence[InputFile]) -> list[Run]:
    with memory.unnamed(files, "the PCollection"):
        return [preparation.open_input(begun, files)]


def _commit(run: Run, draft: Manifest, overwrite: bool) -> Iterator[dict[str, Any]]:
    paths = (shard.path for split in draft.splits.values() for shard in split.shards)
    if not all(name.startswith(run.name) for name in (draft.run, *paths)):
        raise RunError("The runner has set up the run twice. Run the pipeline again.")
    output = OutputFolder(run.job.output.path)
    with output.lock(wait=True):
        manifest = output.commit(draft, lambda _: _refuse_to_replace(run, overwrite))
    yield summarize(run, manifest)


def _refuse_to_replace(run: Run, overwrite: bool) -> None:
    folder = run.job.output.path
    if OutputFolder(folder).current() and not overwrite:
        raise JobError(f"{folder} already holds a dataset. Pass overwrite=True to replace it.")
