"""A parallel range sort of each split, skipped for a split that is already in order.

Sampled keys cut a split into ranges of about one block. Rounds of scattering bring the rows of each
range together, and each range is then sorted alone. One round that divided every block among all
ranges would make blocks x ranges slices, so a round divides among at most `fan_out` groups of them.
The row's id is the last key, so equal keys cannot pile up in one range.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader, Streams, notes
from beam_jobs.blocks.keys import Order
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Stage, Step, collect
from transforms.arrays.ranges import offsets
from transforms.sequence import ordering
from transforms.sequence.cursors import ceil_div

ROUNDS = 3  # a pipeline's shape is fixed before the data is seen; unneeded rounds do nothing
_SAMPLES_PER_RANGE = 32

# A split, and the first and the stop of some of its ranges. A block that is already in place
# passes through in a group of no ranges.
Group = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Slice:
    block: Block
    start: int
    stop: int

    @property
    def size(self) -> float:
        return self.block.size * (self.stop - self.start) / self.block.rows


@dataclass(frozen=True)
class Survey:
    block: Block
    is_sorted: bool
    keys: pa.Table  # of the first row, the last row, and then of a sample


@dataclass(frozen=True)
class Task:
    group: Group
    number: int
    slices: tuple[Slice, ...]


class Sort(Stage):
    def __init__(self, run: Run, order: Order) -> None:
        super().__init__(run, order.stage.title())
        self._order = order

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        def bound(step: Step, **more: int) -> Step:
            return functools.partial(step, order=self._order, **more)

        surveys = self.each(self.spread(streams, list_blocks), bound(survey))
        tasks = self.deal(self.gather(bound(plan_sort), surveys))
        for turn in range(ROUNDS):
            tasks |= f"Round{turn}" >> _Round(self.run, bound(scatter, turn=turn))
        return self.gather(collect, self.each(tasks, bound(merge)))


class _Round(Stage):
    def __init__(self, run: Run, scatter_step: Step) -> None:
        super().__init__(run)
        self._scatter = scatter_step

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return self.spread(self.each(tasks, self._scatter) | beam.GroupByKey(), next_tasks)


def list_blocks(run: Run, streams: Streams) -> Sequence[Block]:
    return streams.blocks


def survey(run: Run, block: Block, order: Order) -> Iterator[Survey]:
    keys = order.keys(run, blocks.read_block(run, block, order.columns(run)))
    count = min(block.rows, ceil_div(_SAMPLES_PER_RANGE * block.size, run.tuning.block_bytes))
    sample = np.random.default_rng(block.place).integers(block.rows, size=count)
    yield Survey(block, ordering.is_sorted(keys), keys.take([0, block.rows - 1, *sample.tolist()]))


def plan_sort(run: Run, surveys: Sequence[Survey], order: Order) -> Iterator[Task]:
    ordered = sorted(surveys, key=lambda each: each.block.order)
    cuts, tasks, work = {}, list[Task](), 0
    for split, group in itertools.groupby(ordered, key=lambda each: each.block.split):
        own = list(group)
        whole = [Slice(each.block, 0, each.block.rows) for each in own]
        ends = pa.concat_tables(each.keys[:2] for each in own)
        if all(each.is_sorted for each in own) and ordering.is_sorted(ends):
            tasks += (
                Task((split, number, number), 0, (part,)) for number, part in enumerate(whole)
            )
            continue
        sizes = np.array([each.block.size for each in own])
        counts = np.array([each.keys.num_rows - 2 for each in own])
        samples = pa.concat_tables(each.keys[2:] for each in own).combine_chunks()
        ranges = ceil_div(int(sizes.sum()), run.tuning.block_bytes)
        cuts[split] = ordering.choose_cuts(samples, np.repeat(sizes / counts, counts), ranges)
        tasks += next_tasks(run, ((split, 0, ranges), whole))
        work += sum(part.stop for part in whole) * (1 + _rounds(ranges, run.tuning.fan_out))
    if cuts:
        notes.save(run, order.stage, cuts)
        run.expect(order.stage, work)
    yield from tasks


def next_tasks(run: Run, grouped: tuple[Group, Iterable[Slice]]) -> Iterator[Task]:
    """Packs a group's slices into tasks of about one block; a single range is one task."""
    group, unordered = grouped
    slices = sorted(unordered, key=lambda part: (part.block.name, part.start))
    _, first, stop = group
    limit = run.tuning.block_bytes if stop - first > 1 else np.inf
    start = number = 0
    size = 0.0
    for index, part in enumerate(slices, 1):
        size += part.size
        if size >= limit or index == len(slices):
            yield Task(tuple(group), number, tuple(slices[start:index]))  # type: ignore[arg-type]
            start, number, size = index, number + 1, 0.0


def scatter(run: Run, task: Task, order: Order, turn: int) -> Iterator[tuple[Group, Slice]]:
    """Writes the task's rows as one block, ordered by subgroup, and says which slice is whose."""
    split, first, stop = task.group
    if stop - first <= 1:
        yield from ((task.group, part) for part in task.slices)
        return
    bounds = subgroups(first, stop, min(_rounds(stop - first, run.tuning.fan_out), ROUNDS - turn))
    table = _read(run, task)
    cuts = notes.load(run, order.stage)[split].take(bounds[1:-1] - 1)
    numbers = ordering.range_numbers(order.keys(run, table), cuts)
    by_subgroup = np.argsort(numbers.astype(np.min_scalar_type(len(bounds))), kind="stable")
    place = (first, stop, task.number)
    block = blocks.write_block(run, f"{order.stage}-parts", split, place, table.take(by_subgroup))
    run.advance(order.stage, block.rows)
    starts = offsets(np.bincount(numbers, minlength=len(bounds) - 1))
    for n in np.flatnonzero(np.diff(starts)):
        subgroup = (split, int(bounds[n]), int(bounds[n + 1]))
        yield subgroup, Slice(block, int(starts[n]), int(starts[n + 1]))


def subgroups(first: int, stop: int, rounds: int) -> np.ndarray:
    """The bounds that divide ranges evenly, finely enough to reach single ones in `rounds`.

    >>> subgroups(0, 9, rounds=2).tolist()
    [0, 3, 6, 9]
    """
    count = max(2, int((stop - first) ** (1 / rounds)))
    while count**rounds < stop - first:
        count += 1
    return first + np.arange(count + 1) * (stop - first) // count


def merge(run: Run, task: Task, order: Order) -> Iterator[Block]:
    split, number, stop = task.group
    if number == stop:
        yield task.slices[0].block
        return
    table = _read(run, task)
    by_key = np.argsort(ordering.order_codes(order.keys(run, table)))
    run.advance(order.stage, table.num_rows)
    yield blocks.write_block(run, order.stage, split, (number,), table.take(by_key))


def _rounds(ranges: int, fan_out: int) -> int:
    return next((rounds for rounds in range(ROUNDS) if fan_out**rounds >= ranges), ROUNDS)


def _read(run: Run, task: Task) -> pa.Table:
    # Copied slice by slice, so that only one of what may be thousands of files is open at a time.
    parts = (
        pa.concat_batches(BlockReader(run, s.block).pages(s.start, s.stop)) for s in task.slices
    )
    return blocks.to_table(parts)
