"""Reads the input's files into typed, validated blocks, and gives their rows ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam

from beam_jobs import inputs, storage
from beam_jobs.blocks import numbering, reading
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.reading import STAGE, Reading, ReadResult
from beam_jobs.config import Job
from beam_jobs.inputs import InputFile, ReadTask, memory
from beam_jobs.job.work import PickledOnce, WorkFolder
from beam_jobs.runtime.tasks import Deal, Do, Given


@dataclass(frozen=True)
class Numbering(PickledOnce):
    """What decides the ids, and whether the rows that were read will do."""

    job: Job
    allow_empty: bool


class ReadRows(beam.PTransform):
    """Reads the input into blocks of typed, validated rows, and gives the rows their ids.

    It takes the one list of the input's files, and gives the one `InputCounts`, which lists the
    blocks.

    Each task numbers its rows from 0. A prefix sum of the counts then gives each block its first
    id, so no row is moved for its id.
    """

    def __init__(self, work: Given[WorkFolder], how: Given[Reading], rules: Numbering) -> None:
        super().__init__()
        self._work, self._how, self._rules = work, how, rules

    def expand(self, files: beam.PCollection) -> beam.PCollection:
        results = (
            files
            | Do(group_files, self._work, self._how)
            | "DealFiles" >> Deal()
            | Do(cut_files, self._work, self._how)
            | "DealTasks" >> Deal()
            | Do(read_rows, self._work, self._how)
        )
        every_result = beam.pvalue.AsList(results)
        return files | Do(assign_ids, self._work, every_result, self._rules)


def group_files(
    work: WorkFolder, files: Sequence[InputFile], how: Reading
) -> Iterator[tuple[int, tuple[InputFile, ...]]]:
    work.expect(STAGE, sum(file.size for file in files))
    return enumerate(inputs.group_files(files, how.source.task_bytes))


def cut_files(
    work: WorkFolder, group: tuple[InputFile, ...], how: Reading
) -> Iterator[tuple[tuple[int, int], ReadTask]]:
    marker = f"tasks/{group[0].number}"
    tasks = work.once(marker, list[ReadTask], lambda: inputs.plan_tasks(how.source, group))
    return ((task.key, task) for task in tasks)


def read_rows(work: WorkFolder, task: ReadTask, how: Reading) -> Iterator[ReadResult]:
    marker = "read/{}-{}".format(*task.key)
    yield work.once(marker, ReadResult, lambda: reading.read_rows(work, task, how))
    work.advance(STAGE, task.size)


def assign_ids(
    work: WorkFolder,
    files: Sequence[InputFile],
    results: Sequence[ReadResult],
    rules: Numbering,
) -> Iterator[InputCounts]:
    yield numbering.number_rows(work, results, files, rules.job, rules.allow_empty)
    if memory.stand_in(rules.job, files):  # our own copy, which each task's marker now spares
        storage.delete(file.path for file in files)
