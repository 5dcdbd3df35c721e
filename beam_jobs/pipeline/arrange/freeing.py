"""Frees the blocks that a stage has replaced."""

from collections.abc import Iterator, Sequence

from beam_jobs.blocks import Block, Streams
from beam_jobs.job.run import Run


def supersede(
    run: Run, rewritten: Sequence[Block], earlier: Sequence[Streams]
) -> Iterator[Streams]:
    """Ends a stage that has copied all rows. Views share files, so no single task may free one."""
    run.release(*{block.name for block in earlier[0].blocks})
    yield Streams.of(rewritten)
