"""Takes a run's pipeline to the draft of a manifest."""

import dataclasses
from collections.abc import Iterator

import apache_beam as beam

from beam_jobs import storage
from beam_jobs.dataset import manifest as manifests
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.job import monitor
from beam_jobs.job.run import Run
from beam_jobs.pipeline import wiring
from beam_jobs.runtime import failures, runners, shipping
from beam_jobs.runtime.steps import Stage

_DRAFT = "draft.json"


def equip(run: Run, pipeline: beam.Pipeline) -> Run:
    """Gives workers in other processes the code."""
    run = dataclasses.replace(run, ships_code=not runners.is_in_process(pipeline))
    if run.ships_code:
        shipping.upload_code(run)
    return run


def run_pipeline(run: Run, pipeline: beam.Pipeline) -> Manifest:
    """The driver commits, not a worker: a job that outlives its driver must change nothing."""
    run = equip(run, pipeline)
    try:
        wiring.build(run, pipeline | beam.Impulse()) | _SaveDraft(run)
        runners.execute(pipeline)
    except Exception as error:
        cause = monitor.of(run.name).failure or failures.recover(str(error))
        if cause is None:
            raise
        raise cause from None
    path = run.scratch(_DRAFT)
    return manifests.parse(storage.read(path), path)


class _SaveDraft(Stage):
    def expand(self, draft: beam.PCollection) -> beam.PCollection:
        return self.each(draft, save_draft)


def save_draft(run: Run, draft: Manifest) -> Iterator[None]:
    storage.write(run.scratch(_DRAFT), draft.to_json())
    return iter(())
