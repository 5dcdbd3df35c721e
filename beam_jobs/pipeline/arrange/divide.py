"""Finds where series start in the ordered rows, and deals the rows out to the splits.

Each split gets a view of the block, so that rows need not be copied.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage
from beam_jobs.blocks import ID, SEGMENT, Block, Streams, cells, keys
from beam_jobs.blocks.cells import INSERTED, SERIES_ID
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.dataset import series as series_keys
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import joints, splitting, wording
from beam_jobs.pipeline.arrange.joints import Joined
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.sequence import ordering, series

STAGE = "divide"
_MOST_RUNS = 4096


@dataclass(frozen=True)
class Survey:
    block: Block
    continues: bool  # a series of the block before
    opened: np.ndarray  # the first and the last row that opens a series, if any does
    firsts: Block  # the `start` and the key of each series in the block
    gaps: Block | None  # the `start` of each row after a gap
    ties: int
    first_tie: pa.Table | None


@dataclass(frozen=True)
class Task:
    survey: Survey
    outer_bounds: np.ndarray
    last_segment: int  # before the block
    series_ids: range | np.ndarray  # of each of `survey.firsts`


class Divide(Stage):
    def expand(self, flows: tuple[Flow, Flow]) -> Flow:
        streams, census = flows
        joined = self.spread(streams, functools.partial(joints.join_blocks, stage=STAGE))
        tasks = self.deal(self.gather(link_blocks, self.each(joined, survey, census)))
        return self.gather(collect, self.each(tasks, divide), streams, census)


def survey(run: Run, joined: Joined, census: InputCounts) -> Iterator[Survey]:
    block, key_names, order = joined.block, keys.series_columns(run), run.columns_named("order/")
    every = run.job.sequence.every
    if run.has_sort_keys:
        rows = np.arange(block.rows)
        table = joints.read(run, joined, [*key_names, *order, INSERTED if every else ID])
    else:
        rows, table = joints.read_origins(run, joined)
    changes = joints.changes(table, key_names, joined.previous is None)

    def write(name: str, at: np.ndarray, columns: Sequence[str] = ()) -> Block:
        found = {"start": rows[at]} | {column: table[column].take(at + 1) for column in columns}
        return blocks.write_block(run.work, name, block.split, block.place, pa.table(found))

    opened = np.flatnonzero(changes)
    gaps = np.flatnonzero(joints.gaps(run, table) & ~changes)
    ties = _find_ties(run, census, table, changes) if order and not every else np.arange(0)
    yield Survey(
        block,
        not changes[0],
        rows[np.append(opened[:1], opened[-1:])],
        write("firsts", opened if changes[0] else np.append(0, opened), key_names),
        write("gaps", gaps) if len(gaps) else None,
        len(ties),
        table.take([ties[0], ties[0] + 1]) if len(ties) else None,
    )


def link_blocks(run: Run, surveys: Sequence[Survey]) -> Iterator[Task]:
    ordered = sorted(surveys, key=lambda each: each.block.order)
    bounds = series.outer_bounds([s.block.rows for s in ordered], [s.opened for s in ordered])
    segments = offsets([_opened(each) + (each.gaps.rows if each.gaps else 0) for each in ordered])
    ids: Sequence[range | np.ndarray] = [range(0)] * len(ordered)
    if run.has_series_ids:
        has_keys = run.job.sequence.series_by and ordered
        table, ids = (_number_keys if has_keys else _count_series)(run, ordered)
        series_keys.write_series(storage.join(run.folder, series_keys.FILE_NAME), table)
    return map(Task, ordered, bounds, (segments - 1).tolist(), ids)


def divide(run: Run, task: Task) -> Iterator[tuple[list[Block], Survey]]:
    found, block = task.survey, task.survey.block
    firsts = blocks.read_block(run.work, found.firsts)
    starts = firsts["start"].to_numpy()
    is_break = np.zeros(block.rows, bool)
    is_break[starts[int(found.continues) :]] = True
    if found.gaps:
        is_break[blocks.read_block(run.work, found.gaps)["start"].to_numpy()] = True
    breaks = np.flatnonzero(is_break)
    cuts, splits = splitting.cut(run, block, firsts, task.outer_bounds)
    is_break[np.append(0, cuts[(cuts >= 0) & (cuts < block.rows)])] = True
    at = np.flatnonzero(is_break)
    runs = {"start": at, "rows": np.diff(at, append=block.rows)}
    if run.has_segments:
        runs[SEGMENT] = task.last_segment + breaks.searchsorted(at, side="right")
    if run.has_series_ids:
        runs[SERIES_ID] = np.asarray(task.series_ids)[starts.searchsorted(at, side="right") - 1]
    splits = splits[cuts.searchsorted(at, side="right") - 1]
    present = np.flatnonzero(np.bincount(splits)).tolist()
    views = [_view(run, block, n, pa.table(runs).filter(splits == n)) for n in present]
    # Lanes open a block again and again, and would each time load all of its runs.
    if run.job.windows and len(at) > _MOST_RUNS:
        views = [_copy(run, view) for view in views]
    run.work.advance(STAGE, block.rows)
    yield views, found


def collect(
    run: Run,
    divided: Sequence[tuple[list[Block], Survey]],
    earlier: Sequence[Streams],
    census: Sequence[InputCounts],
) -> Iterator[Streams]:
    warnings = earlier[0].warnings
    if tied := [found for _, found in divided if found.ties]:
        first = min(tied, key=lambda found: found.block.order).first_tie
        warnings += (wording.ties(run, census[0], sum(found.ties for found in tied), first),)
    streams = Streams.of(view for views, _ in divided for view in views)
    yield dataclasses.replace(streams, warnings=warnings)


def _find_ties(run: Run, census: InputCounts, table: pa.Table, changes: np.ndarray) -> np.ndarray:
    ties = np.flatnonzero(~joints.changes(table, run.columns_named("order/"), False) & ~changes)
    if not len(ties) or not census.step_starts:
        return ties
    # The steps of one source row have an order of their own, so they leave nothing to doubt.
    pairs = table[ID].to_numpy()[np.stack([ties, ties + 1])]
    starts = (blocks.read_block(run.work, block)[ID].to_numpy() for block in census.step_starts)
    sources = sum((each.searchsorted(pairs, side="right") for each in starts), np.zeros_like(pairs))
    return ties[sources[0] != sources[1]]


def _opened(found: Survey) -> int:
    return found.firsts.rows - found.continues


def _count_series(run: Run, surveys: Sequence[Survey]) -> tuple[pa.Table, Sequence[range]]:
    """For series without a key. A job that marks none has one, in all its splits."""
    if not run.has_origin:
        return series_keys.keyless(min(len(surveys), 1)), [range(1)] * len(surveys)
    stops = offsets([_opened(each) for each in surveys]).tolist()
    ids = [range(n - each.firsts.rows, n) for each, n in zip(surveys, stops[1:], strict=True)]
    return series_keys.keyless(stops[-1]), ids


def _number_keys(run: Run, surveys: Sequence[Survey]) -> tuple[pa.Table, Sequence[np.ndarray]]:
    """The distinct keys in order, and the numbers of each block's."""
    names = run.columns_named("key/")
    found = pa.concat_tables(blocks.read_block(run.work, each.firsts, names) for each in surveys)
    numeric = [keys.are_numbers(found[name]) for name in names]
    pairs = zip(names, numeric, strict=True)
    sortable = [key for name, n in pairs for key in keys.sortable(found[name].combine_chunks(), n)]
    codes = ordering.order_codes(keys.as_table(sortable))
    _, rows, ids = np.unique(codes, return_index=True, return_inverse=True)
    distinct = found.take(rows).rename_columns(run.job.sequence.series_by)
    return distinct, np.split(ids, offsets([each.firsts.rows for each in surveys])[1:-1])


def _view(run: Run, block: Block, split: int, runs: pa.Table) -> Block:
    starts, counts = runs["start"].to_numpy(), runs["rows"].to_numpy()
    rows, inserted = int(counts.sum()), block.inserted
    if inserted and rows < block.rows:
        before = offsets(cells.find_inserted(blocks.read_block(run.work, block, [INSERTED])))
        inserted = int((before[starts + counts] - before[starts]).sum())
    needs_keys = any(feature.scale_by for feature in run.job.features.values())
    has_grid = run.job.samples and run.job.sequence.every
    needs_times = has_grid and len(thresholds.time_columns(run.columns)) == 2
    return dataclasses.replace(
        block,
        split=split,
        rows=rows,
        size=max(block.size * rows // block.rows, 1),
        inserted=inserted,
        hidden=("origin",) + ("order/",) * (not needs_times) + ("key/",) * (not needs_keys),
        view=blocks.write_block(run.work, "views", split, block.place, runs),
    )


def _copy(run: Run, view: Block) -> Block:
    copied = blocks.write_block(
        run.work, STAGE, view.split, view.place, blocks.read_block(run.work, view)
    )
    return dataclasses.replace(copied, inserted=view.inserted)
