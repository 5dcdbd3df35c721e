"""`WriteDataset`: the job as a PTransform, for rows that come from the user's own pipeline."""

import dataclasses
import functools
import os
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_jobs import inputs, storage
from beam_jobs.api.summary import summarize
from beam_jobs.blocks import ledger
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.errors import JobError
from beam_jobs.job import preparation
from beam_jobs.job.run import Run
from beam_jobs.runtime import folders, frameworks, on_beam, runners, shipping
from beam_jobs.runtime.calls import Call


class WriteDataset(beam.PTransform):
    """Writes a bounded PCollection of dicts or RecordBatches as a dataset, and yields the summary.

    `job` is a job file or mapping; its `input` is not needed. A PCollection has no order, so
    `sequence.order_by` is required, and ids count the rows in the order that `sequence` gives.
    """

    def __init__(
        self,
        job: JobSource,
        *,
        overwrite: bool = False,
        after: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self._job = read_job(job, [("input", {"path": f"beam://{ledger.COLLECTION.path}"})])
        self._overwrite, self._after = overwrite, after
        sequence = self._job.sequence
        if not sequence.order_by:
            raise JobError("A PCollection has no order, so WriteDataset needs sequence.order_by.")
        if sequence.series_per_file or sequence.starts_when:
            raise JobError(
                "series_per_file and starts_when go by the order of files, which a PCollection "
                "lacks. Name the series with sequence.series_by."
            )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        options = rows.pipeline.options.get_all_options()
        s3_options = {name: options[name] for name in storage.OPTION_NAMES if options.get(name)}
        storage.configure(s3_options)
        runners.refuse_unsound(type(rows.pipeline.runner).__name__)
        if not rows.is_bounded:
            raise JobError("WriteDataset needs a bounded PCollection.")
        request = preparation.make_request(self._job, self._after)
        if existing := OutputFolder(request.job.output.path).current():
            _refuse_to_replace(self._overwrite, request.job.output.path, existing)
        columns = inputs.resolve_without_sample(inputs.requested_columns(request.job))
        run = dataclasses.replace(preparation.make_run(request, columns), s3_options=s3_options)

        frameworks.import_transform()
        from beam_jobs.pipeline import wiring

        runners.refuse_local_paths(type(rows.pipeline.runner).__name__, (run.folder, run.work))
        folders.set_up(run, [ledger.COLLECTION])
        if not runners.is_in_process(rows.pipeline):
            run = dataclasses.replace(run, code=run.scratch(shipping.ARCHIVE))
            storage.write(run.scratch(shipping.ARCHIVE), shipping.pack_code())
        unwindowed = rows | beam.WindowInto(beam.window.GlobalWindows())
        start = on_beam.start(rows.pipeline)
        draft = wiring.build(run, start, on_beam.adopt("Rows", run, unwindowed))
        step = functools.partial(commit, overwrite=self._overwrite, started=time.time())
        # Dealt first: were it fused to the step before, a retry would need files that it removes.
        return draft.deal("Draft", run).values(Call(run, "Commit", step))


def commit(run: Run, draft: Manifest, overwrite: bool, started: float) -> Iterator[dict[str, Any]]:
    output = OutputFolder(run.job.output.path)
    with output.lock(wait=True):
        manifest = output.commit(
            draft, functools.partial(_refuse_to_replace, overwrite, output.path)
        )
    yield summarize(output.path, manifest, "written", False, time.time() - started)


def _refuse_to_replace(overwrite: bool, folder: str, _: Manifest) -> None:
    if not overwrite:
        raise JobError(f"{folder} already holds a dataset. Pass overwrite=True to replace it.")
