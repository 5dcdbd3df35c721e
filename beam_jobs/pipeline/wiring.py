"""The wiring of the stages. The whole job is one Beam pipeline, on any runner.

`plan` runs some of it eagerly, so the stages that need TensorFlow are imported where they are used.
"""

from collections.abc import Iterator

from beam_jobs.blocks import Streams
from beam_jobs.blocks.keys import SequenceOrder, ShuffledOrder
from beam_jobs.inputs.memory import is_unordered
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import align, attach
from beam_jobs.pipeline.arrange.complete import Complete, filled_features
from beam_jobs.pipeline.arrange.divide import Divide
from beam_jobs.pipeline.arrange.rewrite import Rewrite
from beam_jobs.pipeline.arrange.sort import Sort
from beam_jobs.pipeline.read.collection import Renumber
from beam_jobs.pipeline.read.files import Read
from beam_jobs.pipeline.read.number import Number
from beam_jobs.runtime import frameworks
from beam_jobs.runtime.steps import AnyFlow, Flow, Stage


def build(run: Run, files: AnyFlow) -> AnyFlow:
    """From the one list of the input's files to the draft of the manifest."""
    from beam_jobs.pipeline.write.finish import Finish
    from beam_jobs.pipeline.write.records import Write

    census, streams = read(run, files)
    streams = divide(run, census, order(run, streams))
    fitted = fit(run, files, streams)
    laid_out = lay_out(run, streams, fitted)
    written = (laid_out, fitted, census) | Write(run)
    return (census, streams, laid_out, fitted, written) | Finish(run)


def read(run: Run, files: Flow) -> tuple[Flow, Flow]:
    """The census, and the streams in input order."""
    return (files | Read(run), files) | Number(run)


def order(run: Run, streams: AnyFlow) -> AnyFlow:
    if run.has_sort_keys:
        streams |= Sort(run, SequenceOrder)
    if is_unordered(run.job):
        streams |= Renumber(run)
    return streams


def divide(run: Run, census: AnyFlow, streams: AnyFlow) -> AnyFlow:
    job = run.job
    if job.sequence.every or filled_features(run):
        streams = (streams, census) | Complete(run)
    if job.split or job.sequence.order_by or run.has_segments or run.has_series_ids:
        streams = (streams, census) | Divide(run)
    return streams


def fit(run: Run, files: Flow, streams: Flow) -> Flow:
    frameworks.import_transform()
    from beam_jobs.pipeline.fit.analyze import Analyze
    from beam_jobs.pipeline.fit.export import Export, Reuse

    return files | Reuse(run) if run.job.transform.reuse else streams | Analyze(run) | Export(run)


def lay_out(run: Run, streams: AnyFlow, fitted: Flow | None = None) -> AnyFlow:
    """These stages release the blocks of `streams`, so they wait until `fitted` is there."""
    job = run.job
    if fitted and (run.alignment > 1 or job.shuffle):
        streams = Stage(run, "AwaitFit").each(streams, _pass_on, fitted)
    if run.alignment > 1:
        streams |= Rewrite(run, align.STAGE, align.pad)
    if job.shuffle and job.targets:
        streams |= Rewrite(run, attach.STAGE, attach.attach)
    if job.shuffle:
        streams |= Sort(run, ShuffledOrder)
    return streams


def _pass_on(run: Run, streams: Streams, _: object) -> Iterator[Streams]:
    yield streams
