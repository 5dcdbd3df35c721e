"""A parallel range sort of each split, skipped for a split that is already in order.

Sampled keys cut a split into ranges of about one block. Rounds of scattering bring the rows of each
range together, and each range is then sorted alone. One round that divided every block among all
ranges would make blocks x ranges slices, so a round divides among at most `fan_out` groups of them.
The row's id is the last key, so equal keys cannot pile up in one range.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader, Streams
from beam_jobs.blocks.keys import Order, ShuffledOrder
from beam_jobs.job import scratch
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence import ordering
from beam_jobs.transforms.sequence.cursors import ceil_div

ROUNDS = 3  # a pipeline's shape is fixed before the data is seen; unneeded rounds do nothing
_SAMPLES_PER_RANGE = 32
_FRUGAL_FAN_OUT = 64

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
    order: Order
    is_sorted: bool
    keys: pa.Table  # of the first row, the last row, and then of a sample


@dataclass(frozen=True, slots=True)
class Task:
    group: Group
    slices: tuple[Slice, ...]
    order: Order
    cuts: Block | None = None  # the key at which each of the split's ranges but the first starts
    rounds: int = 0  # of scattering still to come
    number: int = 0  # among the group's tasks
    spent: tuple[str, ...] = ()  # blocks that the last round has copied


class Sort(Stage):
    def __init__(self, run: Run, kind: type[Order]) -> None:
        super().__init__(run, kind.stage.title())
        self._kind = kind

    def expand(self, streams: Flow) -> Flow:
        listed = self.spread(streams, partial(list_blocks, kind=self._kind))
        tasks = self.deal(self.gather(plan_sort, self.each(listed, survey)))
        for _ in range(ROUNDS):
            tasks = self.spread(self.group(self.each(tasks, scatter)), next_tasks)
        return self.gather(collect, self.each(tasks, merge))


def list_blocks(run: Run, streams: Streams, kind: type[Order]) -> Iterator[tuple[Block, Order]]:
    return zip(streams.blocks, itertools.repeat(kind(streams.numeric_keys)))


def survey(run: Run, listed: tuple[Block, Order]) -> Iterator[Survey]:
    block, order = listed
    table = blocks.read_block(run, block, order.columns(run))
    count = min(block.rows, ceil_div(_SAMPLES_PER_RANGE * block.size, run.tuning.block_bytes))
    sample = np.sort(np.random.default_rng(block.place).integers(block.rows, size=count))
    keys = order.keys(run, table.take([0, block.rows - 1, *sample.tolist()]))
    # Views share their files, so none of them may stay behind when the others are spent.
    may_stay = block.view is None and ordering.is_sorted(keys[2:])
    yield Survey(block, order, may_stay and ordering.is_sorted(order.keys(run, table)), keys)


def plan_sort(run: Run, surveys: Sequence[Survey]) -> Iterator[Task]:
    ordered = sorted(surveys, key=lambda each: each.block.order)
    work = 0
    for split, group in itertools.groupby(ordered, key=lambda each: each.block.split):
        own = list(group)
        order, whole = own[0].order, [Slice(each.block, 0, each.block.rows) for each in own]
        ends = pa.concat_tables(each.keys[:2] for each in own)
        if all(each.is_sorted for each in own) and ordering.is_sorted(ends):
            yield from (Task((split, n, n), (part,), order) for n, part in enumerate(whole))
            continue
        sizes = np.array([each.block.size for each in own])
        fan_out = run.tuning.fan_out
        if _is_frugal(run, order):
            fan_out = min(fan_out, _FRUGAL_FAN_OUT)
        else:
            scratch.check_room(run, int(sizes.sum()))
        counts = np.array([each.keys.num_rows - 2 for each in own])
        samples = pa.concat_tables(each.keys[2:] for each in own).combine_chunks()
        ranges = max(ceil_div(int(sizes.sum()), run.tuning.block_bytes), 2)
        chosen = ordering.choose_cuts(samples, np.repeat(sizes / counts, counts), ranges)
        cuts = blocks.write_block(run, f"{order.stage}-cuts", split, (0,), chosen)
        rounds = next((n for n in range(ROUNDS) if fan_out**n >= ranges), ROUNDS)
        work += sum(part.stop for part in whole) * (1 + rounds)
        run.expect(order.stage, work)
        yield from _pack(run, Task((split, 0, ranges), tuple(whole), order, cuts, rounds))


def scatter(run: Run, task: Task) -> Iterator[tuple[Group, Task]]:
    """Writes the task's rows, ordered by subgroup, and says which slice is whose."""
    if not task.rounds or not task.cuts:
        yield task.group, task
        return
    (split, first, stop), order = task.group, task.order
    bounds = subgroups(first, stop, task.rounds)
    table = _read(run, task)
    cuts = blocks.read_block(run, task.cuts).take(bounds[1:-1] - 1)
    numbers = ordering.range_numbers(order.keys(run, table), cuts)
    by_subgroup = np.argsort(numbers.astype(np.min_scalar_type(len(bounds))), kind="stable")
    table, spent = table.take(by_subgroup), _release(run, task)
    write = partial(blocks.write_block, run, f"{order.stage}-round{task.rounds}", split)
    shared = None if _is_frugal(run, order) else write((first, task.number), table)
    starts = offsets(np.bincount(numbers, minlength=len(bounds) - 1)).tolist()
    for n in np.flatnonzero(np.diff(starts)).tolist():
        subgroup, (start, end) = (split, int(bounds[n]), int(bounds[n + 1])), starts[n : n + 2]
        if shared:
            part = Slice(shared, start, end)
        else:
            part = Slice(write((first, task.number, n), table[start:end]), 0, end - start)
        yield subgroup, Task(subgroup, (part,), order, task.cuts, task.rounds - 1, spent=spent)
        spent = ()
    run.advance(order.stage, table.num_rows)


