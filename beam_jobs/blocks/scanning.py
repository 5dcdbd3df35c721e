"""Runs row operations over sorted blocks: the tasks of `pipeline/scan.py`.

A pass reads each block twice. The survey reads its keys and times, and the second reading applies
the operations and writes the result.
"""

import functools
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader, Extent, Streams, provenance
from beam_jobs.dataset import series as series_file
from beam_jobs.inputs import joins
from beam_jobs.inputs.columns import JOIN_KEY
from beam_jobs.job import reuse, thresholds
from beam_jobs.job.days import SavedTable
from beam_jobs.job.operations import operations
from beam_jobs.job.run import Run
from beam_jobs.job.work import PickledOnce, WorkFolder
from beam_jobs.transforms.rows import operation as row_operation
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.join import MATCHED
from beam_jobs.transforms.rows.operation import Operation, RowError, SurveyedOperation
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.tables import ID, INSERTED, ORIGIN, SOURCE_ROW, SPLIT

_SURVEYED = (ORIGIN, "key/", "order/", INSERTED, SOURCE_ROW)
_SPENT = (ORIGIN, SOURCE_ROW, JOIN_KEY)


@dataclass(frozen=True)
class Pass(PickledOnce):
    """Operations that share one reading of the rows."""

    number: int
    operations: tuple[Operation, ...]
    series: Series
    dropped: tuple[str, ...] = ()  # what the names of the columns start with that are not written
    writes_keys: bool = False
    earlier_keys: SavedTable | None = None

    @property
    def stage(self) -> str:
        return f"scan-{self.number + 1}" if self.number else "scan"

    @property
    def rounds(self) -> int:
        """The number of surveys. The first also finds where series start."""
        return max((each.rounds for each in self.surveyed.values()), default=1)

    @property
    def surveyed(self) -> dict[int, SurveyedOperation]:
        numbered = enumerate(self.operations)
        return {n: each for n, each in numbered if isinstance(each, SurveyedOperation)}

    @property
    def looks_back(self) -> bool:
        return any(each.looks_back for each in self.operations)

    @property
    def may_keep_blocks(self) -> bool:
        """Whether the pass may keep its blocks rather than write new ones.

        If one block then comes out as it went in, so will all, and they keep the same columns.
        """
        return all(each.keeps_rows and not each.looks_back for each in self.operations)


