"""The moments of each `series_by` key, for `scale_by: series`."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import Block, cells, features
from beam_jobs.dataset import statistics
from beam_jobs.job.run import Run
from beam_jobs.pipeline.fit import learning
from beam_jobs.transforms.encodings import counting, moments
from beam_jobs.transforms.encodings.moments import Moments

_PARTS = tuple(field.name for field in dataclasses.fields(Moments))
_MEASURED_AT_ONCE = 1 << 17  # values of a feature; keeps their copies in the CPU's cache


def measure_keys(run: Run, table: pa.Table) -> pa.Table:
    """A row for each run of rows that have one key."""
    specs = [spec for spec in run.specs if spec.series_inputs]
    step = max(16, _MEASURED_AT_ONCE // max(spec.raw_size for spec in specs))
    measured = []
    for first in range(0, table.num_rows, step):
        part = table.slice(first, step)
        ids = blocks.column(part, cells.SERIES_ID).to_numpy()
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        keys = features.series_keys(run, part, starts)
        found = {
            s.name: vars(moments.measure_runs(*learning.numbers(part, s), starts)) for s in specs
        }
        measured.append(statistics.series_table(keys, found))
    return pa.concat_tables(measured)


def merge_keys(
    run: Run, measured: Sequence[Block], overall: Mapping[str, Moments]
) -> tuple[pa.Array | None, dict[str, Moments], list[str]]:
    """The keys, each feature's moments for them and then for all other keys, and warnings."""
    if not measured:
        return None, {}, []
    table = pa.concat_tables(
        blocks.read_block(run.work, block) for block in measured
    ).combine_chunks()
    keys = blocks.column(table, statistics.KEY).dictionary_encode()
    order = np.argsort(keys.indices.to_numpy(), kind="stable")
    starts = np.flatnonzero(np.diff(keys.indices.to_numpy()[order], prepend=-1))
    merged, warnings = {}, []
    for spec in (spec for spec in run.specs if spec.series_inputs):
        runs = Moments(**statistics.series_parts(table, spec.name, _PARTS))
        found = learning.across_places(runs.take(order).pool(starts), spec)
        merged[spec.name] = found.or_else(overall[spec.name])
        if len(empty := np.flatnonzero((found.count == 0).any(axis=1))):
            warnings.append(
                f"features.{spec.name} has no value in train for {len(empty):,} of the series "
                f"keys, such as {counting.key_text(keys.dictionary[empty[0]].as_py())}. They "
                "get the overall statistics."
            )
    return keys.dictionary, merged, warnings
