"""What a run would write: its reading, its sort and its scan, in this process and without Beam."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any

import pyarrow as pa

from beam_jobs import blocks, inputs
from beam_jobs.blocks import ID, Extent, Streams, numbering, provenance, scanning
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.config import Job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.job import BadRows
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.layouts.base import SplitPlan
from beam_jobs.dataset.manifest import Feature, Rows, describe
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.job import features, layouts, preparation, scratch
from beam_jobs.job.run import Run
from beam_jobs.tools.plan import estimates
from beam_jobs.tools.plan.estimates import InputHead
from beam_jobs.tools.plan.scanned import ScannedSplit
from beam_jobs.transforms.rows import measure_text
from beam_jobs.transforms.rows.checks import NoHoles
from beam_jobs.transforms.rows.join import MATCHED, LeftJoin
from beam_jobs.transforms.rows.keys import MinRows


class _DryRun(Run):
    has_segments = True  # series are counted even where no record depends on them


@dataclass(frozen=True)
class SplitPreview:
    rows: int  # includes the dropped and the inserted ones
    extent: Extent  # of the rows that were read
    plan: SplitPlan
    shards: int
    bytes: int  # before compression


@dataclass(frozen=True)
class Preview:
    job: Job
    is_exact: bool
    read: InputCounts
    rows: Rows  # of those that were read, but `written` and `dropped` are of all
    unmatched: dict[str, float]  # the share of rows, by side table
    layout: RecordLayout
    features: dict[str, Feature]
    splits: dict[str, SplitPreview]
    scratch_bytes: int
    warnings: tuple[str, ...]


def preview(declared: Run, files: Sequence[InputFile]) -> Preview:
    """Works out what a run would write, and raises what it would, as far as the head shows."""
    real = preparation.settle(declared, inputs.open_source(declared.job, files))
    with tempfile.TemporaryDirectory(prefix="beam-jobs-plan-") as folder:
        output = real.job.output.model_copy(update={"path": folder, "work_dir": None})
        moved = _with(real, output=output)
        run = _DryRun(**{each.name: getattr(moved, each.name) for each in fields(Run)})
        return replace(_dry_run(run, files), job=real.job)


def _dry_run(run: Run, files: Sequence[InputFile]) -> Preview:
    assert run.source
    job, head = run.job, estimates.read_head(run, files)
    try:
        read = numbering.number_rows(run.work, head.results, files, _with_limit(job, head), False)
        run.work.save(provenance.MARKER, read)
        ordered = _sort(run, read.streams)
        streams, unseen = _scan(run, ordered, head)
    except DataError as error:
        if head.is_whole:
            raise
        raise DataError(
            f"In the first {sum(r.rows for r in head.results):,} rows: {error}"
        ) from None
    scanned = {name: ScannedSplit(run, streams, n) for n, name in enumerate(job.split_names)}
    if not head.is_whole:
        _extrapolate(job, scanned, [growth * (1 + unseen) for growth in head.growths])
    train = _train_rows(run, streams if streams.blocks else ordered, head.is_whole)
    described, warnings = _features(run, train, head.is_whole)
    warnings = [*run.source.warnings, *read.warnings, *warnings, *features.idle_keys(job)]

    next_id = job.ids.start + round(sum(read.file_rows) * head.growth)
    text_bytes = read.text_bytes | measure_text.mean_lengths(streams.counts)
    layout = layouts.of_job(job, described, text_bytes, run.columns, next_id)
    plans, remarks = layout.plan(scanned)
    extents, splits = {extent.split: extent for extent in streams.extents}, {}
    for number, (name, plan) in enumerate(plans.items()):
        if head.is_whole or scanned[name].rows:  # a head says nothing of a split that starts later
            warnings += layouts.check_split(layout, name, plan.grid, may_be_empty=False)
        usual, records = layout.record_bytes(described, text_bytes), plan.grid.windows
        cells = estimates.integers_of_cells(described, train, plan.padding)
        size = layout.split_bytes(plan.grid, described, text_bytes, cells)
        extent = extents.get(number, Extent(number, 0, None, None))
        shards = layouts.shard_count(job, layout, records, usual)
        splits[name] = SplitPreview(scanned[name].rows, extent, plan, shards, size)
    warnings += remarks
    if job.output.compression == "none":  # what gzip leaves is not known beforehand
        sizes = sum(file.size for file in files), sum(split.bytes for split in splits.values())
        warnings += layouts.check_growth(*sizes)

    typed = max(sum(block.size for block in each.blocks) for each in (read.streams, streams))
    copies = scratch.peak_copies(run, train, is_in_order=ordered.blocks == read.streams.blocks)
    return Preview(
        job=job,
        is_exact=head.is_whole,
        read=read,
        rows=_account(read, streams, splits, unseen),
        unmatched=_unmatched(streams),
        layout=layout,
        features=described,
        splits=splits,
        scratch_bytes=round(typed * head.growth * copies),
        warnings=tuple(warnings),
    )


def _with(run: Run, **sections: Any) -> Run:
    return replace(run, job=run.job.model_copy(update=sections))


def _with_limit(job: Job, head: InputHead) -> Job:
    """The job with room for the head's bad rows, if the whole input's limit allows that many.

    A share of bad rows is one of the whole input, however many of them its head holds.
    """
    rows = sum(result.source_rows for result in head.results)
    bad = sum(block.rows for result in head.results for block in result.rejects)
    if head.is_whole or bad > job.bad_rows.allowed(round(rows * head.growth)):
        return job
    return job.model_copy(update={"bad_rows": BadRows(max=Decimal(bad))})


def _sort(run: Run, streams: Streams) -> Streams:
    """Sorts each split as one table."""
    if not run.has_sort_keys:
        return streams
    tables = {block: blocks.read_block(run.work, block) for block in streams.blocks}
    order, ordered = SequenceOrder().for_table(pa.concat_tables(tables.values())), []
    for split in {block.split for block in streams.blocks}:
        table = pa.concat_tables(map(tables.get, streams.of_split(split))).combine_chunks()
        if (rows := order.sort(table))[ID] == table[ID]:
            ordered += streams.of_split(split)
        else:
            ordered.append(blocks.write_block(run.work, "sort", split, (0,), rows))
    return Streams.of(ordered)


def _scan(run: Run, streams: Streams, head: InputHead) -> tuple[Streams, float]:
    """Runs the row operations over the head, and gives the scanned `Streams`.

    Also gives how many rows `every` would insert for each row, where the head cannot show them.
    """
    job, unseen = run.job, None
    if job.sequence.every and not (head.is_whole or job.aggregates or job.sequence.until):
        unseen = estimates.inserted_per_row(run, streams, head.growth)
    if unseen is not None:
        run = _with(run, sequence=job.sequence.model_copy(update={"every": None, "max_gap": None}))
    for each in scanning.passes(run):
        operations = each.operations
        if not head.is_whole:  # unread rows may fill a hole, lengthen a series or find a match
            kept = (op for op in operations if not isinstance(op, NoHoles | MinRows))
            operations = tuple(
                replace(op, must_match=False) if isinstance(op, LeftJoin) else op for op in kept
            )
        streams = scanning.run_here(
            run.work, replace(each, operations=operations, dropped=()), streams
        )
    return streams, unseen or 0


def _extrapolate(job: Job, splits: dict[str, ScannedSplit], growths: list[float]) -> None:
    total = sum(split.read for split in splits.values()) * growths[0]
    for number, (name, split) in enumerate(splits.items()):
        split.rows = round(split.read * growths[0 if job.split else number])
        if job.split and job.split.fractions:
            split.rows = round(total * float(job.split.fractions[name]))


def _train_rows(run: Run, streams: Streams, is_whole: bool) -> pa.Table:
    own = streams.of_split(0)
    if is_whole and not own and TRAIN in run.job.split_names and not run.job.transform.reuse:
        raise DataError("The split 'train' has no rows.")
    tables = (blocks.read_block(run.work, block) for block in own or streams.blocks)
    return pa.concat_tables(tables).combine_chunks()


def _features(run: Run, train: pa.Table, is_whole: bool) -> tuple[dict[str, Feature], list[str]]:
    if reused := run.job.transform.reuse:
        return features.reused_features(run.job, describe(reused)), []
    specs = features.foresee(run.job, run.specs, train, is_whole)
    return features.foresee_features(run.job, specs), features.check_widths(specs)


def _account(
    read: InputCounts, streams: Streams, splits: dict[str, SplitPreview], unseen: float
) -> Rows:
    dropped, counts = sum(split.plan.dropped for split in splits.values()), streams.counts
    return Rows(
        read=sum(read.file_rows),
        written=sum(split.rows for split in splits.values()) - dropped,
        rejected=read.rejected,
        dropped=dropped,
        filtered=read.filtered + counts.get("filtered", 0),
        inserted=counts.get("inserted", 0) + round(sum(b.rows for b in streams.blocks) * unseen),
        empty=read.empty,
        merged=counts.get("merged", 0),
    )


def _unmatched(streams: Streams) -> dict[str, float]:
    matched = {name: count for name, count in streams.counts.items() if name.startswith(MATCHED)}
    lost = {name: streams.counts.get(f"un{name}", 0) for name in matched}
    return {n.removeprefix(MATCHED): lost[n] / max(lost[n] + matched[n], 1) for n in matched}