def next_tasks(run: Run, grouped: tuple[Group, Iterable[Task]]) -> Iterator[Task]:
    pieces = list(grouped[1])
    run.release(*(name for piece in pieces for name in piece.spent))
    slices = [part for piece in pieces for part in piece.slices]
    slices.sort(key=lambda part: (part.block.name, part.start))
    yield from _pack(run, replace(pieces[0], slices=tuple(slices), spent=()))


def _pack(run: Run, whole: Task) -> Iterator[Task]:
    """A group's slices in tasks of about one block; in one, once only the merge is left."""
    limit = run.tuning.block_bytes if whole.rounds else np.inf
    start = number = 0
    size = 0.0
    for index, part in enumerate(whole.slices, 1):
        size += part.size
        if size >= limit or index == len(whole.slices):
            yield replace(whole, number=number, slices=whole.slices[start:index])
            start, number, size = index, number + 1, 0.0


def subgroups(first: int, stop: int, rounds: int) -> np.ndarray:
    """The bounds that divide ranges evenly, finely enough to reach single ones in `rounds`.

    >>> subgroups(0, 9, rounds=2).tolist()
    [0, 3, 6, 9]
    """
    count = max(2, int((stop - first) ** (1 / rounds)))
    while count**rounds < stop - first:
        count += 1
    return np.unique(first + np.arange(count + 1) * (stop - first) // count)


def merge(run: Run, task: Task) -> Iterator[tuple[Block, tuple[str, ...]]]:
    if not task.cuts:
        yield task.slices[0].block, ()
        return
    (split, number, _), order = task.group, task.order
    table = _read(run, task)
    by_key = np.argsort(ordering.order_codes(order.keys(run, table)))
    run.advance(order.stage, table.num_rows)
    spent = _release(run, task)
    yield blocks.write_block(run, order.stage, split, (number,), table.take(by_key)), spent


def collect(run: Run, merged: Sequence[tuple[Block, tuple[str, ...]]]) -> Iterator[Streams]:
    run.release(*(name for _, spent in merged for name in spent))
    yield Streams.of(block for block, _ in merged)


def _is_frugal(run: Run, order: Order) -> bool:
    """Rows that carry their targets are too large to hold twice. So each slice gets a file of its
    own, which is slower, but can be freed as soon as it is read."""
    return isinstance(order, ShuffledOrder) and bool(run.job.targets)


def _release(run: Run, task: Task) -> tuple[str, ...]:
    """Frees the files that only this task reads.

    Of the others, it names those whose first row it has, to be freed after all tasks.
    """
    heads = [part for part in task.slices if not part.start]
    own = {p.block.name for p in heads if p.stop == p.block.rows and not p.block.view}
    run.release(*own)
    return tuple(part.block.name for part in heads if part.block.name not in own)


def _read(run: Run, task: Task) -> pa.Table:
    # Copied slice by slice, so that only one of what may be thousands of files is open at a time.
    parts = (
        pa.concat_batches(BlockReader(run, s.block).pages(s.start, s.stop)) for s in task.slices
    )
    return blocks.to_table(parts)
