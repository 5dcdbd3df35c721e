"""The wiring of the stages. The whole job is one Beam pipeline, on any runner."""

import apache_beam as beam

from beam_jobs.blocks.keys import SequenceOrder, ShuffledOrder
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.align import Align
from beam_jobs.pipeline.arrange.attach import AttachTargets
from beam_jobs.pipeline.arrange.divide import Divide
from beam_jobs.pipeline.arrange.sort import Sort
from beam_jobs.pipeline.fit.analyze import Analyze
from beam_jobs.pipeline.fit.export import Export, Reuse
from beam_jobs.pipeline.read.files import Read
from beam_jobs.pipeline.read.ingest import Ingest, Renumber
from beam_jobs.pipeline.read.number import Number
from beam_jobs.pipeline.write.finish import Finish
from beam_jobs.pipeline.write.records import Write


def build(
    run: Run, start: beam.PCollection, rows: beam.PCollection | None = None
) -> beam.PCollection:
    """From one element that starts it, to the draft of the manifest.

    The input is the job's files, or else the dicts or RecordBatches of `rows`.
    """
    job = run.job
    portions = start | Read(run) if rows is None else rows | Ingest(run)
    census, streams = portions | Number(run)
    if job.sequence.series_by or job.sequence.order_by:
        streams |= Sort(run, SequenceOrder())
    if rows is not None:
        streams |= Renumber(run)
    if job.split or run.has_segments:
        streams |= Divide(run)

    fitted = start | Reuse(run) if job.transform.reuse else streams | Analyze(run) | Export(run)

    laid_out = streams
    if job.windows and job.windows.align_series:
        laid_out |= Align(run)
    if job.shuffle and job.targets:
        laid_out |= AttachTargets(run)
    if job.shuffle:
        laid_out |= Sort(run, ShuffledOrder())
    written = (laid_out, fitted, census) | Write(run)
    return (census, streams, laid_out, fitted, written) | Finish(run)
