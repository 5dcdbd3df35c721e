"""Blocks: Arrow files of some MB in the work folder. Stages pass on their descriptors."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import storage
from beam_jobs.job import monitor
from beam_jobs.job.work import WorkFile, WorkFolder
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.tables import ID as ID
from beam_jobs.transforms.rows.tables import ORIGIN as ORIGIN
from beam_jobs.transforms.rows.tables import SEGMENT as SEGMENT

_LEAST_RUN = 8  # ids are stored as runs if those are this long on average
_PAGE_BYTES = 1 << 19  # the least that is fetched from a remote block
_PAGE_BYTES_PER_COLUMN = 1 << 14
_PAGE_ROWS = b"page_rows"


@dataclass(frozen=True, slots=True)
class Sorted:
    """How a block's rows are in order, and a sample of their keys; see `sorting`."""

    stage: str
    numeric_keys: tuple[bool, ...]
    sample: str


@dataclass(frozen=True, slots=True)
class Block(WorkFile):
    split: int
    place: tuple[int, ...]  # sorts the blocks of a split into stream order
    rows: int
    size: int
    # Blocks are written before the rows ahead of them are counted, so these complete them on
    # reading: ids count from `first_id`, and an origin of -1 is `earlier_origin`.
    first_id: int | None = None
    earlier_origin: int = 0
    sorted: Sorted | None = None

    @property
    def order(self) -> tuple[int, tuple[int, ...]]:
        return self.split, self.place

    def completed(
        self, page: pa.RecordBatch, position: int = 0, keeps_runs: bool = False
    ) -> pa.RecordBatch:
        """Stored rows, from the row `position` on, with their true ids and origins.

        Labels that are stored as runs are spelled out, unless `keeps_runs`. Ids always are.
        """
        for name in (ID, ORIGIN, SEGMENT, tables.SERIES_ID):
            if (number := page.schema.get_field_index(name)) < 0:
                continue
            stored, ends = page.column(number), None
            first_id = self.first_id if name in (ID, ORIGIN) else None
            if tables.is_runs(stored):  # of labels, or of ids less their positions
                ends, stored = tables.run_ends(stored)
            elif first_id is None:
                continue
            values = stored.to_numpy() + (first_id or 0)
            if name == ORIGIN and first_id is not None:
                values[values < first_id] = self.earlier_origin
            if ends is None:
                array = pa.array(values)
            elif name == ID:
                ids = np.arange(position, position + page.num_rows)
                ids += values if len(values) == 1 else values.repeat(np.diff(ends, prepend=0))
                array = pa.array(ids)
            elif keeps_runs:
                array = tables.runs(np.append(0, ends[:-1]), values, page.num_rows)
            else:
                array = pa.array(values.repeat(np.diff(ends, prepend=0)))
            page = page.set_column(number, name, array)
        return page


def with_runs_of_ids(table: pa.Table) -> pa.Table:
    """Where ids mostly count up, stores them as runs. In full, they would outweigh a token."""
    ids = tables.values(table, ID)
    is_break = ids[1:] - ids[:-1] != 1
    if _LEAST_RUN * np.count_nonzero(is_break) > len(ids):
        return table
    starts = np.append(0, np.flatnonzero(is_break) + 1)
    return tables.with_columns(table, {ID: tables.runs(starts, ids[starts] - starts, len(ids))})


def write_block(
    work: WorkFolder, stage: str, split: int, place: tuple[int, ...], table: pa.Table
) -> Block:
    """Writes a table as a block, named by its place, so a task that runs twice writes one file."""
    table = compacted(table.combine_chunks())
    size = table.nbytes
    page_bytes = max(_PAGE_BYTES, _PAGE_BYTES_PER_COLUMN * table.num_columns)
    # A local file is mapped, so any rows of its one page can be had without the others.
    pages = 1 if storage.is_local(work.path) else max(size / page_bytes, 1)
    page_rows = max(1, int(table.num_rows / pages))
    table = table.replace_schema_metadata({_PAGE_ROWS: str(page_rows)})

    def fill(file: IO[bytes]) -> None:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table, max_chunksize=page_rows)

    written = work.write(f"{stage}/{split}-{'-'.join(map(str, place))}.arrow", fill)
    monitor.count("rows_written", table.num_rows)
    return Block(written.name, written.checksum, split, place, table.num_rows, size)


def compacted(table: pa.Table) -> pa.Table:
    """The table without its dictionaries' unused values, where those would outweigh the rows."""
    for number, kind in enumerate(table.schema.types):
        element = kind.value_type if pa.types.is_fixed_size_list(kind) else kind
        if pa.types.is_dictionary(element) and table.num_rows:
            text = column(table, (own := table.field(number)).name)
            if (fewer := tables.compacted(text)) is not text:
                table = table.set_column(number, own, fewer)
    return table


def copied(table: pa.Table) -> pa.Table:
    """The rows in a buffer of their own. Arrow's other copies would share the dictionaries."""
    return pa.ipc.open_stream(serialized(table)).read_all()


def serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(compacted(table))
    return sink.getvalue()


class BlockReader:
    """Reads the columns whose names start with one of `prefixes`, or else all."""

    def __init__(
        self,
        work: WorkFolder,
        block: Block,
        prefixes: tuple[str, ...] | None = None,
        keeps_runs: bool = False,
    ) -> None:
        self._block, self._keeps_runs = block, keeps_runs
        path = work.path_of(block.name)
        try:
            source = pa.memory_map(path) if storage.is_local(path) else storage.open_file(path)
        except FileNotFoundError as error:
            raise work.lost() from error
        self._file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        self._page_rows = int(self._file.schema.metadata[_PAGE_ROWS])
        names = enumerate(self._file.schema.names if prefixes else ())
        self._chosen = prefixes and [n for n, name in names if name.startswith(prefixes)]

    def pages(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop`, touching only the pages that hold them."""
        monitor.count("rows_read", stop - start)
        for number in range(start // self._page_rows, -(-stop // self._page_rows)):
            first = number * self._page_rows
            page = self._file.get_batch(number)
            if start > first or stop < first + page.num_rows:
                page = page[max(start - first, 0) : stop - first]
            page = page if self._chosen is None else page.select(self._chosen)
            yield self._block.completed(page, max(start, first), self._keeps_runs)


def without_runs(table: pa.Table) -> pa.Table:
    """A table as it is about to be stored, with its runs of ids and origins spelled out."""
    as_stored = Block("", 0, 0, (), table.num_rows, 0, first_id=0, earlier_origin=-1)
    return pa.table(as_stored.completed(table.to_batches()[0]))


def to_table(pages: Iterable[pa.RecordBatch], columns: Sequence[str] | None = None) -> pa.Table:
    """Joins pages into a table with one chunk per column, which `column` relies on."""
    table = pa.Table.from_batches(list(pages)).replace_schema_metadata()
    return (table if columns is None else table.select(columns)).combine_chunks()


def read_block(work: WorkFolder, block: Block, columns: Sequence[str] | None = None) -> pa.Table:
    return to_table(BlockReader(work, block).pages(0, block.rows), columns)


def column(table: pa.Table, name: str) -> pa.Array:
    chunked = table.column(name)
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def elements(table: pa.Table, name: str) -> pa.Array:
    """A column's values, row after row, whatever the shape of one."""
    array = column(table, name)
    return pc.list_flatten(array) if pa.types.is_fixed_size_list(array.type) else array


def numbers(table: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """A numeric column as `[rows, elements]`, and which are missing if any is.

    A missing float is NaN, and a missing integer 0.
    """
    array = elements(table, name)
    missing = None
    if array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False).reshape(table.num_rows, -1)
        blank = np.nan if pa.types.is_floating(array.type) else 0
        array = array.fill_null(pa.scalar(blank).cast(array.type))
    return array.to_numpy(zero_copy_only=False).reshape(table.num_rows, -1), missing


@dataclass(frozen=True)
class Extent:
    """What some rows of a split cover. Times are microseconds in UTC, or plain numbers."""

    split: int
    series: int
    first_time: int | float | None
    last_time: int | float | None
    has_dates: bool = False

    def spelled(self, time: int | float | None) -> str | None:
        """A time as the manifest spells it."""
        if time is None or not self.has_dates:
            return None if time is None else str(time)
        return str(np.datetime64(int(time), "us")).removesuffix(".000000") + "+00:00"

    @classmethod
    def of(cls, parts: Sequence["Extent"]) -> "Extent":
        """The extent of all parts together. A series that two parts share is counted twice."""
        times = [t for each in parts for t in (each.first_time, each.last_time) if t is not None]
        series = sum(each.series for each in parts)
        first, last = min(times, default=None), max(times, default=None)
        return replace(parts[0], series=series, first_time=first, last_time=last)


@dataclass(frozen=True)
class Streams:
    """All blocks, split after split, each split in stream order."""

    blocks: tuple[Block, ...]
    # These come from the scan: the rows that its operations counted, and each split that has rows.
    counts: dict[str, int] = field(default_factory=dict)
    extents: tuple[Extent, ...] = ()

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "Streams":
        return cls(tuple(sorted(blocks, key=lambda block: block.order)))

    def of_split(self, split: int) -> list[Block]:
        return self._by_split.get(split, [])

    def starts(self, split: int) -> np.ndarray:
        """The position of each of a split's blocks, and then the stream's length."""
        return self._starts.get(split, offsets([]))

    # Cached, as every shard asks: otherwise the work would grow as shards x blocks.
    @functools.cached_property
    def _by_split(self) -> dict[int, list[Block]]:
        groups = itertools.groupby(self.blocks, key=lambda block: block.split)
        return {split: list(own) for split, own in groups}

    @functools.cached_property
    def _starts(self) -> dict[int, np.ndarray]:
        return {split: offsets([b.rows for b in own]) for split, own in self._by_split.items()}
