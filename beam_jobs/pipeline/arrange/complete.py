"""Inserts the steps that series skip (`every`), and carries values forward (`fill: previous`)."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, Block, Streams, cells, keys
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import inserting, joints, wording
from beam_jobs.pipeline.arrange.joints import Joined
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.sequence import series

STAGE = "complete"


@dataclass(frozen=True)
class Survey:
    joined: Joined
    last: pa.Table  # the last row, filled from within the block
    has_break: bool
    skips: inserting.Skips


@dataclass(frozen=True)
class Task:
    block: Block
    before: pa.Table  # the row before the block, filled
    opens_stream: bool


class Complete(Stage):
    def expand(self, flows: tuple[Flow, Flow]) -> Flow:
        streams, census = flows
        joined = self.spread(streams, functools.partial(joints.join_blocks, stage=STAGE))
        tasks = self.deal(self.gather(link_blocks, self.each(joined, survey), census))
        return self.gather(collect, self.each(tasks, complete))


def filled_features(run: Run) -> list[str]:
    return [name for name, feature in run.job.features.items() if feature.fill == "previous"]


def survey(run: Run, joined: Joined) -> Iterator[Survey]:
    filled = [feature_column(name) for name in filled_features(run)]
    table = joints.read(run, joined, _columns(run))
    breaks = _breaks(run, table, joined.previous is None)
    skips = inserting.Skips()
    if run.job.sequence.every:
        skips = inserting.survey(run, table.select(_placing(run)), breaks)
    last = table.take([table.num_rows - 1])
    for name in filled:
        rows = series.last_present(_present(table, name), breaks)[-1:]
        last = inserting.with_elements(last, name, _take(table, name, rows))
    yield Survey(joined, last, bool(breaks.any()), skips)


def link_blocks(
    run: Run, surveys: Sequence[Survey], census: Sequence[InputCounts]
) -> Iterator[Task]:
    ordered = sorted(surveys, key=lambda each: each.joined.block.order)
    _check_skips(run, census[0], ordered)
    before = None
    for each in ordered:
        before = before or each.last
        yield Task(each.joined.block, before, each.joined.previous is None)
        last = each.last
        for name in () if each.has_break else map(feature_column, filled_features(run)):
            values = pc.coalesce(blocks.elements(last, name), blocks.elements(before, name))
            last = inserting.with_elements(last, name, values)
        before = last


def complete(run: Run, task: Task) -> Iterator[Block]:
    block, before = task.block, task.before
    own = blocks.read_block(run.work, block)
    joined = pa.concat_tables([before, own.select(before.column_names)]).combine_chunks()
    breaks = _breaks(run, joined, task.opens_stream)
    every = run.job.sequence.every
    parts = inserting.insert(run, own, joined, breaks) if every else [(0, own, breaks)]
    for start, part, part_breaks in parts:
        for name in filled_features(run):
            part = _fill(part, name, before, part_breaks)
        before = part[-1:]
        written = blocks.write_block(run.work, STAGE, block.split, (*block.place, start), part)
        yield dataclasses.replace(written, inserted=int(cells.find_inserted(part).sum()))
        run.work.advance(STAGE, 0)
    run.work.advance(STAGE, block.rows)


def collect(run: Run, completed: Sequence[Block]) -> Iterator[Streams]:
    zeroed = [
        name
        for name, feature in run.job.features.items()
        if feature.scale in ("z_score", "min_max")
        and feature.fill is None
        and feature_column(name) not in inserting.known_features(run)
    ]
    is_harmed = zeroed and any(block.inserted for block in completed)
    warnings = (wording.unfilled(run, zeroed),) if is_harmed else ()
    yield dataclasses.replace(Streams.of(completed), warnings=warnings)


def _placing(run: Run) -> list[str]:
    return [ID, *keys.series_columns(run), *run.columns_named("order/")]


def _columns(run: Run) -> list[str]:
    """Those of which a block needs the row before it."""
    features = [*map(feature_column, filled_features(run)), *inserting.known_features(run)]
    return [*_placing(run), *dict.fromkeys(features)]


def _breaks(run: Run, table: pa.Table, opens_stream: bool) -> np.ndarray:
    return joints.changes(table, keys.series_columns(run), opens_stream) | joints.gaps(run, table)


def _check_skips(run: Run, census: InputCounts, surveys: Sequence[Survey]) -> None:
    found = [each.skips for each in surveys]
    for skips in found:
        if skips.misfit:
            raise wording.misfit(run, census, skips.misfit, skips.is_tie)
    inserted = sum(skips.total for skips in found)
    rows = sum(each.joined.block.rows for each in surveys)
    if inserted > max(inserting.MOST_PER_ROW * rows, inserting.ALWAYS_ALLOWED):
        widest = max(found, key=lambda skips: skips.most).widest
        raise wording.too_many_inserted(run, census, inserted, rows, widest)


def _fill(table: pa.Table, feature: str, before: pa.Table, breaks: np.ndarray) -> pa.Table:
    name = feature_column(feature)
    joined = pa.concat_tables([before.select([name]), table.select([name])]).combine_chunks()
    present = _present(joined, name)
    values = _take(joined, name, series.last_present(present, breaks)[1:])
    made_up = pc.and_not(values.is_valid(), pa.array(present[1:].reshape(-1)))
    table = table.append_column(
        cells.made_up_column(feature), inserting.shaped_like(table, name, made_up)
    )
    return inserting.with_elements(table, name, values)


def _present(table: pa.Table, name: str) -> np.ndarray:
    flags = blocks.elements(table, name).is_valid().to_numpy(zero_copy_only=False)
    return flags.reshape(table.num_rows, -1)


def _take(table: pa.Table, name: str, rows: np.ndarray) -> pa.Array:
    """`rows` says, for each element, which row to take it from."""
    width = rows.shape[1]
    return blocks.elements(table, name).take((rows * width + np.arange(width)).reshape(-1))
