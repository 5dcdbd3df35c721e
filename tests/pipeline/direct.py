"""Runs the real wiring on the serial runner, with tiny blocks."""

import contextlib
import dataclasses
import shutil
from unittest import mock

import apache_beam as beam
import pytest

from beam_jobs import inputs
from beam_jobs.api import launch
from beam_jobs.blocks import learning, reusing
from beam_jobs.config import read_job
from beam_jobs.dataset.encoder import Encoder
from beam_jobs.dataset.folder import OutputFolder
from beam_jobs.job import features, fitted, preparation
from beam_jobs.job.fitted import Fitted, Fitting
from beam_jobs.job.run import Tuning
from beam_jobs.pipeline.wiring import Wiring
from beam_jobs.runtime import frameworks, resuming
from beam_jobs.runtime.tasks import Do
from tests.pipeline import serial_runner
from tests.pipeline.serial_runner import DirectRunner


class Direct:
    """The twin in NumPy stands in for the graph where it can, unless `fit` asks for the models."""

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
        return serial_runner.values(wiring.scan(wiring.sort(counts)))[0]

    def write(self):
        return self.output.commit(draft_of(self.run, self._start(), self._fit), lambda _: None)


@contextlib.contextmanager
def eager_runs(
    block_bytes=200, task_bytes=150, fan_out=3, chunk_bytes=600, runner=DirectRunner, fit=False
):
    """Meanwhile `beam_jobs.run` and the command do all that they do, but as `Direct` would."""

    def run_pipeline(run, *_):
        source = dataclasses.replace(run.source, task_bytes=task_bytes)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        run = dataclasses.replace(run, source=source, tuning=tuning)
        files = serial_runner.pipeline(runner) | beam.Create(launch.list_files(run.work, b""))
        launch.save_draft(run.work, draft_of(run, files, fit))

    with mock.patch.object(launch, "run_pipeline", run_pipeline):
        yield


def draft_of(run, files, fit=False):
    wiring = Wiring(run)
    if fit or run.user_function or any(spec.needs_graph for spec in run.specs):
        frameworks.import_transform()
        # tf.Transform's stages need Beam's own runner, which `analyze_here` gives them.
        patch = mock.patch("beam_jobs.pipeline.fit._fits_in", lambda *_: False)
    else:
        wiring.fit = lambda streams: streams | Do(_fit_without_graph, run.work, Fitting.of(run))
        patch = mock.patch.object(fitted, "_load_encoder", _load_twin)
    with patch:
        return serial_runner.values(wiring.build(files))[0]


def _fit_without_graph(work, streams, fitting):
    tree = {}
    for _, task in learning.plan_tasks(work, streams, fitting):
        for node, summary in next(learning.summarize(work, task, fitting)).items():
            learning.add_summary(tree, *node, summary)
    summary = learning.total(tree)
    tasks = [task for _, task in learning.plan_ranges(work, summary)]
    ranges = [next(learning.add_up_range(work, task, fitting)) for task in tasks]
    if fitting.reused_sha256:
        return reusing.reuse_transform(work, summary, fitting, ranges)
    (analysis,) = learning.learn(work, summary, fitting, ranges)
    with fitted.unpacked(work, analysis.archive) as folder:
        specs = fitted.read_learned(folder, fitting.specs).specs
        shutil.rmtree(f"{folder}/{learning.ASSETS}", ignore_errors=True)
        archive = fitted.pack(work, folder)
    sha256 = analysis.archive.name[-68:-4] if analysis.has_rows else ""
    described = features.describe_features(fitting.job, specs)
    return [Fitted(archive, sha256, described, analysis.warnings)]


def _load_twin(folder, found, specs):
    return Encoder(fitted.read_learned(folder, specs), found.features, pytest.fail, has_twin=True)
