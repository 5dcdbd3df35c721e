"""`WriteDataset`: the job as a PTransform, for rows that come from the user's own pipeline."""

import dataclasses
import functools
import os
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_jobs import inputs
from beam_jobs.api.summary import summarize
from beam_jobs.blocks import ledger
from beam_jobs.config import read_job
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.errors import JobError
from beam_jobs.job import preparation
from beam_jobs.job.run import Run
from beam_jobs.runtime import folders, frameworks, runners
from beam_jobs.runtime.steps import Stage
from beam_jobs.storage import s3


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
        s3_options = {name: options[name] for name in s3.OPTION_NAMES if options.get(name)}
        s3.configure(s3_options)
        runners.refuse_unsound(type(rows.pipeline.runner).__name__)
        if not rows.is_bounded:
            raise JobError("WriteDataset needs a bounded PCollection.")
        request = preparation.make_request(self._job, self._after)
        if existing := OutputFolder(request.job.output.path).current():
            _refuse_to_replace(self._overwrite, request.job.output.path, existing)
        columns = inputs.resolve_without_sample(inputs.requested_columns(request.job))
        run = dataclasses.replace(preparation.make_run(request, columns), s3_options=s3_options)

        frameworks.import_transform()
        from beam_jobs.api import launch
        from beam_jobs.pipeline import wiring

        runners.refuse_local_paths(type(rows.pipeline.runner).__name__, (run.folder, run.work))
        folders.set_up(run, [ledger.COLLECTION])
        run = launch.equip(run, rows.pipeline)
        unwindowed = rows | beam.WindowInto(beam.window.GlobalWindows())
        draft = wiring.build(run, rows.pipeline | beam.Impulse(), unwindowed)
        return draft | _Commit(run, self._overwrite)


class _Commit(Stage):
    def __init__(self, run: Run, overwrite: bool) -> None:
        super().__init__(run, "Commit")
        self._step = functools.partial(commit, overwrite=overwrite, started=time.time())

    def expand(self, draft: beam.PCollection) -> beam.PCollection:
        # Dealt first: were it fused to the step before, a retry would need files that it removes.
        return self.each(self.deal(draft), self._step)


def commit(run: Run, draft: Manifest, overwrite: bool, started: float) -> Iterator[dict[str, Any]]:
    output = OutputFolder(run.job.output.path)
    with output.lock(wait=True):
        manifest = output.commit(
            draft, functools.partial(_refuse_to_replace, overwrite, output.path)
        )
    yield summarize(output.path, manifest, False, time.time() - started)


def _refuse_to_replace(overwrite: bool, folder: str, _: Manifest) -> None:
    if not overwrite:
        raise JobError(f"{folder} already holds a dataset. Pass overwrite=True to replace it.")
