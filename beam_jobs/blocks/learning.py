"""Learns moments and vocabularies from the blocks of the train split, and writes them down.

Many counts go to files, in the order of a hash of their token. A range of hashes is then one slice
of each file, and one task adds it up and keeps only what may yet enter a vocabulary. So any number
of distinct tokens may occur.
"""

import functools
import gzip
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage, tfrecord
from beam_jobs.blocks import Block, BlockReader, Streams
from beam_jobs.config import Job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset import statistics
from beam_jobs.dataset.encoder import GROUPS, TRANSFORM
from beam_jobs.dataset.records import serializing
from beam_jobs.errors import DataError
from beam_jobs.job import features, fitted, reuse
from beam_jobs.job.fitted import Fitting
from beam_jobs.job.work import WorkFile, WorkFolder
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings import counting
from beam_jobs.transforms.encodings import fitting as rules
from beam_jobs.transforms.encodings.fitting import Learned, Measures
from beam_jobs.transforms.encodings.specs import FeatureSpec, group_alike

STAGE = "analyze"
ASSETS = "assets"  # the folder of the vocabulary files, here as in a SavedModel

_HASHES = 256
_MOST_TASKS, _FEWEST_TASKS = 1024, 16
_MERGED_BYTES = 128 << 20  # of all tasks' summaries, which one worker may have to hold
_MOMENTS_BYTES, _SKETCH_BYTES = 40, 1 << 17  # for each element


@dataclass(frozen=True)
class CountsFile:
    block: Block
    bounds: tuple[int, ...]  # the first row of each hash, and the end


@dataclass(frozen=True)
class Summary:
    """The number of rows, the measures and the token counts of some consecutive blocks."""

    rows: int = 0
    measures: Measures | None = None
    counts: pa.Table = field(default_factory=lambda: counting.concatenate([]))  # if they are few
    files: tuple[CountsFile, ...] = ()

    def merge(self, later: "Summary") -> "Summary":
        measures = self.measures or later.measures
        if self.measures and later.measures:
            measures = self.measures.merge(later.measures)
        counts = counting.add_up([self.counts, later.counts])
        return Summary(self.rows + later.rows, measures, counts, self.files + later.files)


# Summaries by the number of their first block and how many they cover, a power of two. They merge
# along one fixed tree, so that rounding does not depend on the order in which they arrive.
Tree = dict[tuple[int, int], Summary]


def add_summary(tree: Tree, first: int, size: int, summary: Summary) -> None:
    while (sibling := (first ^ size, size)) in tree:
        other = tree.pop(sibling)
        summary = other.merge(summary) if first & size else summary.merge(other)
        first, size = first & ~size, 2 * size
    tree[first, size] = summary


def total(tree: Tree) -> Summary:
    ordered = (tree[node] for node in sorted(tree, reverse=True))
    return functools.reduce(lambda later, summary: summary.merge(later), ordered, Summary())


def train_blocks(work: WorkFolder, streams: Streams, fitting: Fitting) -> list[Block]:
    if TRAIN not in fitting.job.split_names or not streams.blocks:
        return []
    if not streams.of_split(0) and not fitting.reused_sha256:
        raise DataError("The split 'train' has no rows.")
    return streams.of_split(0)


