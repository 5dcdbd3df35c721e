"""Learns from the train split: moments, vocabularies, and what the user's own function asks for."""

import functools
from collections.abc import Iterator, Sequence

import apache_beam as beam
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, Streams
from beam_jobs.blocks.tallies import Learned
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import feature_column
from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import learning
from beam_jobs.pipeline.fit.analysis import Analysis, Input
from beam_jobs.runtime.patches import tracing
from beam_jobs.runtime.steps import Stage
from transforms.features import extension, tokens, vocabulary
from transforms.features.moments import Moments
from transforms.features.preprocessing import Tensors
from transforms.features.specs import FeatureSpec
from transforms.sequence.cursors import ceil_div

STAGE = "analyze"
_MOST_SUMMARIES = 1024  # bounds what one worker has to merge
_TOKEN_INPUTS = {"token": Input("token", pa.large_binary()), "count": Input("count", pa.int64())}

Summary = tuple[int, dict[str, Moments], list[Block]]  # its number, moments, and token counts

tracing.guard_analysis()


class Analyze(Stage):
    """Streams to one `Learned`."""

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        run = self.run
        summaries = self.each(self.spread(streams, group_blocks), summarize)
        learned = self.gather(merge_moments, summaries)
        if any(spec.learns_vocabulary for spec in run.specs):
            analysis = Analysis(run, "Vocabularies", _rank_tokens, _TOKEN_INPUTS)
            ranking = self.each(summaries, token_blocks) | analysis
            learned = self.each(learned, add_ranking, ranking)
        if run.user_function:
            inputs = {spec.name: _raw_input(spec) for spec in run.specs}
            analysis = Analysis(run, "UserFunction", functools.partial(_call_user, run), inputs)
            fitted = self.each(streams, train_blocks) | analysis
            learned = self.each(learned, add_user_function, fitted)
        return learned


def train_blocks(run: Run, streams: Streams) -> list[Block]:
    if TRAIN not in run.job.split_names:
        return []
    if not (own := streams.of_split(0)):
        raise DataError("The split 'train' has no rows.")
    return own


def group_blocks(run: Run, streams: Streams) -> Iterator[tuple[int, list[Block]]]:
    own = train_blocks(run, streams)
    run.expect(STAGE, sum(block.rows for block in own))
    step = max(1, ceil_div(len(own), _MOST_SUMMARIES))
    return ((start, own[start : start + step]) for start in range(0, len(own), step))


def summarize(run: Run, task: tuple[int, list[Block]]) -> Iterator[Summary]:
    first, own = task
    measured = [spec for spec in run.specs if spec.needs_moments]
    counted = [(n, spec) for n, spec in enumerate(run.specs) if spec.learns_vocabulary]
    names = [feature_column(spec.name) for spec in (*measured, *(spec for _, spec in counted))]
    merged: dict[str, Moments] = {}
    counts = []
    for number, block in enumerate(own, first):
        table = blocks.read_block(run, block, names)
        merged = _merge(merged, {spec.name: learning.measure(table, spec) for spec in measured})
        parts = [tokens.count_tokens(learning.tokens_of(table, spec), n) for n, spec in counted]
        if any(part.num_rows for part in parts):
            counts.append(blocks.write_block(run, "tokens", 0, (number,), pa.concat_tables(parts)))
        run.advance(STAGE, block.rows)
    yield first, merged, counts


def merge_moments(run: Run, summaries: Sequence[Summary]) -> Iterator[Learned]:
    # In a fixed order, so that rounding does not depend on which worker finished first.
    ordered = sorted(summaries, key=lambda summary: summary[0])
    merged: dict[str, Moments] = functools.reduce(_merge, (summary[1] for summary in ordered), {})
    for name, found in merged.items():
        learning.check_moments(name, found)
    yield Learned(merged)


def token_blocks(run: Run, summary: Summary) -> list[Block]:
    return summary[2]


def add_ranking(run: Run, learned: Learned, archive: str) -> Iterator[Learned]:
    yield Learned(learned.moments, archive, learned.user_function)


def add_user_function(run: Run, learned: Learned, archive: str) -> Iterator[Learned]:
    yield Learned(learned.moments, learned.ranking, archive)


def _merge(earlier: dict[str, Moments], later: dict[str, Moments]) -> dict[str, Moments]:
    return {name: earlier[name].merge(new) if earlier else new for name, new in later.items()}


def _raw_input(spec: FeatureSpec) -> Input:
    dtype = extension.carried_dtype(spec)
    element_type = pa.large_binary() if dtype == "string" else pa.from_numpy_dtype(dtype)
    return Input(feature_column(spec.name), element_type, spec.raw_shape)


def _rank_tokens(inputs: Tensors) -> Tensors:
    """Defined here, so that a worker which unpickles it imports this module and its guard."""
    return vocabulary.rank_tokens(inputs)


def _call_user(run: Run, inputs: Tensors) -> Tensors:
    assert run.user_function
    try:
        return extension.call_user(inputs, run.specs, run.user_function.load())
    except JobError:
        raise
    except Exception as error:
        raise run.user_function.blame(error) from error
