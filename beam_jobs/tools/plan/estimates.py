"""How `plan` judges a whole input by its head."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, inputs, limits
from beam_jobs.blocks import ID, Streams
from beam_jobs.blocks.reading import Reading, ReadResult, RowWriter
from beam_jobs.dataset.manifest import Feature
from beam_jobs.inputs import Batch, InputFile, ReadTask, feature_column, joins
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.transforms.rows import operation, tables

SECONDS = 4.0  # of processor time for reading, after which the rest is estimated
_MOST_ROWS = 4_000_000
_MOST_BYTES = 300 * limits.MIB
_LEAST_DISORDER = 0.1
_MEASURED_VALUES = 1 << 20


@dataclass(frozen=True)
class InputHead:
    results: list[ReadResult]  # one for each split that the input names
    growths: list[float]  # all of its rows, over those that were read

    @property
    def is_whole(self) -> bool:
        return max(self.growths) == 1

    @property
    def growth(self) -> float:
        return float(np.average(self.growths, weights=[each.rows + 1e-9 for each in self.results]))


def read_head(run: Run, files: Sequence[InputFile]) -> InputHead:
    """Reads the input's head. Each split gets a share of the time, so that all are seen."""
    assert run.source
    head, how = InputHead([], []), replace(Reading.of(run), order=None)
    is_prose = bool(run.job.input.tokenize) and run.job.input.is_prose

    def extent(batch: Batch) -> int:
        """A batch's size in source rows, or for prose in bytes, as a whole file may be one row."""
        return batch.text_bytes if is_prose else len(batch.files)

    joined = joins.joined_bytes(joins.sides_of(run.source))  # as `plan` holds the joined head
    source = replace(run.source, rules=replace(run.source.rules, later_bytes=joined))
    started, rows, size = None, 0, 0
    for number, name in enumerate(how.splits):
        own = [file for file in files if file.split == name]
        writer = RowWriter(run.work, how, (number, 0), number, starts_file=True)
        seen, growth, share = 0, 1.0, (number + 1) / len(how.splits)
        for batch in _batches(source, own):
            # From the first batch on, since decoding an image starts by importing TensorFlow.
            started = started or time.process_time()
            is_late = time.process_time() - started >= SECONDS * share
            if seen and (is_late or max(rows / _MOST_ROWS, size / _MOST_BYTES) > share):
                total = (
                    sum(f.size for f in own) if is_prose else inputs.estimate_rows(run.source, own)
                )
                growth = max(total, seen + extent(batch) + 1) / seen
                break
            writer.add(batch)
            if writer.is_past_limit:
                break
            seen += extent(batch)
            rows += batch.table.num_rows
            size += batch.table.nbytes + joined * batch.table.num_rows
        head.results.append(writer.finish({}, is_complete=not writer.is_past_limit))
        head.growths.append(growth)
    return head


def _batches(source: inputs.Source, files: Sequence[InputFile]) -> Iterator[Batch]:
    for group in inputs.group_files(files):
        task = ReadTask((group[0].number, 0), group[0].split, group, sum(f.size for f in group))
        yield from inputs.read_task(source, task)


def inserted_per_row(run: Run, ordered: Streams, growth: float) -> float | None:
    """What `every` inserts, judged by the head of an input that is in no order.

    Such a head spans its series, so most of the steps that it skips are among the unread rows.
    None if the head can be taken as it is: each series came forwards, or backwards.
    """
    parts = [(blocks.read_block(run.work, block), block.split) for block in ordered.blocks]
    table = tables.concat([operation.in_split(part, split, len(part)) for part, split in parts])
    series = thresholds.series_of(run.job, run.columns)
    grid = thresholds.grid_of(run.job, run.columns)
    steps, is_whole = grid.count_between(series.times_from(table, None))
    breaks = series.breaks(table, None)
    steps[breaks], is_whole[breaks] = 1, True
    if not is_whole.all() or (steps < 1).any():  # no unread row can mend that
        return None
    moves = np.delete(np.diff(tables.values(table, ID)), series.firsts(table)[1:] - 1)
    if min((moves > 0).sum(), (moves < 0).sum()) <= _LEAST_DISORDER * len(moves):
        return None
    return float(max(steps.sum() / (table.num_rows * growth) - 1, 0))


def integers_of_cells(
    features: Mapping[str, Feature], table: pa.Table, padding: float
) -> dict[str, np.ndarray]:
    """The ids and plain integers of rows spread over `table`, whose size in a record varies."""
    width = sum(feature.stored.size for feature in features.values())
    count = min(max(_MEASURED_VALUES // width, 1), 1000)
    rows = table.take(np.linspace(0, table.num_rows - 1, count).astype(int))
    is_row = np.arange(count) >= round(padding * count)
    cells = {"example_id": np.where(is_row, rows[ID], -1)}
    for name, feature in features.items():
        is_plain = feature.dtype == "int64" and not feature.encoding
        if is_plain and tables.has(rows, column := feature_column(name)):
            cells[name] = blocks.numbers(rows, column)[0] * is_row[:, None]
    return cells
