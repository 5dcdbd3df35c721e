"""Writes the shards. A shard is a range of records, and so one slice of the stream per lane."""

import hashlib
from collections.abc import Iterator

from beam_jobs import storage
from beam_jobs.blocks import Streams
from beam_jobs.blocks.cells import Stream
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.records.writer import ShardWriter
from beam_jobs.dataset.shards import shard_name
from beam_jobs.job import layouts
from beam_jobs.job.fitted import Fitted
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write.builder import Builder, Task, WrittenShard, part_path
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.sequence.cursors import Layout

STAGE = "write"
_BOOKKEEPING_BYTES_PER_CELL = 64


class Write(Stage):
    def expand(self, flows: tuple[Flow, Flow, Flow]) -> Flow:
        streams, fitted, census = flows
        tasks = self.spread(streams, plan_shards, fitted, census)
        return self.each(tasks, write_shard, streams, fitted)


def lay_out(
    run: Run, streams: Streams, fitted: Fitted, census: InputCounts
) -> tuple[RecordLayout, list[Layout], list[str]]:
    """The layout of the records, the grid of each split, and warnings."""
    next_id = run.job.ids.start + sum(census.file_rows)
    layout = layouts.of_job(run.job, fitted.features, census.text_bytes, run.columns, next_id)
    grids, warnings = [], []
    for split, name in enumerate(run.job.split_names):
        stream = Stream(run, streams, split)
        grids.append(layout.grid(name, stream.length, stream.series_around))
        warnings += layouts.check_split(layout, name, grids[-1], run.allow_empty)
    return layout, grids, warnings


def plan_shards(run: Run, streams: Streams, fitted: Fitted, census: InputCounts) -> Iterator[Task]:
    layout, grids, _ = lay_out(run, streams, fitted, census)
    size = layout.record_bytes(fitted.features, census.text_bytes)
    run.work.expect(STAGE, sum(grid.windows for grid in grids))
    for split, grid in enumerate(grids):
        count = layouts.shard_count(run.job, layout, grid.windows, size)
        yield from (Task(split, number, count, layout, grid, size) for number in range(count))


def write_shard(run: Run, task: Task, streams: Streams, fitted: Fitted) -> Iterator[WrittenShard]:
    name = shard_name(run.job.split_names[task.split], task.number, task.count)
    path, index_path = f"{run.name}/{name}.tfrecord", f"{run.name}/index/{name}.index"
    with storage.create(storage.join(run.job.output.path, path), durable=True) as file:
        writer = ShardWriter(file, run.job.output.compression)
        step = _records_per_chunk(run, task, streams)
        builder = Builder(run, task, streams, fitted, writer, step)
        rows, part = task.layout.write_shard(builder)
        index = writer.finish()
    storage.write(part_path(run, task.split, task.number), part)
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
    yield WrittenShard(
        task.split, task.number, shard, rows, int(index.lengths.sum()), builder.quality
    )


def _records_per_chunk(run: Run, task: Task, streams: Streams) -> int:
    """Bounded by the raw rows too, which can be far larger than their encoding."""
    sample = streams.of_split(task.split)[0]
    cell_bytes = sample.size // sample.rows + _BOOKKEEPING_BYTES_PER_CELL
    size = max(task.record_bytes, cell_bytes * task.layout.cells_per_record)
    # Each chunk costs a remote store a request or two per lane.
    budget = run.tuning.chunk_bytes * (1 if storage.is_local(run.work.path) else 2)
    return max(1, budget // size)
