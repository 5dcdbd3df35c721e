"""Which of the stages that arrange rows a job needs, and in what order."""

from beam_jobs.blocks.keys import SequenceOrder, ShuffledOrder
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.align import Align
from beam_jobs.pipeline.arrange.attach import AttachTargets
from beam_jobs.pipeline.arrange.complete import Complete, filled_features
from beam_jobs.pipeline.arrange.divide import Divide
from beam_jobs.pipeline.arrange.sort import Sort
from beam_jobs.runtime.steps import Flow


def order(run: Run, census: Flow, streams: Flow) -> Flow:
    if run.job.sequence.series_by or run.job.sequence.order_by:
        streams |= Sort(run, SequenceOrder)
    return streams


def split(run: Run, census: Flow, streams: Flow) -> Flow:
    job = run.job
    if job.sequence.every or filled_features(run):
        streams = (streams, census) | Complete(run)
    if job.split or job.sequence.order_by or run.has_segments or run.has_series_ids:
        streams = (streams, census) | Divide(run)
    return streams


def lay_out(run: Run, streams: Flow) -> Flow:
    """These stages release the blocks of `streams`."""
    job = run.job
    if job.windows and job.windows.align_series:
        streams |= Align(run)
    if job.shuffle and job.targets:
        streams |= AttachTargets(run)
    if job.shuffle:
        streams |= Sort(run, ShuffledOrder)
    return streams
