"""Runs the real wiring eagerly, on tiny blocks, with each step's results in shuffled order."""

import contextlib
import dataclasses
import random
from unittest import mock

from beam_jobs import inputs
from beam_jobs.blocks import archives
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.config import read_job
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.job import features, preparation
from beam_jobs.job.run import Tuning
from beam_jobs.pipeline import wiring
from beam_jobs.runtime import eager, folders


class Direct:
    """Where every feature is a plain copy no graph is exported, unless `fit` asks for one."""

    def __init__(
        self, job, block_bytes=200, task_bytes=150, fan_out=3, chunk_bytes=600, fit=False, **fields
    ):
        run = preparation.declare(read_job(job))
        files = preparation.find_input(run.job)
        source = dataclasses.replace(inputs.open_source(run.job, files), task_bytes=task_bytes)
        run = preparation.settle(run, source)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        self.run = dataclasses.replace(run, tuning=tuning, keeps_receipts=True, **fields)
        self.output = OutputFolder(run.job.output.path)
        folders.set_up(self.run, files)
        self._files = self.flow(files)
        self._fit = fit

    def flow(self, *values):
        return eager.flow(values, random.Random(0))

    def census(self):
        return wiring.read(self.run, self._files)[0].values[0]

    def streams(self):
        census, streams = wiring.read(self.run, self._files)
        return wiring.divide(self.run, census, wiring.order(self.run, streams)).values[0]

    def write(self):
        return self.output.commit(draft_of(self.run, self._files, self._fit), lambda _: None)


@contextlib.contextmanager
def eager_runs(block_bytes=200, task_bytes=150, fan_out=3, chunk_bytes=600):
    """Meanwhile `beam_jobs.run` and the command do all that they do, but as `Direct` would."""

    def run_pipeline(run, *_):
        source = dataclasses.replace(run.source, task_bytes=task_bytes)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        run = dataclasses.replace(run, source=source, tuning=tuning)
        files = eager.flow(folders.list_files(run, None), random.Random(0))
        launch.save_draft(run, draft_of(run, files))

    from beam_jobs.api import launch

    with mock.patch.object(launch, "run_pipeline", run_pipeline):
        yield


def draft_of(run, files, fit=False):
    is_copied = all(spec.is_copied for spec in run.specs)
    fits = fit or not is_copied or run.user_function or run.job.transform.reuse
    with contextlib.nullcontext() if fits else mock.patch.object(wiring, "fit", _no_graph):
        return wiring.build(run, files).values[0]


def _no_graph(run, *_):
    with run.local_folder() as folder:
        with open(f"{folder}/statistics.json", "w") as file:
            file.write("{}")
        archive = archives.pack(run, folder)
    return eager.flow([Fitted(archive, "", features.describe_features(run.job, run.specs))])