def passes(run: Run) -> list[Pass]:
    job, has_ids = run.job, run.has_series_ids
    sides, fills = joins.sides_of(run.source), reuse.added_fills(job, run.specs)
    listed = operations(
        job, run.columns, sides, run.has_segments, has_ids, not run.after, run.earlier, fills
    )
    series = thresholds.series_of(job, run.columns)
    # Even without operations, a pass finds the first and the last time.
    groups = row_operation.passes(listed) or [[]] * bool(series.order)
    found = [Pass(n, tuple(own), series) for n, own in enumerate(groups)]
    keys = run.earlier.keys if run.earlier else None
    dropped = _SPENT if has_ids else (*_SPENT, "key/", "order/")
    return [
        *found[:-1],
        *(
            replace(last, dropped=dropped, writes_keys=has_ids, earlier_keys=keys)
            for last in found[-1:]
        ),
    ]


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of a block: one table for the operations."""

    place: tuple[int, int]  # the block's number, and the first row
    block: Block
    stop: int
    previous: Block | None  # the block of the row before
    starts_task: bool = True
    notes: dict[int, Any] = field(default_factory=dict)  # by operation: its survey, or its carry


@dataclass(frozen=True)
class Written:
    """A block that came out, and the series in it."""

    block: Block
    extent: Extent
    outer_keys: tuple[bytes, bytes]  # digests of its first series and its last


def list_ranges(work: WorkFolder, streams: Streams, scan: Pass) -> Iterator[tuple[Any, RowRange]]:
    """Each block as one range, or as several if the operations would make it far larger."""
    work.expect(scan.stage, sum(block.rows for block in streams.blocks))
    added = sum(operation.added_bytes for operation in scan.operations)
    neighbours = itertools.pairwise((None, *streams.blocks))
    for number, (previous, block) in enumerate(neighbours):
        assert block
        step = max(2 * work.block_bytes // added, 1) if added else block.rows
        for start in range(0, block.rows, step):
            place, stop = (number, start), min(start + step, block.rows)
            yield place, RowRange(place, block, stop, block if start else previous)


def survey(
    work: WorkFolder, row_range: RowRange, scan: Pass, round_number: int
) -> Iterator[RowRange]:
    surveyed = {n: each for n, each in scan.surveyed.items() if round_number < each.rounds}
    if not (surveyed or scan.looks_back):
        yield row_range
        return
    names = _SURVEYED + (ID,) * any(each.reads_ids for each in surveyed.values())
    start = row_range.place[1]
    table, before = _read(work, row_range.block, start, row_range.stop, names), None
    if previous := row_range.previous:
        row = (start or previous.rows) - 1
        before = tables.row(_read(work, previous, row, row + 1, names), 0)
    parts = [(row_range, table, before)]
    if scan.looks_back and not round_number:
        parts = _cut_at_series(scan.series, row_range, table, before)
    for own, rows, earlier in parts:
        notes = {n: each.survey(rows, earlier, own.notes.get(n)) for n, each in surveyed.items()}
        yield replace(own, notes=own.notes | notes)


def _cut_at_series(
    series: Series, row_range: RowRange, table: pa.Table, before: pa.Table | None
) -> list[tuple[RowRange, pa.Table, pa.Table | None]]:
    """Cuts a range where its first series starts.

    Rows that go on with a series of the block before belong to the task that has its start.
    """
    cut = int(np.append(series.starts(table, before), table.num_rows)[0])
    if not cut:
        return [(row_range, table, before)]
    number, start = row_range.place
    parts = [(replace(row_range, stop=start + cut, starts_task=False), table[:cut], before)]
    if cut < table.num_rows:
        rest = replace(row_range, place=(number, start + cut), previous=row_range.block)
        parts.append((rest, table[cut:], tables.row(table, cut - 1)))
    return parts


def link(
    work: WorkFolder, surveyed: Sequence[RowRange], scan: Pass, round_number: int
) -> Iterator[tuple[Any, RowRange | list[RowRange]]]:
    """Turns surveys into carries. After the last round it gives tasks: lists of ranges."""
    ranges = sorted(surveyed, key=lambda row_range: row_range.place)
    if not ranges and scan.writes_keys:
        keys = scan.earlier_keys.read() if scan.earlier_keys else series_file.keyless(0)
        series_file.write_series(work.output_path(series_file.FILE_NAME), keys)
    for number, operation in scan.surveyed.items():
        if ranges and round_number < operation.rounds:
            try:
                linked = operation.link([row_range.notes[number] for row_range in ranges])
            except RowError as error:
                raise error.placed(functools.partial(provenance.place_of, work)) from None
            if linked.keys is not None:
                series_file.write_series(work.output_path(series_file.FILE_NAME), linked.keys)
            pairs = zip(ranges, linked.carries, strict=True)
            ranges = [
                replace(row_range, notes=row_range.notes | {number: own})
                for row_range, own in pairs
            ]
    if round_number < scan.rounds - 1:
        yield from enumerate(ranges)
        return
    starts = [number for number, row_range in enumerate(ranges) if row_range.starts_task]
    yield from ((n, ranges[n:stop]) for n, stop in itertools.pairwise([*starts, len(ranges)]))


def apply(
    work: WorkFolder, task: Sequence[RowRange], scan: Pass
) -> Iterator[tuple[list[Written], Counter[str]]]:
    """Streams the task's rows through the operations, so no series has to fit into memory."""
    counts, first, unchanged = Counter[str](), task[0], list[pa.Table]()

    def read() -> Iterator[pa.Table]:
        for row_range in task:
            table = _read(work, row_range.block, row_range.place[1], row_range.stop)
            if scan.may_keep_blocks:
                unchanged.append(table)
            yield table
            work.advance(scan.stage, table.num_rows)

    parts: Iterable[pa.Table] = read()
    for number, operation in enumerate(scan.operations):
        carries = [row_range.notes[number] for row_range in task] if number in scan.surveyed else []
        parts = row_operation.run(operation, parts, carries, counts)
    written = []
    try:
        for number, (split, table) in enumerate(_by_split(parts, work.block_bytes)):
            place = (*first.place, number)
            if any(table is each for each in unchanged):
                block = replace(first.block, place=place)
            else:
                block = _write(work, scan, split, place, table)
            written.append(_described(scan.series, block, table))
            work.advance(scan.stage, 0)
    except RowError as error:
        raise error.placed(functools.partial(provenance.place_of, work)) from None
    yield written, counts


