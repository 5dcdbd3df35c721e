"""Takes a run's pipeline to the draft of a manifest."""

import dataclasses
from collections.abc import Iterator, Sequence

from beam_jobs import storage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.job.run import Run
from beam_jobs.pipeline import wiring
from beam_jobs.runtime import failures, folders, on_beam, runners, shipping
from beam_jobs.runtime.calls import Call
from beam_jobs.runtime.patches import notebooks


def run_pipeline(run: Run, beam_args: Sequence[str], workers: int | None) -> None:
    """The driver commits, not a worker: a job that outlives its driver must change nothing."""
    pipeline = runners.make_pipeline(beam_args, workers)
    if not runners.is_in_process(pipeline):
        run = dataclasses.replace(run, code=run.scratch(shipping.ARCHIVE))
        storage.write(run.scratch(shipping.ARCHIVE), shipping.pack_code())
    try:
        with notebooks.labels_left_alone():
            files = on_beam.start(pipeline).each(Call(run, "ListFiles", folders.list_files), ())
            wiring.build(run, files).values(Call(run, "SaveDraft", save_draft))
            runners.execute(pipeline)
    except Exception as error:
        raise failures.cause(run, error) from None


def save_draft(run: Run, draft: Manifest) -> Iterator[None]:
    storage.write(run.scratch(folders.DRAFT), draft.to_json())
    return iter(())
