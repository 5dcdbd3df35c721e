"""The wiring of the stages. The whole job is one Beam pipeline, on any runner.

`plan` runs `read`, `arrange` and `lay_out` eagerly, so the stages that need TensorFlow are imported
only where they are used.
"""

from collections.abc import Iterator
from typing import TypeVar

from beam_jobs.blocks import Streams
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.inputs.memory import is_unordered
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import stages
from beam_jobs.pipeline.read.collection import Renumber
from beam_jobs.pipeline.read.files import Read
from beam_jobs.pipeline.read.number import Number
from beam_jobs.runtime import frameworks
from beam_jobs.runtime.steps import Flow, Stage

AnyFlow = TypeVar("AnyFlow", bound=Flow)


def build(run: Run, files: AnyFlow) -> AnyFlow:
    """From the one list of the input's files to the draft of the manifest."""
    from beam_jobs.pipeline.write.finish import Finish
    from beam_jobs.pipeline.write.records import Write

    census, streams = read(run, files)
    streams = arrange(run, census, streams)
    fitted = fit(run, files, streams)
    laid_out = lay_out(run, streams, fitted)
    written = (laid_out, fitted, census) | Write(run)
    return (census, streams, laid_out, fitted, written) | Finish(run)


def read(run: Run, files: Flow) -> tuple[Flow, Flow]:
    """The census, and the streams in input order."""
    return (files | Read(run), files) | Number(run)


def arrange(run: Run, census: Flow, streams: Flow) -> Flow:
    streams = stages.order(run, census, streams)
    if is_unordered(run.job):
        streams |= Renumber(run)
    return stages.split(run, census, streams)


def fit(run: Run, files: Flow, streams: Flow) -> Flow:
    frameworks.import_transform()
    from beam_jobs.pipeline.fit.analyze import Analyze
    from beam_jobs.pipeline.fit.export import Export, Reuse

    return files | Reuse(run) if run.job.transform.reuse else streams | Analyze(run) | Export(run)


def lay_out(run: Run, streams: Flow, fitted: Flow | None = None) -> Flow:
    """These stages release the blocks of `streams`, so they wait until `fitted` is there."""
    job = run.job
    is_aligned = job.windows and job.windows.align_series
    if fitted and (is_aligned or job.shuffle):
        streams = (streams, fitted) | _AwaitFit(run)
    return stages.lay_out(run, streams)


class _AwaitFit(Stage):
    def expand(self, flows: tuple[Flow, Flow]) -> Flow:
        streams, fitted = flows
        return self.each(streams, _pass_on, fitted)


def _pass_on(run: Run, streams: Streams, _: Fitted) -> Iterator[Streams]:
    yield streams
