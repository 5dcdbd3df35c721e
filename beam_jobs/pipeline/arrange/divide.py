"""Finds where series start in the ordered rows, and deals the rows out to the splits."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Block, Streams, keys
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.job.thresholds import ORDER_COLUMN
from beam_jobs.pipeline.arrange import splitting
from beam_jobs.runtime.steps import Stage, collect
from transforms.arrays import exact
from transforms.sequence import series
from transforms.sequence.series import Beyond, Ends

STAGE = "divide"


@dataclass(frozen=True)
class Survey:
    block: Block
    ends: Ends
    breaks: int  # new series and gaps inside the block
    order_ends: np.ndarray | None  # the first and last order values, if gaps matter


@dataclass(frozen=True)
class Task:
    block: Block
    beyond: Beyond
    first_segment: int


class Divide(Stage):
    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        surveys = self.each(self.spread(streams, list_blocks), survey)
        tasks = self.deal(self.gather(link_blocks, surveys))
        return self.gather(collect, self.each(tasks, divide))


def list_blocks(run: Run, streams: Streams) -> Sequence[Block]:
    run.expect(STAGE, sum(block.rows for block in streams.blocks))
    return streams.blocks


def survey(run: Run, block: Block) -> Iterator[Survey]:
    has_gaps = run.job.sequence.max_gap is not None
    names = [ID, *keys.series_columns(run), *[ORDER_COLUMN] * has_gaps]
    table = blocks.read_block(run, block, names)
    key_columns = keys.series_keys(run, table)
    changes = series.key_changes(key_columns, table.num_rows)
    order_ends = splitting.order_values(table)[[0, -1]] if has_gaps else None
    breaks = int(splitting.breaks(run, table, changes).sum())
    yield Survey(block, series.ends_of(key_columns, changes), breaks, order_ends)


def link_blocks(run: Run, surveys: Sequence[Survey]) -> Iterator[Task]:
    gap = thresholds.max_gap(run.job, run.columns)
    ordered = sorted(surveys, key=lambda survey: survey.block.order)
    for _, group in itertools.groupby(ordered, key=lambda survey: survey.block.split):
        own = list(group)
        segment = 0
        for number, beyond in enumerate(series.link([survey.ends for survey in own])):
            segment += not beyond.before or _is_gap(own[number - 1], own[number], gap)
            yield Task(own[number].block, beyond, segment)
            segment += own[number].breaks


def divide(run: Run, task: Task) -> Iterator[Block]:
    block = task.block
    table = blocks.read_block(run, block)
    changes = series.key_changes(keys.series_keys(run, table), block.rows)
    kept = table.select([ID, *run.columns_named("feature/")])
    if run.has_segments:
        segments = task.first_segment + np.cumsum(splitting.breaks(run, table, changes))
        kept = kept.append_column(SEGMENT, pa.array(segments))
    numbers = np.full(block.rows, block.split)
    if run.job.split:
        numbers = splitting.split_numbers(run, table, changes, task.beyond)
    for split in np.flatnonzero(np.bincount(numbers)).tolist():
        is_own = numbers == split
        own = kept if is_own.all() else kept.filter(is_own)
        yield blocks.write_block(run, STAGE, split, block.place, own)
    run.advance(STAGE, block.rows)


def _is_gap(left: Survey, right: Survey, gap: float | None) -> bool:
    if gap is None or left.order_ends is None or right.order_ends is None:
        return False
    return bool(exact.steps_exceed(np.stack([left.order_ends[1], right.order_ends[0]]), gap)[0])
