import dataclasses
import itertools
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_jobs import blocks, inputs
from beam_jobs.blocks import Streams, numbering, provenance, reading, scanning
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.config import read_job
from beam_jobs.job import preparation
from beam_jobs.job.run import Tuning
from beam_jobs.transforms.rows import operation, tables
from tests.support import write_csv


@dataclasses.dataclass
class Scanned:
    rows: pd.DataFrame  # split after split; features under their own names, and text as str
    streams: Streams

    def __getitem__(self, name):
        return self.rows[name].tolist()


@pytest.fixture
def save(tmp_path):
    """Writes columns as a CSV file, or a DataFrame as Parquet."""
    numbers = itertools.count()

    def save(data, name=None):
        if isinstance(data, pd.DataFrame):
            path = tmp_path / f"{name or next(numbers)}.parquet"
            pq.write_table(pa.Table.from_pandas(data, preserve_index=False), path)
            return path
        return write_csv(tmp_path / f"{name or next(numbers)}.csv", data)

    return save


@pytest.fixture
def scan(tmp_path, save):
    """Runs the tasks of the scan, without Beam, on blocks of at most `block_rows` rows.

    It also checks that the operations give the same on one table.
    """

    def scan(data, features=("x",), block_rows=3, input=None, **sections):
        is_path = isinstance(data, list | Path) or "train" in data
        path = data if is_path else save(data)
        job = {"input": {"path": path, **(input or {})}, "features": features, **sections}
        run = preparation.declare(read_job(job | {"output": tmp_path / "out"}))
        files = preparation.find_input(run.job)
        run = preparation.open_input(run, files)
        run = dataclasses.replace(run, tuning=Tuning(block_bytes=max(2000, 60 * block_rows)))
        work, passes = run.work, scanning.passes(run)
        by_split = _sorted_rows(run, files)
        streams = Streams.of(_cut(work, by_split, block_rows))
        for each in passes:
            streams = scanning.run_here(work, each, streams)
        parts = [_labelled(blocks.read_block(work, b), b.split) for b in streams.blocks]
        whole = tables.concat([_labelled(table, split) for split, table in by_split.items()])
        at_once = operation.scan_table([op for each in passes for op in each.operations], whole)
        found = _frame(tables.concat(parts) if parts else at_once.table)
        expected = _frame(at_once.table).sort_values("split", kind="stable", ignore_index=True)
        pd.testing.assert_frame_equal(found, expected[found.columns], check_exact=True)
        assert +at_once.counts == +Counter(streams.counts)
        return Scanned(found, streams)

    return scan


def _sorted_rows(run, files):
    tasks = [task for file in files for task in inputs.plan_tasks(run.source, [file])]
    results = [reading.read_rows(run.work, task, reading.Reading.of(run)) for task in tasks]
    counts = numbering.number_rows(run.work, results, files, run.job, False)
    run.work.save(provenance.MARKER, counts)
    by_split = {
        split: tables.concat([blocks.read_block(run.work, block) for block in own])
        for split, own in itertools.groupby(counts.streams.blocks, lambda block: block.split)
    }
    order = SequenceOrder().for_table(tables.concat(list(by_split.values())))
    return {split: order.sort(table) for split, table in by_split.items()}


def _cut(work, by_split, most):
    chance = random.Random(0)
    for split, table in by_split.items():
        start = 0
        while start < table.num_rows:
            rows = chance.randint(1, most)
            yield blocks.write_block(work, "cut", split, (start,), table.slice(start, rows))
            start += rows


def _labelled(table, split):
    return operation.in_split(table, split, table.num_rows)


def _frame(table):
    def cell(value):
        if isinstance(value, list):
            return [*map(cell, value)]
        return value.decode() if isinstance(value, bytes) else value

    columns = {n.removeprefix("feature/"): [*map(cell, c)] for n, c in table.to_pydict().items()}
    return pd.DataFrame(columns, dtype=object)
