"""Files to typed, validated blocks and their row counts."""

from collections.abc import Iterator, Sequence

from beam_jobs import inputs
from beam_jobs.blocks.tallies import Portion
from beam_jobs.dataset.sources import content_hash
from beam_jobs.inputs import InputFile, ReadTask
from beam_jobs.job.run import Run
from beam_jobs.pipeline.read.portions import PortionWriter
from beam_jobs.runtime.steps import Flow, Stage

STAGE = "read"


class Read(Stage):
    def expand(self, files: Flow) -> Flow:
        tasks = self.spread(self.spread(files, group_files), cut_files)
        return self.each(tasks, read_portion)


def group_files(run: Run, files: Sequence[InputFile]) -> Iterator[tuple[InputFile, ...]]:
    assert run.source
    run.expect(STAGE, sum(file.size for file in files))
    yield from inputs.group_files(files, run.source.task_bytes)


def cut_files(run: Run, group: tuple[InputFile, ...]) -> Iterator[ReadTask]:
    assert run.source
    yield from inputs.plan_tasks(run.source, group)


def read_portion(run: Run, task: ReadTask) -> Iterator[Portion]:
    assert run.source
    starts_file = task.key[1] == 0
    split = 0 if run.job.split else run.job.split_names.index(task.split)
    writer = PortionWriter(run, task.key, split, starts_file)
    for batch in inputs.read_task(run.source, task):
        writer.add(batch)
        run.advance(STAGE, 0)
        if writer.is_past_limit:
            yield writer.finish({}, is_complete=False)
            return
    hashes = {file.number: content_hash(file.path, file.size) for file in task.files if starts_file}
    run.advance(STAGE, task.size)
    yield writer.finish(hashes)
