"""Copies each row's target rows beside it, before a shuffle parts them."""

from collections.abc import Iterator

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import Block, Streams, cells
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange.freeing import supersede
from beam_jobs.runtime.steps import Flow, Stage

Task = tuple[int, int, int]  # a split, and the start and stop of some of its positions


class AttachTargets(Stage):
    def expand(self, streams: Flow) -> Flow:
        attached = self.each(self.spread(streams, list_ranges), attach, streams)
        return self.gather(supersede, attached, streams)


def list_ranges(run: Run, streams: Streams) -> Iterator[Task]:
    for split in range(len(run.job.split_names)):
        start = 0
        for block in streams.of_split(split):
            yield split, start, start + block.rows
            start += block.rows


def attach(run: Run, task: Task, streams: Streams) -> Iterator[Block]:
    split, start, stop = task
    fetched = cells.fetch_cells(run, cells.Stream(run, streams, split), np.arange(start, stop))
    yield blocks.write_block(run, "attach", split, (start,), cells.attach_targets(fetched))
