"""Runs the job's row operations over the sorted rows."""

from collections.abc import Sequence

import apache_beam as beam

from beam_jobs.blocks import scanning
from beam_jobs.blocks.scanning import Pass
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.checkpoints import Checkpoint
from beam_jobs.runtime.tasks import Deal, Do, Gather, Given


class Scan(beam.PTransform):
    """Runs the job's row operations, in as few passes over the rows as they allow.

    It takes and gives `Streams`. `rounds` has each pass's number of surveys, which shapes the
    graph.
    """

    def __init__(
        self, work: Given[WorkFolder], passes: Sequence[Given[Pass]], rounds: Sequence[int]
    ) -> None:
        super().__init__()
        self._work, self._passes, self._rounds = work, passes, rounds

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        for number, (scan, rounds) in enumerate(zip(self._passes, self._rounds, strict=True)):
            stage = _ScanPass(self._work, scan, number, rounds)
            streams |= Checkpoint(stage, self._work, frees=True)
        return streams


class _ScanPass(beam.PTransform):
    """Runs one pass of row operations. It takes and gives `Streams`.

    It surveys the blocks in parallel, links the surveys in one place, and applies in parallel.
    """

    def __init__(
        self, work: Given[WorkFolder], scan: Given[Pass], number: int, rounds: int
    ) -> None:
        super().__init__(f"ScanPass{number + 1}")
        self._work, self._scan, self._number, self._rounds = work, scan, number, rounds

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        work, scan = self._work, self._scan
        tasks = streams | Do(scanning.list_ranges, work, scan) | Deal()
        for number in range(self._rounds):
            tasks = (
                tasks
                | f"Survey{number}" >> Do(scanning.survey, work, scan, number)
                | f"Gather{number}" >> Gather()
                | f"Link{number}" >> Do(scanning.link, work, scan, number)
                | f"Deal{number}" >> Deal()
            )
        earlier = beam.pvalue.AsSingleton(streams) if self._number else None  # for its counts
        results = tasks | Do(scanning.apply, work, scan) | Gather()
        return results | Do(scanning.collect, work, scan, earlier)
