"""The records of samples: runs of rows, with every value at a fixed width."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from beam_jobs.dataset.layouts.draft import ShardDraft, numbers
from beam_jobs.dataset.layouts.samples import passages
from beam_jobs.dataset.layouts.samples.layout import MADE_UP, TEXT_BOUNDS, SampleLayout
from beam_jobs.dataset.manifest import Split
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.sequence.samples import Pieces, remark_on_short


def write_shard(layout: SampleLayout, shard: ShardDraft) -> tuple[int, bytes]:
    """Gives the number of the shard's rows, and its passages."""
    own, entries = layout.samples, layout.entries(shard.features)
    tables, count = [], 0
    for first, stop in shard.chunks():
        start, end = first * own.record_rows, min(stop * own.record_rows, shard.grid.length)
        table = shard.read(np.array([start]), np.array([end]))
        ids, segments, series_ids = (numbers(table, n) for n in ("id", "segment", "series_id"))
        encoded = shard.encode(table, ids >= 0)
        made_up = _made_up_bits(shard, table, own.made_up)
        times = [shard.times(table, name) for name in own.calendar[:1]]

        for row in range(0, len(ids), own.record_rows):
            rows = slice(row, min(row + own.record_rows, len(ids)))
            found, lists_ids = passages.of_record(
                ids[rows], segments[rows], series_ids[rows], times[0][rows] if times else None
            )
            tables.append(found)
            values = {name: _rows_of(each, rows, len(ids)) for name, each in encoded.items()}
            values["example_id"] = ids[rows] if lists_ids else ids[:0]
            values[MADE_UP] = made_up[rows] if made_up[rows].any() else ids[:0]
            shard.add_records({n: _entry(values[n], dtype) for n, (dtype, _) in entries.items()}, 1)
        shard.add_ids(ids[None], np.array([start - shard.first * own.record_rows]))
        count += len(ids)
    return count, passages.to_bytes(passages.join(tables), compressed=False)


def _made_up_bits(shard: ShardDraft, table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    bits = np.zeros((table.num_rows, -(-len(names) // 8)), np.uint8)
    is_read = numbers(table, "inserted") == 0  # the id says as much, at no cost
    for number, name in enumerate(names):
        is_set = shard.made_up(table, name) & is_read
        bits[:, number // 8] |= is_set.view(np.uint8) << (number % 8)
    return bits


def add_tables(
    layout: SampleLayout,
    splits: Mapping[str, Split],
    parts: Mapping[str, Iterable[bytes]],
    save: Callable[[str, bytes], str],
) -> tuple[dict[str, Split], list[str]]:
    """Joins the passages of each split's shards. Gives the splits with those, and warnings."""
    paths, pieces = {}, {}
    for name in splits:
        table = passages.join([passages.read(part) for part in parts[name]])
        paths[name] = save(f"index/{name}.passages.npz", passages.to_bytes(table))
        pieces[name] = Pieces.of(table["segment"], table["rows"])
    result, warnings = {}, []
    for name, sampler in layout.samplers(pieces).items():
        result[name] = dataclasses.replace(splits[name], samples=len(sampler), passages=paths[name])
        warnings += remark_on_short(name, sampler)
    return result, warnings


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
