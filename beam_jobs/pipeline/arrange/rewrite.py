"""Copies each block through a step that also looks at the rows around it."""

import functools
from collections.abc import Iterator, Sequence

from beam_jobs.blocks import Block, Streams
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Flow, Stage, Step

Placed = tuple[Block, int]  # with the position of its first row in the stream


class Rewrite(Stage):
    """`step` takes a placed block and the streams, and yields the blocks that replace it."""

    def __init__(self, run: Run, given: object, stage: str, step: Step) -> None:
        super().__init__(run, given, stage.title())
        self._stage, self._step = stage, step

    def expand(self, streams: Flow) -> Flow:
        placed = self.spread(streams, functools.partial(place_blocks, stage=self._stage))
        return self.gather(supersede, self.each(placed, self._step, streams), streams)


def place_blocks(run: Run, streams: Streams, stage: str) -> Iterator[Placed]:
    run.work.expect(stage, sum(block.rows for block in streams.blocks))
    for split in range(len(run.job.split_names)):
        yield from zip(streams.of_split(split), streams.starts(split)[:-1].tolist(), strict=True)


def supersede(run: Run, copies: Sequence[Block], earlier: Sequence[Streams]) -> Iterator[Streams]:
    """Several tasks read each file, so none of them could free it."""
    yield Streams.of(copies)
