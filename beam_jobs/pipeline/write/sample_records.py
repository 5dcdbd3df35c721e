"""The records of samples: runs of rows, with every value at a fixed width."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage
from beam_jobs.blocks import ID, SEGMENT, cells
from beam_jobs.blocks.cells import SERIES_ID
from beam_jobs.dataset import passages
from beam_jobs.dataset.layouts.samples import MADE_UP, TEXT_BOUNDS, SampleLayout
from beam_jobs.dataset.manifest import Split
from beam_jobs.inputs import feature_column
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write.builder import Builder
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.sequence.samples import Pieces, remark_on_short


class SampleRecords(Builder):
    @functools.cached_property
    def _passages(self) -> list[passages.Table]:
        return []

    def add_records(self, first: int, stop: int) -> None:
        layout = self.task.layout
        assert isinstance(layout, SampleLayout)
        own, entries = layout.samples, layout.entries(self.fitted.features)
        start, end = first * own.record_rows, min(stop * own.record_rows, self.stream.length)
        table = self.stream.read(np.array([start]), np.array([end]))
        ids, segments, series_ids = (
            blocks.column(table, name).to_numpy() for name in (ID, SEGMENT, SERIES_ID)
        )
        encoded = self.encode(table, ids >= 0)
        made_up = self._made_up_bits(table, own.made_up)
        times = [self._times(table, name) for name in own.calendar[:1]]

        for row in range(0, len(ids), own.record_rows):
            rows = slice(row, min(row + own.record_rows, len(ids)))
            found, lists_ids = passages.of_record(
                ids[rows], segments[rows], series_ids[rows], times[0][rows] if times else None
            )
            self._passages.append(found)
            values = {name: _rows_of(each.values, rows, len(ids)) for name, each in encoded.items()}
            values["example_id"] = ids[rows] if lists_ids else ids[:0]
            values[MADE_UP] = made_up[rows] if made_up[rows].any() else ids[:0]
            self.write({n: _entry(values[n], dtype) for n, (dtype, _) in entries.items()}, 1)
        self.writer.add_ids(ids[None], np.array([start - self.task.first * own.record_rows]))
        self.rows += len(ids)

    def finish(self) -> None:
        path = _part_path(self.run, self.task.split, self.task.number)
        storage.write(path, passages.to_bytes(passages.join(self._passages), compressed=False))

    def _times(self, table: pa.Table, feature: str) -> np.ndarray:
        """In microseconds. A feature has only a part of a time that is spread over two columns."""
        order = thresholds.time_columns(self.run.columns)
        if len(order) == 1:
            return blocks.numbers(table, feature_column(feature))[0][:, 0]
        date, clock = (blocks.numbers(table, column.name)[0] for column in order)
        return (date.sum(axis=1) + thresholds.since_midnight(clock)).round().astype(np.int64)

    def _made_up_bits(self, table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
        bits = np.zeros((table.num_rows, -(-len(names) // 8)), np.uint8)
        is_read = ~cells.find_inserted(table)  # the id says as much, at no cost
        for number, name in enumerate(names):
            is_set = cells.find_made_up(self.run, table, name) & is_read
            bits[:, number // 8] |= is_set.view(np.uint8) << (number % 8)
        return bits


def add_tables(
    run: Run, layout: SampleLayout, splits: Mapping[str, Split]
) -> tuple[dict[str, Split], list[str]]:
    """Joins the passages of each split's shards. Gives the splits with those, and warnings."""
    paths, pieces = {}, {}
    for number, (name, split) in enumerate(splits.items()):
        parts = [_part_path(run, number, shard) for shard in range(len(split.shards))]
        table = passages.join([passages.read(storage.read(part)) for part in parts])
        paths[name] = f"{run.name}/index/{name}.passages.npz"
        path = storage.join(run.job.output.path, paths[name])
        storage.write(path, passages.to_bytes(table), durable=True)
        pieces[name] = Pieces.of(table["segment"], table["rows"])
    result, warnings = {}, []
    for name, sampler in layout.samplers(pieces).items():
        result[name] = dataclasses.replace(splits[name], samples=len(sampler), passages=paths[name])
        warnings += remark_on_short(name, sampler)
    return result, warnings


def _part_path(run: Run, split: int, shard: int) -> str:
    return run.scratch(f"passages/{split}-{shard}.npz")


def _rows_of(values: np.ndarray | pa.Array, rows: slice, count: int) -> np.ndarray:
    """Text becomes bytes: where each value starts and stops among them, and then the values."""
    if isinstance(values, np.ndarray):
        return values[rows]
    size = len(values) // count
    text, bounds = flat_bytes(values[rows.start * size : rows.stop * size])
    pairs = np.stack([bounds[:-1], bounds[1:]], axis=1)
    pairs = (pairs + pairs.size * TEXT_BOUNDS.itemsize).astype(TEXT_BOUNDS)
    return np.concatenate([pairs.reshape(-1).view(np.uint8), text]).view("V1")


def _entry(values: np.ndarray, dtype: np.dtype) -> tuple[str, np.ndarray]:
    packed = values if values.dtype.kind == "V" else np.ascontiguousarray(values, dtype)
    return ("float32", packed) if dtype == np.float32 else ("uint8", packed.reshape(-1).view("u1"))