def plan_tasks(
    work: WorkFolder, streams: Streams, fitting: Fitting
) -> Iterator[tuple[int, tuple[int, list[Block]]]]:
    own = train_blocks(work, streams, fitting)
    work.expect(STAGE, sum(block.rows for block in own))
    size = sum(
        spec.raw_size * (_SKETCH_BYTES if spec.needs_percentiles else _MOMENTS_BYTES)
        for spec in fitting.measured
    )
    most = min(max(_MERGED_BYTES // max(size, 1), _FEWEST_TASKS), _MOST_TASKS)
    step = 1 << ((len(own) - 1) // most).bit_length()
    return ((first, (first, own[first : first + step])) for first in range(0, len(own), step))


def read_rows(work: WorkFolder, block: Block, job: Job) -> pa.Table:
    return features.learned_from(job, blocks.read_block(work, block))


def summarize(work: WorkFolder, task: tuple[int, list[Block]], fitting: Fitting) -> Iterator[Tree]:
    first, own = task
    sequence = fitting.job.sequence
    is_by_key = not (sequence.series_per_file or sequence.starts_when or sequence.ends_when)
    tree: Tree = {}
    counts: list[pa.Table] = []
    for number, block in enumerate(own, first):
        measures = None
        if fitting.measured or fitting.counted:
            table = read_rows(work, block, fitting.job)
            counts += [counting.count(table, spec, n) for n, spec in fitting.counted.items()]
            if table.num_rows and fitting.measured:
                measures = rules.measure(table, fitting.measured, is_by_key)
        summary, size = Summary(block.rows, measures), sum(each.nbytes for each in counts)
        if block is own[-1] and size <= work.block_bytes // 64:
            summary = Summary(block.rows, measures, counting.add_up(counts))
        elif size and (block is own[-1] or size > work.block_bytes):
            summary = Summary(block.rows, measures, files=(_write_counts(work, number, counts),))
            counts = []
        add_summary(tree, number, 1, summary)
        work.advance(STAGE, block.rows)
    yield tree


def _write_counts(work: WorkFolder, number: int, counts: Sequence[pa.Table]) -> CountsFile:
    table = counting.concatenate(counts)
    hashes = counting.hash_bytes(blocks.column(table, "token"))
    order = np.argsort(hashes, kind="stable")
    bounds = np.searchsorted(hashes[order], np.arange(_HASHES + 1))
    block = blocks.write_block(work, "counts", 0, (number,), table.take(order))
    return CountsFile(block, tuple(bounds.tolist()))


HashRange = tuple[int, list[tuple[Block, int, int]]]  # its number, and its rows in each file


def plan_ranges(work: WorkFolder, summary: Summary) -> Iterator[tuple[int, HashRange]]:
    if not summary.files:
        return
    files = list(summary.files)
    if summary.counts.num_rows:
        files.append(_write_counts(work, -1, [summary.counts]))
    count = min(-(-sum(file.block.size for file in files) // work.block_bytes), _HASHES)
    for number in range(count):
        first, stop = (n * _HASHES // count for n in (number, number + 1))
        slices = [(file.block, file.bounds[first], file.bounds[stop]) for file in files]
        if slices := [(block, start, end) for block, start, end in slices if start < end]:
            yield number, (number, slices)


def add_up_range(work: WorkFolder, task: HashRange, fitting: Fitting) -> Iterator[Block]:
    number, slices = task
    pages = (page for block, *rows in slices for page in BlockReader(work, block).pages(*rows))
    kept = []
    for feature, counted in counting.by_feature(counting.add_up([blocks.to_table(pages)])):
        size = counting.kept_count(counted, fitting.counted[feature])
        # One stays in any case, for the message that says how far `min_count` is missed.
        kept.append(counted if size == len(counted) else counting.rank(counted, max(size, 1)))
    work.advance(STAGE, 0)
    yield blocks.write_block(work, "vocabularies", 0, (number,), pa.concat_tables(kept))


def all_counts(work: WorkFolder, summary: Summary, ranges: Sequence[Block]) -> pa.Table:
    if not summary.files:
        return summary.counts
    return counting.concatenate([blocks.read_block(work, block) for block in ranges])


@dataclass(frozen=True)
class Analysis:
    """What our features have learned."""

    archive: WorkFile  # of a run's folder without the models, and with the vocabulary files
    has_rows: bool  # false if there was something to learn, and nothing to learn it from
    warnings: tuple[str, ...] = ()


def learn(
    work: WorkFolder, summary: Summary, fitting: Fitting, ranges: Sequence[Block]
) -> Iterator[Analysis]:
    learned, warnings = Learned(fitting.specs), list[str]()
    has_rows = bool(summary.rows) or not (
        fitting.user_function or fitting.measured or fitting.counted
    )
    if summary.measures:
        learned, warnings = rules.learn_scalings(fitting.specs, summary.measures)
    if has_rows:
        learned = rules.learn_vocabularies(learned, all_counts(work, summary, ranges))
        warnings += [*features.idle_keys(fitting.job), *features.check_widths(learned.specs)]
    definitions = {spec.name: reuse.definition_of(fitting.job, spec) for spec in fitting.specs}
    files = {statistics.FILE_NAME: statistics.to_json(statistics.describe(learned, definitions))}
    if has_rows:
        groups = [[spec.name for spec in group] for group in group_alike(learned.specs)]
        files[f"{TRANSFORM}/{GROUPS}"] = json.dumps(groups).encode()
        files |= {
            f"{ASSETS}/{name}": content for name, content in vocabulary_files(learned).items()
        }
    if learned.series_keys is not None:
        files[f"{TRANSFORM}/{statistics.SERIES_FILE_NAME}"] = statistics.series_to_bytes(learned)
    with work.local_folder() as folder:
        for name, content in files.items():
            storage.write(os.path.join(folder, name), content)
        yield Analysis(fitted.pack(work, folder), has_rows, tuple(warnings))


def vocabulary_files(learned: Learned) -> Mapping[str, bytes]:
    """The files that the graph's tables are read from, and those for `vocabulary_by_name`."""
    specs = learned.specs
    tokens = [pa.array(spec.vocabulary or (), pa.large_binary()) for spec in specs]
    tokens.append(learned.series_keys)
    files = {
        name: b"".join(counting.lines(tokens[number], number) for number in numbers)
        for name, numbers in counting.lookup_files(specs, learned.series_keys is not None).items()
    }
    listed = counting.listing_files(specs).items()
    return files | {name: _as_records(specs[n].vocabulary or (), tokens[n]) for n, name in listed}


def own_files(number: int, spec: FeatureSpec) -> Mapping[str, bytes]:
    """The two files of a vocabulary that may grow."""
    tokens = spec.vocabulary or ()
    text = pa.array(tokens, pa.large_binary())
    contents = counting.lines(text, number), _as_records(tokens, text)
    return dict(zip(counting.own_files(number), contents, strict=True))


def _as_records(tokens: Sequence[bytes], text: pa.Array) -> bytes:
    """Tokens as a gzipped TFRecord file, which unlike tf.Transform's text format takes any."""
    if not tokens:
        return gzip.compress(b"", mtime=0)
    ends = tfrecord.headers(np.diff(flat_bytes(text)[1])), tfrecord.footers(tokens)
    headers, footers = (serializing.fixed_width(each, len(text)) for each in ends)
    return gzip.compress(flat_bytes(serializing.join([headers, text, footers]))[0].data, 1, mtime=0)
