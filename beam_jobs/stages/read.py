"""Files to typed, validated blocks and their row counts."""

from collections.abc import Iterator

import apache_beam as beam

from beam_jobs import formats
from beam_jobs.dataset.sources import content_hash
from beam_jobs.formats import InputFile, ReadTask
from beam_jobs.work import inputs
from beam_jobs.work.portions import PortionWriter
from beam_jobs.work.run import Run
from beam_jobs.work.steps import Stage
from beam_jobs.work.tallies import Portion

STAGE = "read"


class Read(Stage):
    def expand(self, start: beam.PCollection) -> beam.PCollection:
        tasks = self.spread(self.spread(start, group_files), cut_files)
        return self.each(tasks, read_portion)


def group_files(run: Run, _: object) -> Iterator[tuple[InputFile, ...]]:
    files = inputs.load_files(run)
    run.expect(STAGE, sum(file.size for file in files))
    yield from formats.group_files(files)


def cut_files(run: Run, group: tuple[InputFile, ...]) -> Iterator[ReadTask]:
    assert run.source
    yield from formats.plan_tasks(run.source, group)


def read_portion(run: Run, task: ReadTask) -> Iterator[Portion]:
    assert run.source
    starts_file = task.key[1] == 0
    split = 0 if run.job.split else run.job.split_names.index(task.split)
    writer = PortionWriter(run, task.key, split, starts_file)
    for batch in formats.read_task(run.source, task):
        writer.add(batch)
        run.advance(STAGE, 0)
        if writer.is_past_limit:
            yield writer.finish({}, is_complete=False)
            return
    hashes = {file.number: content_hash(file.path, file.size) for file in task.files if starts_file}
    run.advance(STAGE, task.size)
    yield writer.finish(hashes)
