"""Copies each row's targets beside it, before a later stage parts it from the rows after it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, Streams
from beam_jobs.blocks.stream import Stream, StreamReader, attached_name
from beam_jobs.config import Job
from beam_jobs.dataset.layouts.draft import ABSENT
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Given

Wanted = Mapping[int, Collection[str]]  # by shift, the features that are needed of the later row

_STAGE = "attach"


class AttachTargets(beam.PTransform):
    """Copies each row's targets into new columns beside it, where `StreamReader.cells` finds them.

    It takes and gives `Streams`.
    """

    def __init__(self, work: Given[WorkFolder], wanted: Wanted) -> None:
        super().__init__()
        self._work, self._wanted = work, wanted

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        return (
            streams
            | Do(plan_attaching, self._work, list(self._wanted))
            | Deal()
            | Do(attach_targets, self._work, self._wanted)
            | CollectStreams()
        )


def wanted_by(job: Job) -> Wanted:
    """The features that the targets need, by shift.

    A target on an output of the preprocessing_fn may need any feature.
    """
    wanted: dict[int, set[str]] = {}
    for target in job.targets.values():
        sources = [target.feature] if target.feature in job.features else job.features
        wanted.setdefault(target.shift, set()).update(sources if target.shift else ())
    return {shift: sorted(wanted[shift]) for shift in sorted(wanted)}


def plan_attaching(work: WorkFolder, streams: Streams, shifts: list[int]) -> Iterator[Any]:
    work.expect(_STAGE, sum(block.rows for block in streams.blocks))
    for split in sorted({block.split for block in streams.blocks}):
        stream = Stream.of(streams, split)
        for block, start in zip(stream.blocks, stream.starts.tolist(), strict=True):
            near = stream.around(np.array([start]), np.array([start + block.rows]), shifts)
            yield (split, start), (block, start, near)


def attach_targets(
    work: WorkFolder, task: tuple[Block, int, Stream], wanted: Wanted
) -> Iterator[Block]:
    block, start, near = task
    cells = StreamReader(work, near).cells(np.arange(start, start + block.rows), list(wanted))
    table = cells.table.take(cells.rows)
    for shift, rows in cells.target_rows.items():
        later = np.where(rows == ABSENT, cells.rows, rows)
        for name in cells.table.column_names:
            if name in ("id", "inserted") or name.partition("/")[2] in wanted[shift]:
                table = table.append_column(
                    attached_name(shift, name), cells.table[name].take(later)
                )
        table = table.append_column(attached_name(shift), pa.array(rows != ABSENT))
    work.advance(_STAGE, block.rows)
    yield blocks.write_block(work, _STAGE, block.split, (start,), table)
