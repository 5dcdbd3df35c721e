"""The orders of rows, and the plain functions of a range sort.

Each block is sorted by itself and keeps a sample of its keys. The samples cut a split into ranges
of about one block, every block is sliced at those cuts, and the slices of a range are merged.
"""

import abc
import base64
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN, Block, BlockReader, Sorted, Streams, keys
from beam_jobs.job import scratch
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.arrays import hashing
from beam_jobs.transforms.rows.tables import CARRIED, DRAW
from beam_jobs.transforms.sequence import ordering

_SAMPLES_PER_RANGE = 32


@dataclass(frozen=True)
class SortOrder(abc.ABC):
    """An order of rows in which no two have equal keys, so ties cannot pile up in one range."""

    stage: ClassVar[str]
    # For each `series_by` column: are all of its keys numbers, which then compare by value?
    numeric_keys: tuple[bool, ...] = field(default=(), kw_only=True)

    @abc.abstractmethod
    def keys(self, table: pa.Table) -> pa.Table: ...

    def for_blocks(self, all_blocks: Iterable[Block]) -> "SortOrder":
        """This order with the `numeric_keys` of all blocks, each sorted by what it alone knew."""
        own = (b.sorted for b in all_blocks if b.sorted and b.sorted.stage == self.stage)
        columns = zip(*(each.numeric_keys for each in own), strict=True)
        return replace(self, numeric_keys=tuple(map(all, columns)))

    def has_sorted(self, block: Block) -> bool:
        done = block.sorted
        return bool(done and (done.stage, done.numeric_keys) == (self.stage, self.numeric_keys))

    def sort(self, table: pa.Table) -> pa.Table:
        return table.take(ordering.sorting_order(self.keys(table)))


@dataclass(frozen=True)
class SequenceOrder(SortOrder):
    """Series after series, each by `order_by`, and ties by id.

    The ids of rows from a PCollection are by chance, so without `has_ids` ties fall by content.
    """

    has_ids: bool = True
    stage = "sort"

    def for_table(self, table: pa.Table) -> "SequenceOrder":
        """The order of an input that has no other keys than the table's."""
        numeric = (keys.are_numbers(blocks.column(table, name)) for name in _named(table, "key/"))
        return replace(self, numeric_keys=tuple(numeric))

    def keys(self, table: pa.Table) -> pa.Table:
        found: list[pa.Array] = []
        for name, is_numeric in zip(_named(table, "key/"), self.numeric_keys, strict=True):
            found += keys.sortable(blocks.column(table, name), is_numeric)
        found += (key for name in _named(table, "order/") for key in keys.order_keys(table, name))
        if not self.has_ids:
            values = [blocks.elements(table, name) for name in _named(table, "feature/")]
            is_new = table[ID].to_numpy() > CARRIED  # a row of an earlier day comes first
            found += map(
                pa.array, (is_new.view(np.uint8), hashing.hash_rows(values, table.num_rows))
            )
        # These two keep their names, by which a sample is completed once the rows are counted.
        origin = {name: table[name] for name in _named(table, ORIGIN)}
        return pa.table(origin | {str(n): key for n, key in enumerate(found)} | {ID: table[ID]})


@dataclass(frozen=True)
class ShuffledOrder(SortOrder):
    seed: int
    stage = "shuffle"

    def keys(self, table: pa.Table) -> pa.Table:
        draws = blocks.column(table, DRAW if DRAW in table.column_names else ID).to_numpy()
        return keys.as_table([pa.array(hashing.shuffle_keys(draws, self.seed))])


def _named(table: pa.Table, prefix: str) -> list[str]:
    return [name for name in table.column_names if name.startswith(prefix)]


@dataclass(frozen=True, slots=True)
class Slice:
    """Some rows of a block, by reference."""

    block: Block
    start: int
    stop: int

    def read(self, work: WorkFolder) -> pa.Table:
        # Copied, since the pages of all the blocks that a range is cut from would stay mapped.
        pages = BlockReader(work, self.block).pages(self.start, self.stop)
        return blocks.copied(blocks.to_table(pages))


@dataclass(frozen=True, slots=True)
class Cutting:
    """The task of slicing one block."""

    block: Block
    number: int  # of the block in its split
    order: SortOrder
    cuts: Block | None  # the first key of each range but the first; None if the block is in place


@dataclass(frozen=True, slots=True)
class RangeRows:
    """The rows that one block has of one range."""

    rows: Slice | pa.Table
    number: int
    order: SortOrder | None  # None for a whole block that is in place


Place = tuple[int, ...]  # of a merged block: its split, and then its place in that


def plan_blocks(
    work: WorkFolder, streams: Streams, order: SortOrder
) -> Iterator[tuple[Place, tuple[Block, SortOrder]]]:
    order = order.for_blocks(streams.blocks)
    return (((block.split, *block.place), (block, order)) for block in streams.blocks)