def collect(
    work: WorkFolder,
    results: Sequence[tuple[list[Written], Counter[str]]],
    scan: Pass,
    earlier: Streams | None,
) -> Iterator[Streams]:
    counts = Counter(earlier.counts if earlier else {})
    for _, counted in results:
        counts.update(counted)
    for operation in scan.operations:
        operation.review(counts)
    written = sorted((each for own, _ in results for each in own), key=lambda w: w.block.order)
    extents = []
    for _, of_split in itertools.groupby(written, key=lambda each: each.block.split):
        own = list(of_split)
        shared = sum(a.outer_keys[1] == b.outer_keys[0] for a, b in itertools.pairwise(own))
        total = Extent.of([each.extent for each in own])
        extents.append(replace(total, series=total.series - shared))
    yield Streams(
        tuple(each.block for each in written), counts=dict(counts), extents=tuple(extents)
    )


def run_here(work: WorkFolder, scan: Pass, streams: Streams) -> Streams:
    """A whole pass in this process, with the tasks that `Scan` would spread."""
    tasks: list[Any] = [task for _, task in list_ranges(work, streams, scan)]
    for number in range(scan.rounds):
        surveyed = [each for task in tasks for each in survey(work, task, scan, number)]
        tasks = [task for _, task in link(work, surveyed, scan, number)]
    return next(
        collect(work, [r for task in tasks for r in apply(work, task, scan)], scan, streams)
    )


def _read(
    work: WorkFolder, block: Block, start: int, stop: int, names: tuple[str, ...] | None = None
) -> pa.Table:
    pages = BlockReader(work, block, names, keeps_runs=True).pages(start, stop)
    return row_operation.in_split(blocks.to_table(pages), block.split, stop - start)


def _by_split(parts: Iterable[pa.Table], block_bytes: int) -> Iterator[tuple[int, pa.Table]]:
    """Deals rows out to their splits, and joins tables that are too small for a block."""
    held: dict[int, list[pa.Table]] = defaultdict(list)
    sizes = Counter[int]()
    for table in parts:
        labels = tables.column(table, SPLIT)
        starts = np.append(0, tables.changes(labels))
        splits = tables.plain(labels, starts).to_numpy()
        for split in np.unique(splits).tolist():
            own = tables.keep_ranges(table, starts, splits == split)
            held[split].append(own)
            sizes[split] += own.nbytes
            if 2 * sizes[split] >= block_bytes:
                del sizes[split]
                yield split, tables.concat(held.pop(split))
    yield from ((split, tables.concat(own)) for split, own in held.items())


def _write(
    work: WorkFolder, scan: Pass, split: int, place: tuple[int, ...], table: pa.Table
) -> Block:
    kept = [
        name for name in table.column_names if not name.startswith((SPLIT, MATCHED, *scan.dropped))
    ]
    stored = blocks.with_runs_of_ids(table.select(kept))
    block = blocks.write_block(work, scan.stage, split, place, stored)
    # Later stages size their work by what the rows weigh once they are read back.
    runs = sum(map(pa.types.is_run_end_encoded, stored.schema.types))
    return replace(block, size=block.size + 8 * runs * block.rows)


def _described(series: Series, block: Block, table: pa.Table) -> Written:
    firsts = series.firsts(table)
    labels = (
        tables.plain(tables.column(table, name), firsts[[0, -1]]) for name in series.labels(table)
    )
    ends = [each.to_pylist() for each in labels]
    first, last = (hashlib.sha256(repr([own[n] for own in ends]).encode()).digest() for n in (0, 1))
    has_dates = bool(series.order) and series.order[0].kind == "time"
    extent = Extent(block.split, len(firsts), *series.span(table, firsts), has_dates)
    return Written(block, extent, (first, last))
