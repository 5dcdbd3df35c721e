"""Files to typed, validated blocks and their row counts."""

from collections.abc import Iterator

import apache_beam as beam

from beam_jobs.formats import InputFile, ReadTask
from beam_jobs.work import head_start, reading
from beam_jobs.work.run import Run
from beam_jobs.work.steps import Stage
from beam_jobs.work.tallies import Portion


class Read(Stage):
    def expand(self, start: beam.PCollection) -> beam.PCollection:
        tasks = self.spread(self.spread(start, reading.group_files), cut_files)
        return self.each(tasks, read_portion)


def cut_files(run: Run, group: tuple[InputFile, ...]) -> Iterator[ReadTask]:
    yield from head_start.tasks_of(run, group) or reading.cut_files(run, group)


def read_portion(run: Run, task: ReadTask) -> Iterator[Portion]:
    if portion := head_start.portion_of(run, task):
        run.advance(reading.STAGE, task.size if portion.is_complete else 0)
        yield portion
    else:
        yield from reading.read_portion(run, task)
