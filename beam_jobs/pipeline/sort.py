"""Puts each split in order, by a parallel range sort. A split that is in order is not copied."""

import apache_beam as beam

from beam_jobs.blocks import sorting
from beam_jobs.blocks.sorting import SortOrder
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime import runners
from beam_jobs.runtime.checkpoints import Checkpoint
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Given


class Sort(beam.PTransform):
    """Sorts each split's rows by series and time, or into shuffled order.

    It takes and gives `Streams`. One round of merging makes blocks x blocks slices. So a job that
    `is_large` first has a coarse round, after which each block has rows of only a few ranges.
    """

    def __init__(self, work: Given[WorkFolder], order: SortOrder, is_large: bool) -> None:
        super().__init__(order.stage.title())
        self._work, self._order, self._is_large = work, order, is_large

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        work, order = self._work, self._order
        rounds: list[beam.PTransform] = [_SortBlocks(work, order)]
        if self._is_large:
            rounds.append(_Merge(work, order, is_coarse=True))
        rounds.append(_Merge(work, order, is_coarse=False))
        for stage in rounds:
            streams |= Checkpoint(stage, work, frees=True)
        return streams


class _SortBlocks(beam.PTransform):
    """Sorts each block by itself, unless it was sorted as it was read.

    It takes and gives `Streams`.
    """

    def __init__(self, work: Given[WorkFolder], order: SortOrder) -> None:
        super().__init__(f"{order.stage.title()}Blocks")
        self._work, self._order = work, order

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        tasks = streams | Do(sorting.plan_blocks, self._work, self._order) | Deal()
        return tasks | Do(sorting.sort_block, self._work) | CollectStreams()


class _Merge(beam.PTransform):
    """Cuts the sorted blocks into ranges of keys, groups the cuts by range, and merges each.

    It takes and gives `Streams`.
    """

    def __init__(self, work: Given[WorkFolder], order: SortOrder, is_coarse: bool) -> None:
        super().__init__(f"{order.stage.title()}{'Coarse' * is_coarse}Ranges")
        self._work, self._order, self._is_coarse = work, order, is_coarse

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        # The local runner's shuffle is in memory, so there the rows stay in their files.
        by_reference = runners.is_local(streams.pipeline)
        return (
            streams
            | Do(sorting.plan_cuts, self._work, self._order, self._is_coarse)
            | Deal()
            | Do(sorting.cut, self._work, self._is_coarse, by_reference)
            | beam.GroupByKey()
            | Do(sorting.merge, self._work, self._is_coarse)
            | CollectStreams()
        )
