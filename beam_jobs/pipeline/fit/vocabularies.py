"""Adds up the counts of tokens, in parts that each fit a worker however many tokens there are.

Counts are written in the order of a hash of their token. A part is a range of hashes, and so one
slice of each block; it keeps only what `top_k` and `min_count` may yet let in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, BlockReader
from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import learning
from beam_jobs.transforms.encodings import counting
from beam_jobs.transforms.sequence.cursors import ceil_div

STAGE = "rank"
_HASHES = 256


@dataclass(frozen=True)
class Counted:
    block: Block
    bounds: tuple[int, ...]  # the first row of each hash, and the end


Part = tuple[int, list[tuple[Block, int, int]]]  # its number, and its slices


def write_counts(run: Run, place: int, counted: Sequence[pa.Table]) -> Iterator[Counted]:
    table = pa.concat_tables(counted).combine_chunks()
    if not table.num_rows:
        return
    hashes = counting.hash_bytes(blocks.column(table, "token"))
    order = np.argsort(hashes, kind="stable")
    bounds = np.searchsorted(hashes[order], np.arange(_HASHES + 1))
    block = blocks.write_block(run.work, "tokens", 0, (place,), table.take(order))
    yield Counted(block, tuple(bounds.tolist()))


def plan_parts(run: Run, counted: Sequence[Counted]) -> Iterator[Part]:
    size = sum(each.block.size for each in counted)
    count = min(ceil_div(size, run.tuning.block_bytes), _HASHES)
    if count > 1:
        run.work.expect(STAGE, count)
    for number in range(count):
        first, stop = (n * _HASHES // count for n in (number, number + 1))
        slices = [(each.block, each.bounds[first], each.bounds[stop]) for each in counted]
        if any(start < end for _, start, end in slices):
            yield number, [(block, start, end) for block, start, end in slices if start < end]


def add_up_part(run: Run, part: Part) -> Iterator[Block]:
    number, slices = part
    pages = (page for block, *rows in slices for page in BlockReader(run.work, block).pages(*rows))
    kept = []
    for feature, counted in counting.by_feature(counting.add_up(blocks.to_table(pages))):
        counts = counted["count"].to_numpy()
        size = learning.vocabulary_size(run.job, run.specs[feature].name, counts)
        # One stays in any case, for the message that says how far `min_count` is missed.
        kept.append(counted if size == len(counts) else counting.rank(counted, max(size, 1)))
    run.work.advance(STAGE, 1)
    yield blocks.write_block(run.work, "vocabularies", 0, (number,), pa.concat_tables(kept))


def read_vocabularies(run: Run, parts: Sequence[Block]) -> dict[str, tuple[list[bytes], list[int]]]:
    """The tokens and counts of each feature that learns them, in slot order."""
    tables = [blocks.read_block(run.work, block) for block in parts]
    seen = dict(counting.by_feature(pa.concat_tables(tables))) if tables else {}
    result = {}
    for number, spec in enumerate(run.specs):
        if spec.learns_vocabulary:
            counts = seen[number]["count"].to_numpy() if number in seen else np.zeros(0)
            learning.check_vocabulary(run.job, spec.name, counts)
            ranked = counting.rank(
                seen[number], learning.vocabulary_size(run.job, spec.name, counts)
            )
            text = counting.unprefixed(blocks.column(ranked, "token")).to_numpy(
                zero_copy_only=False
            )
            result[spec.name] = text.tolist(), ranked["count"].to_numpy().tolist()
    return result