def sort_block(work: WorkFolder, task: tuple[Block, SortOrder]) -> Iterator[Block]:
    block, order = task
    if not order.has_sorted(block):
        table = order.sort(blocks.read_block(work, block))
        block = blocks.write_block(work, f"{order.stage}-blocks", block.split, block.place, table)
        block = with_sample(work, block, table, order)
    yield block


def with_sample(work: WorkFolder, block: Block, table: pa.Table, order: SortOrder) -> Block:
    """Notes that the block's rows, which `table` has, are in order."""
    count = min(block.rows, math.ceil(_SAMPLES_PER_RANGE * table.nbytes / work.block_bytes))
    chosen = np.sort(np.random.default_rng(block.place).integers(block.rows, size=count))
    sample = order.keys(table.take(np.r_[0, block.rows - 1, chosen]))
    text = base64.b64encode(blocks.serialized(sample)).decode()
    return replace(block, sorted=Sorted(order.stage, order.numeric_keys, text))


def _sample_of(block: Block) -> pa.Table:
    """The keys of a sorted block's first row, of its last, and then of some at random."""
    assert block.sorted
    sample = pa.ipc.open_stream(base64.b64decode(block.sorted.sample)).read_all()
    return pa.table(block.completed(sample.to_batches()[0]))


def plan_cuts(
    work: WorkFolder, streams: Streams, order: SortOrder, is_coarse: bool
) -> Iterator[tuple[Place, Cutting]]:
    """Chooses the keys at which each split is cut into ranges, and gives a task for each block.

    A coarse round cuts only the square root of the ranges, and leaves the rest to the next.
    """
    order, stage, rows = order.for_blocks(streams.blocks), _stage(order, is_coarse), 0
    for split, group in itertools.groupby(streams.blocks, key=lambda block: block.split):
        own = list(group)
        samples = [_sample_of(block) for block in own]
        cuts = None
        if not ordering.is_sorted(pa.concat_tables(each[:2] for each in samples)):
            sizes = np.array([block.size for block in own])
            scratch.check_room(work, int(sizes.sum()))
            counts = np.array([each.num_rows - 2 for each in samples])
            ranges = sizes.sum() / work.block_bytes
            chosen = ordering.choose_cuts(
                pa.concat_tables(each[2:] for each in samples).combine_chunks(),
                np.repeat(sizes / counts, counts),
                max(math.ceil(math.sqrt(ranges) if is_coarse else ranges), 2),
            )
            cuts = blocks.write_block(work, f"{stage}-cuts", split, (0,), chosen)
            work.expect(stage, rows := rows + sum(block.rows for block in own))
        yield from (((split, n), Cutting(block, n, order, cuts)) for n, block in enumerate(own))


def cut(
    work: WorkFolder, task: Cutting, is_coarse: bool, by_reference: bool
) -> Iterator[tuple[Place, RangeRows]]:
    """The block's part of each range that it has rows of."""
    block, order = task.block, task.order
    if task.cuts is None:
        yield (block.split, task.number), RangeRows(Slice(block, 0, block.rows), task.number, None)
        return
    table = blocks.read_block(work, block)
    ends = ordering.positions_of(blocks.read_block(work, task.cuts), table, order.keys)
    for number, (start, stop) in enumerate(itertools.pairwise([0, *ends.tolist(), block.rows])):
        if start == stop:
            continue
        place: Place = (block.split, number)
        if is_coarse:
            # A coarse range is merged in several blocks. Up to 2^k parts of at most 2^-k blocks
            # make one, which bounds its size however the keys are spread.
            k = (
                max(work.block_bytes * block.rows // (block.size * (stop - start)), 1).bit_length()
                - 1
            )
            place += (k, task.number >> k)
        # A copy, since a slice would be pickled with all of the table that it is cut from.
        rows = Slice(block, start, stop) if by_reference else blocks.copied(table[start:stop])
        yield place, RangeRows(rows, task.number, order)


def merge(
    work: WorkFolder, group: tuple[Place, Iterable[RangeRows]], is_coarse: bool
) -> Iterator[Block]:
    (split, *place), unordered = group
    parts: Sequence[RangeRows] = sorted(unordered, key=lambda part: part.number)
    if (order := parts[0].order) is None:
        assert isinstance(parts[0].rows, Slice)
        yield parts[0].rows.block if is_coarse else replace(parts[0].rows.block, sorted=None)
        return
    tables = (p.rows.read(work) if isinstance(p.rows, Slice) else p.rows for p in parts)
    table = order.sort(pa.concat_tables(tables).combine_chunks())
    stage = _stage(order, is_coarse)
    block = blocks.write_block(work, stage, split, tuple(place), table)
    work.advance(stage, block.rows)
    yield with_sample(work, block, table, order) if is_coarse else block


def _stage(order: SortOrder, is_coarse: bool) -> str:
    return f"pre{order.stage}" if is_coarse else order.stage
