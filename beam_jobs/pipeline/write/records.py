"""Writes the shards. A shard is a range of windows, and so one slice of the stream per lane."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage
from beam_jobs.blocks import ID, Streams, cells
from beam_jobs.blocks.cells import ABSENT, Cells, Stream
from beam_jobs.blocks.tallies import Census, Fitted, WrittenShard
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.read.shards import shard_name
from beam_jobs.dataset.write import serializing
from beam_jobs.dataset.write.shard_writer import ShardWriter
from beam_jobs.job import layouts
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write import encoding
from beam_jobs.pipeline.write.encoding import Encoded
from beam_jobs.runtime.steps import Stage
from transforms.arrays.text import flat_bytes
from transforms.sequence.cursors import Layout

STAGE = "write"
_BOOKKEEPING_BYTES_PER_CELL = 64


@dataclass(frozen=True, slots=True)
class Task:
    split: int
    number: int
    count: int
    layout: Layout
    record_bytes: int

    @property
    def first(self) -> int:
        return self.number * self.layout.windows // self.count

    @property
    def stop(self) -> int:
        return (self.number + 1) * self.layout.windows // self.count


class Write(Stage):
    def expand(self, pcollections: tuple[beam.PCollection, ...]) -> beam.PCollection:
        streams, fitted, census = pcollections
        tasks = self.spread(streams, plan_shards, fitted, census)
        return self.each(tasks, write_shard, streams, fitted)


def plan_shards(run: Run, streams: Streams, fitted: Fitted, census: Census) -> Iterator[Task]:
    job = run.job
    size = layouts.record_bytes(job, fitted.features, census.text_bytes)
    layouts.check_record_size(job, size)
    tasks = []
    for split, name in enumerate(job.split_names):
        layout = layouts.layout_of(job, name, int(streams.starts(split)[-1]))
        layouts.check_layout(job, name, layout)
        count = layouts.count_shards(job, layout.windows, size)
        tasks += [Task(split, number, count, layout, size) for number in range(count)]
    run.expect(STAGE, sum(task.stop - task.first for task in tasks))
    yield from tasks


def write_shard(run: Run, task: Task, streams: Streams, fitted: Fitted) -> Iterator[WrittenShard]:
    name = shard_name(run.job.split_names[task.split], task.number, task.count)
    path, index_path = f"{run.name}/{name}.tfrecord", f"{run.name}/index/{name}.index"
    builder = _RecordBuilder(run, task, streams, fitted)
    with storage.create(storage.join(run.job.output.path, path), durable=True) as file:
        writer = ShardWriter(file, run.job.output.compression)
        step = _windows_per_chunk(run, task, streams)
        for first in range(task.first, task.stop, step):
            stop = min(first + step, task.stop)
            builder.add_windows(first, stop, writer)
            run.advance(STAGE, stop - first)
        index = writer.finish()
    content = index.to_bytes()
    storage.write(storage.join(run.job.output.path, index_path), content, durable=True)
    has_ids = len(index.first_ids) > 0
    shard = Shard(
        path=path,
        records=task.stop - task.first,
        bytes=writer.size,
        sha256=writer.sha256,
        tail=writer.tail.hex(),
        index=index_path,
        index_sha256=hashlib.sha256(content).hexdigest(),
        min_id=int(index.first_ids[0]) if has_ids else 0,
        max_id=int(index.first_ids[-1] + index.lengths[-1]) - 1 if has_ids else -1,
    )
    rows = int(index.lengths.sum())
    yield WrittenShard(
        task.split, task.number, shard, rows, dict(builder.missing), dict(builder.unknown)
    )


def _windows_per_chunk(run: Run, task: Task, streams: Streams) -> int:
    """Bounded by the raw rows too, which can be far larger than their encoding."""
    sample = streams.of_split(task.split)[0]
    cell_bytes = sample.size // sample.rows + _BOOKKEEPING_BYTES_PER_CELL
    size = max(task.record_bytes, cell_bytes * layouts.cells_per_record(run.job))
    # Each chunk costs a remote store a request or two per lane.
    budget = run.tuning.chunk_bytes * (1 if storage.is_local(run.work) else 2)
    return max(1, budget // size)


class _RecordBuilder:
    """Cells are handled lane after lane, as the stream has them, and turned around at the end."""

    def __init__(self, run: Run, task: Task, streams: Streams, fitted: Fitted) -> None:
        self._run, self._task, self._features = run, task, fitted.features
        self._stream = Stream(run, streams, task.split)
        self._archive = fitted.archive
        self._owned_steps = task.layout.owned_steps()
        self.missing: Counter[str] = Counter()
        self.unknown: Counter[str] = Counter()

    def add_windows(self, first: int, stop: int, writer: ShardWriter) -> None:
        job, layout = self._run.job, self._task.layout
        positions = layout.positions(first, stop).reshape(-1, layout.batch_size).T.reshape(-1)
        fetch = cells.fetch_attached if job.shuffle and job.targets else cells.fetch_cells
        fetched = fetch(self._run, self._stream, positions)
        encoded = encoding.encode(self._run, self._archive, fetched.table, self._features)
        ids = np.append(blocks.column(fetched.table, ID).to_numpy(), ABSENT)[fetched.rows]

        examples = serializing.serialize(
            self._columns(fetched, encoded, ids, first, stop), stop - first
        )
        layouts.check_record_size(job, int(np.diff(flat_bytes(examples)[1]).max()))
        writer.add_records(examples)

        steps = np.arange(first * layout.time_depth, stop * layout.time_depth)
        is_owned = (steps < self._owned_steps[:, None]).reshape(-1) & (ids >= 0)
        lane_length = (self._task.stop - self._task.first) * layout.time_depth
        lane_starts = (
            np.arange(layout.batch_size) * lane_length - self._task.first * layout.time_depth
        )
        writer.add_ids(ids[is_owned], (lane_starts[:, None] + steps).reshape(-1)[is_owned])
        self._count_quality(fetched.table, encoded, fetched.rows[is_owned])

    def _columns(
        self, fetched: Cells, encoded: dict[str, Encoded], ids: np.ndarray, first: int, stop: int
    ) -> dict[str, tuple[str, np.ndarray | pa.Array]]:
        job, lanes = self._run.job, self._task.layout.batch_size

        def time_major(values: np.ndarray) -> np.ndarray:
            return values.reshape(lanes, -1).T.reshape(-1)

        rows = time_major(fetched.rows)
        is_real = rows != ABSENT
        later = {
            shift: np.where(is_real, time_major(each), ABSENT)
            for shift, each in fetched.target_rows.items()
        }
        columns = {"example_id": ("int64", time_major(ids))}
        if job.windows:
            resets = time_major(fetched.starts_series)
            resets[: lanes if first == 0 else 0] = True
            columns["reset"] = ("int64", resets & is_real)
            columns["window"] = ("int64", np.arange(first, stop))
        if job.windows or job.targets:
            valid = np.logical_and.reduce([is_real, *(each != ABSENT for each in later.values())])
            columns["valid"] = ("int64", valid)
        for name, feature in self._features.items():
            own_rows = rows if feature.shift is None else later[feature.shift]
            columns[name] = (
                feature.stored.dtype,
                encoded[feature.target_of or name].take(own_rows),
            )
        return columns

    def _count_quality(
        self, table: pa.Table, encoded: dict[str, Encoded], rows: np.ndarray
    ) -> None:
        for spec in self._run.specs:
            if (missing := encoding.find_missing(table, spec)) is not None:
                self.missing[spec.name] += int(missing[rows].sum())
            if spec.has_vocabulary:
                unknown = encoding.find_unknown(
                    self._run, table, spec, encoded[spec.name], self._archive
                )
                self.unknown[spec.name] += int(unknown[rows].sum())
