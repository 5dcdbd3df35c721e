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
        request = preparation.make_request(read_job(job))
        files = preparation.find_input(request.job)
        source = dataclasses.replace(inputs.open_source(request.job, files), task_bytes=task_bytes)
        run = preparation.make_run(request, source.columns, source)
        tuning = Tuning(block_bytes, chunk_bytes, fan_out)
        self.run = dataclasses.replace(run, tuning=tuning, keeps_receipts=True, **fields)
        self.output = OutputFolder(run.job.output.path)
        folders.set_up(self.run, files)
        self._files = self.flow(files)
        is_copied = all(spec.is_copied for spec in run.specs)
        self._fits = fit or not is_copied or run.user_function or request.reused

    def flow(self, *values):
        return eager.flow(values, random.Random(0))

    def census(self):
        return wiring.read(self.run, self._files)[0].values[0]

    def streams(self):
        return wiring.arrange(self.run, *wiring.read(self.run, self._files)).values[0]

    def write(self):
        with (
            contextlib.nullcontext() if self._fits else mock.patch.object(wiring, "fit", self._fit)
        ):
            (draft,) = wiring.build(self.run, self._files).values
        return self.output.commit(draft, lambda _: None)

    def _fit(self, run, *_):
        with run.local_folder() as folder:
            with open(f"{folder}/statistics.json", "w") as file:
                file.write("{}")
            archive = archives.pack(run, folder)
        return self.flow(Fitted(archive, "", features.describe_features(run.job, run.specs)))
