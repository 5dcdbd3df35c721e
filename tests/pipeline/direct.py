"""Runs the stages' step functions one after another, without a pipeline, on tiny blocks.

Features must be plain copies, so that no TensorFlow graph is needed.
"""

import dataclasses
import itertools
import random

from beam_jobs import inputs
from beam_jobs.blocks import Streams, archives
from beam_jobs.blocks.keys import SequenceOrder, ShuffledOrder
from beam_jobs.blocks.tallies import Fitted
from beam_jobs.config import read_job
from beam_jobs.dataset.write.folder import OutputFolder
from beam_jobs.job import features, preparation
from beam_jobs.job.run import Tuning
from beam_jobs.pipeline.arrange import align, attach, divide, sort
from beam_jobs.pipeline.read import files as read
from beam_jobs.pipeline.read import number
from beam_jobs.pipeline.write import finish, records
from beam_jobs.runtime import folders


class Direct:
    def __init__(self, job, block_bytes=200, task_bytes=150, fan_out=3, chunk_bytes=600):
        request = preparation.make_request(read_job(job))
        files = preparation.find_input(request.job)
        source = dataclasses.replace(inputs.open_source(request.job, files), task_bytes=task_bytes)
        run = preparation.make_run(request, source.columns, source)
        self.run = dataclasses.replace(run, tuning=Tuning(block_bytes, chunk_bytes, fan_out))
        self.output = OutputFolder(run.job.output.path)
        folders.set_up(run, files)
        self._random = random.Random(0)
        self.merge_tasks = []

    def each(self, step, items, *more):
        """Results come in any order, as they do from a runner."""
        results = [result for item in items for result in step(self.run, item, *more)]
        self._random.shuffle(results)
        return results

    def census(self):
        tasks = self.each(read.cut_files, read.group_files(self.run, None))
        return next(number.take_census(self.run, self.each(read.read_portion, tasks)))

    def sort(self, streams, by):
        tasks = list(sort.plan_sort(self.run, self.each(sort.survey, streams.blocks, by), by))
        for turn in range(sort.ROUNDS):
            slices = sorted(self.each(sort.scatter, tasks, by, turn), key=lambda pair: pair[0])
            groups = itertools.groupby(slices, key=lambda pair: pair[0])
            tasks = self.each(sort.next_tasks, [(g, [s for _, s in pairs]) for g, pairs in groups])
        self.merge_tasks = tasks
        return Streams.of(self.each(sort.merge, tasks, by))

    def write(self):
        run, job = self.run, self.run.job
        census = self.census()
        streams = census.streams
        if job.sequence.series_by or job.sequence.order_by:
            streams = self.sort(streams, SequenceOrder())
        if job.split or run.has_segments:
            tasks = divide.link_blocks(run, self.each(divide.survey, streams.blocks))
            streams = Streams.of(self.each(divide.divide, tasks))
        laid_out = streams
        if job.windows and job.windows.align_series:
            tasks = align.link_blocks(run, self.each(align.survey, streams.blocks))
            laid_out = Streams.of(self.each(align.pad, tasks))
        if job.shuffle and job.targets:
            laid_out = Streams.of(
                self.each(attach.attach, attach.list_ranges(run, streams), streams)
            )
        if job.shuffle:
            laid_out = self.sort(laid_out, ShuffledOrder())
        with run.local_folder() as folder:
            with open(f"{folder}/statistics.json", "w") as file:
                file.write("{}")
            archive = archives.pack(run, folder)
        fitted = Fitted(archive, "", features.describe_features(job, run.specs))
        tasks = records.plan_shards(run, laid_out, fitted, census)
        written = self.each(records.write_shard, tasks, laid_out, fitted)
        draft = next(finish.finish(run, [census], [streams], [laid_out], [fitted], written))
        return self.output.commit(draft, lambda _: None)
