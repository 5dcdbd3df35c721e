"""Runs the real wiring on the serial runner, with tiny blocks."""

import contextlib
import dataclasses
import functools
from unittest import mock

import apache_beam as beam

from beam_jobs import inputs
from beam_jobs.api import launch
from beam_jobs.blocks import archives
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.config import read_job
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.job import features, preparation
from beam_jobs.job.run import Tuning
from beam_jobs.pipeline.wiring import Wiring
from beam_jobs.runtime import resuming
from tests.pipeline import serial_runner
from tests.pipeline.serial_runner import DirectRunner


class Direct:
    """Where every feature is a plain copy no graph is exported, unless `fit` asks for one."""

    def __init__(
        self,
        job,
        block_bytes=200,
        task_bytes=150,
        fan_out=3,
        chunk_bytes=600,
        fit=False,
        runner=DirectRunner,
        **fields,
    ):
        run = preparation.declare(read_job(job))
        self.files = preparation.find_input(run.job)
        source = dataclasses.replace(inputs.open_source(run.job, self.files), task_bytes=task_bytes)
        size = sum(file.size for file in self.files)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        run = preparation.settle(run, source)
        self.run = dataclasses.replace(run, tuning=tuning, size=size, **fields)
        self.output = OutputFolder(run.job.output.path)
        resuming.set_up(self.run, self.files)
        self._fit, self._runner = fit, runner

    def _start(self):
        return serial_runner.pipeline(self._runner) | beam.Create([self.files])

    def counts(self):
        """The `InputCounts`."""
        return serial_runner.values(Wiring(self.run).read(self._start()))[0]

    def streams(self):
        """The `Streams` that the fit would get."""
        wiring = Wiring(self.run)
        counts = wiring.read(self._start())
        return serial_runner.values(wiring.scan(wiring.sort(counts), counts))[0]

    def write(self):
        return self.output.commit(draft_of(self.run, self._start(), self._fit), lambda _: None)


@contextlib.contextmanager
def eager_runs(block_bytes=200, task_bytes=150, fan_out=3, chunk_bytes=600, runner=DirectRunner):
    """Meanwhile `beam_jobs.run` and the command do all that they do, but as `Direct` would."""

    def run_pipeline(run, *_):
        source = dataclasses.replace(run.source, task_bytes=task_bytes)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        run = dataclasses.replace(run, source=source, tuning=tuning)
        files = serial_runner.pipeline(runner) | beam.Create(launch.list_files(run.work, b""))
        launch.save_draft(run.work, draft_of(run, files))

    with mock.patch.object(launch, "run_pipeline", run_pipeline):
        yield


def draft_of(run, files, fit=False):
    wiring = Wiring(run)
    is_copied = all(spec.is_copied for spec in run.specs)
    if is_copied and not (fit or run.user_function or run.job.transform.reuse):
        wiring.fit = functools.partial(_no_graph, run)
    return serial_runner.values(wiring.build(files))[0]


def _no_graph(run, streams):
    with run.work.local_folder() as folder:
        with open(f"{folder}/statistics.json", "w") as file:
            file.write("{}")
        archive = archives.pack(run.work, folder)
    fitted = Fitted(archive, "", features.describe_features(run.job, run.specs))
    return streams.pipeline | "Fit" >> beam.Create([fitted])
