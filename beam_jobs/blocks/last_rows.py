"""Takes each key's last row from one day to the next, and rejects rows that precede it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader, Streams, keys, sorting
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.dataset import series
from beam_jobs.inputs import Batch, Column, is_unordered
from beam_jobs.job import thresholds
from beam_jobs.job.days import LAST_ROWS, SavedTable, saved_columns
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFolder
from beam_jobs.transforms.rows import carry, tables
from beam_jobs.transforms.rows.carry import LateRows
from beam_jobs.transforms.rows.tables import ID, SERIES_ID


@dataclass(frozen=True)
class Handover:
    """What passes from day to day."""

    earlier: SavedTable | None
    read: tuple[Column, ...]  # the columns of a row as it is read
    order: SequenceOrder
    saved: tuple[str, ...]  # those that are kept of a last row

    @classmethod
    def of(cls, run: Run) -> "Handover":
        assert run.source
        earlier = run.earlier.last_rows if run.earlier else None
        return cls(
            earlier,
            run.source.columns,
            SequenceOrder(has_ids=not is_unordered(run.job)),
            saved_columns(run.job, run.columns),
        )


def late_rows_of(run: Run) -> LateRows | None:
    if not (run.earlier and run.earlier.last_rows):
        return None
    job, load = run.job, run.earlier.last_rows.last_rows
    grid = thresholds.grid_of(job, run.columns) if job.sequence.every else None
    return LateRows(load, thresholds.series_of(job, run.columns), grid, job.sequence.irregular)


def with_late_rows_bad(late: LateRows, batch: Batch, bounds: np.ndarray) -> Batch:
    """The batch, with its late rows among the bad. `bounds` start each source row's steps."""
    is_kept = ~batch.filtered
    is_kept[batch.bad["index"].to_numpy()] = False
    if not len(rows := np.flatnonzero(is_kept.repeat(np.diff(bounds)))):
        return batch
    series = late.series
    table = batch.table.select([*series.keys, *(each.name for each in series.order)]).take(rows)
    table = tables.with_columns(
        table, {n: keys.canonical(blocks.column(table, n)) for n in series.keys}
    )
    found, lasts = late.find(table)
    sources, firsts = np.unique(bounds.searchsorted(rows[found], "right") - 1, return_index=True)
    what = "in a later step" if late.grid else "later"
    bad = [
        {
            "index": source,
            "column": series.order[0].source,
            "value": series.describe(table, found[first]),
            "reason": f"is not {what} than {series.describe(lasts, first)}, the last row of its "
            "series in the days before; for unrelated rows use `transform.reuse`",
            "step": rows[found[first]] - bounds[source],
        }
        for source, first in zip(sources.tolist(), firsts.tolist(), strict=True)
    ]
    both = pa.concat_tables([batch.bad, pa.Table.from_pylist(bad, batch.bad.schema)])
    return replace(batch, bad=both.sort_by("index").combine_chunks()) if bad else batch


def add_earlier(work: WorkFolder, streams: Streams, handover: Handover) -> Iterator[Streams]:
    """Puts blocks with the last rows of the days before ahead of the day's own."""
    assert handover.earlier
    schema = pa.schema({column.name: column.arrow_type for column in handover.read} | {ID: "int64"})
    if streams.blocks:  # whose text may be dictionary-encoded
        schema = next(BlockReader(work, streams.blocks[0]).pages(0, 1)).schema
    last_rows, added = handover.earlier.last_rows(), []
    row_bytes = last_rows.table.nbytes // max(len(last_rows), 1) + 8 * sum(
        c.size for c in handover.read
    )
    step = max(work.block_bytes // row_bytes, 1)
    for start in range(0, len(last_rows), step):
        table = last_rows.carried(schema, start, start + step)
        order = handover.order.for_table(table)
        table = order.sort(table)
        block = blocks.write_block(work, "earlier", 0, (0, 0, 0, start), table)
        added.append(sorting.with_sample(work, block, table, order))
    yield Streams.of([*added, *streams.blocks])


def list_blocks(work: WorkFolder, streams: Streams) -> Iterator[tuple[int, Block]]:
    return enumerate(streams.blocks)


def find_last(work: WorkFolder, block: Block, handover: Handover) -> Iterator[pa.Table]:
    names = (SERIES_ID, ID, *handover.saved)
    pages = BlockReader(work, block, names, keeps_runs=True).pages(0, block.rows)
    yield carry.last_of_each(blocks.to_table(pages, names))


def save_last(work: WorkFolder, found: Sequence[pa.Table], handover: Handover) -> Iterator[str]:
    """Writes the last row of every key so far, and gives the file's name."""
    earlier = [handover.earlier.last_rows().table] if handover.earlier else []
    parts = [table for table in (*earlier, *found) if table.num_rows]
    table = pa.table({})
    if parts:
        table = tables.concat(parts)
        # Rows that tie in time are ordered by their ids, which ascend from day to day.
        table = carry.last_of_each(SequenceOrder().for_table(table).sort(table))
        table = table.take(np.argsort(tables.values(table, SERIES_ID)))
    series.write_series(work.output_path(LAST_ROWS), table)
    yield LAST_ROWS
