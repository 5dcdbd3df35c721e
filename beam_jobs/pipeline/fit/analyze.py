"""Learns from the train split: moments, vocabularies, and what the user's own function asks for."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, Streams
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.errors import DataError
from beam_jobs.job.run import Run
from beam_jobs.job.work import WorkFile
from beam_jobs.pipeline.fit import learning, series, vocabularies
from beam_jobs.pipeline.fit.analysis import AnalyzeUserFunction
from beam_jobs.pipeline.fit.vocabularies import Counted, Part
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.encodings.moments import Moments
from beam_jobs.transforms.sequence.cursors import ceil_div

STAGE = "analyze"
_MOST_TASKS = 1024  # bounds what one worker has to merge


@dataclass(frozen=True)
class Learned:
    """From some blocks, or from all. What may be large is in blocks of its own."""

    place: int = 0
    rows: int = 0
    moments: dict[str, Moments] = field(default_factory=dict)
    series: tuple[Block, ...] = ()
    counted: tuple[Counted, ...] = ()
    vocabularies: tuple[Block, ...] = ()  # what is left of `counted` once it is added up
    user_function: WorkFile | None = None  # the archive of its analysis


class Analyze(Stage):
    """Streams to one `Learned`."""

    def expand(self, streams: Flow) -> Flow:
        learned = self.gather(merge, self.each(self.spread(streams, group_blocks), summarize))
        if any(spec.learns_vocabulary for spec in self.run.specs):
            parts = self.each(self.spread(learned, plan_parts), vocabularies.add_up_part)
            learned = self.gather(add_vocabularies, learned, parts)
        if self.run.user_function:
            fitted = self.each(streams, train_blocks) | AnalyzeUserFunction(self.run, self.given)
            learned = self.each(learned, add_user_function, fitted)
        return learned


def train_blocks(run: Run, streams: Streams) -> list[Block]:
    if TRAIN not in run.job.split_names or not streams.blocks:
        return []
    if not (own := streams.of_split(0)):
        raise DataError("The split 'train' has no rows.")
    return own


def group_blocks(run: Run, streams: Streams) -> Iterator[tuple[int, list[Block]]]:
    own = train_blocks(run, streams)
    run.work.expect(STAGE, sum(block.rows for block in own))
    step = max(1, ceil_div(len(own), _MOST_TASKS))
    return ((start, own[start : start + step]) for start in range(0, len(own), step))


def summarize(run: Run, task: tuple[int, list[Block]]) -> Iterator[Learned]:
    first, own = task
    learners = {number: spec for number, spec in enumerate(run.specs) if spec.learns}
    moments: dict[str, Moments] = {}
    counted: list[Counted] = []
    by_key, counts = [], []
    for place, block in enumerate(own, first):
        table = (
            learning.read_rows(run, block, list(learners.values())) if learners else pa.table({})
        )
        if table.num_rows:
            found = {
                s.name: learning.measure(table, s) for s in learners.values() if s.needs_moments
            }
            moments = _merge(moments, found)
            counts += [
                learning.count_tokens(table, s, n)
                for n, s in learners.items()
                if s.learns_vocabulary
            ]
            if any(spec.series_inputs for spec in learners.values()):
                keyed = series.measure_keys(run, table)
                by_key.append(blocks.write_block(run.work, "moments", 0, (place,), keyed))
        if counts and (block is own[-1] or sum(c.nbytes for c in counts) > run.tuning.block_bytes):
            counted += vocabularies.write_counts(run, place, counts)
            counts = []
        run.work.advance(STAGE, block.rows)
    yield Learned(first, sum(block.rows for block in own), moments, tuple(by_key), tuple(counted))


def merge(run: Run, summaries: Sequence[Learned]) -> Iterator[Learned]:
    # In a fixed order, so that rounding does not depend on which worker finished first.
    ordered = sorted(summaries, key=lambda each: each.place)
    merged: dict[str, Moments] = functools.reduce(_merge, (each.moments for each in ordered), {})
    moments = {
        s.name: learning.across_places(merged[s.name], s) for s in run.specs if s.name in merged
    }
    for name, found in moments.items():
        learning.check_moments(name, found)
    yield Learned(
        rows=sum(each.rows for each in ordered),
        moments=moments,
        series=tuple(block for each in ordered for block in each.series),
        counted=tuple(block for each in ordered for block in each.counted),
    )


def plan_parts(run: Run, learned: Learned) -> Iterator[Part]:
    return vocabularies.plan_parts(run, learned.counted)


def add_vocabularies(
    run: Run, merged: Sequence[Learned], parts: Sequence[Block]
) -> Iterator[Learned]:
    yield dataclasses.replace(merged[0], counted=(), vocabularies=Streams.of(parts).blocks)


def add_user_function(run: Run, learned: Learned, archive: WorkFile) -> Iterator[Learned]:
    yield dataclasses.replace(learned, user_function=archive)


def _merge(earlier: dict[str, Moments], later: dict[str, Moments]) -> dict[str, Moments]:
    if not earlier or not later:
        return earlier or later
    return {name: earlier[name].merge(new) for name, new in later.items()}
