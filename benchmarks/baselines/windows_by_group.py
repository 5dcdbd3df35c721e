"""What Ray Data and PySpark both run on `table`: Arrow and NumPy on a batch, and on a shard's rows.

They are handed the row number (`step`) and the count, validate nothing and export no transform.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.baselines import wire
from benchmarks.workloads.layouts import BOARD, TABLE_DEPTH, TABLE_LANES, TABLE_NUMBERS

_WINDOWS_PER_SHARD = 160  # about 32 MB, as the product's


@dataclass(frozen=True)
class Fitted:
    rows: int
    means: list[float]
    deviations: list[float]
    vocabulary: list[str]

    @property
    def spacing(self) -> int:
        return -(-self.rows // TABLE_LANES)

    @property
    def windows(self) -> int:
        return -(-self.spacing // TABLE_DEPTH)

    @property
    def shards(self) -> int:
        return -(-self.windows // _WINDOWS_PER_SHARD)


def rank(counts: dict[str, int]) -> list[str]:
    return sorted(counts, key=lambda word: (counts[word], word), reverse=True)


def encode(batch: pa.Table | pa.RecordBatch, fitted: Fitted) -> pa.Table:
    """Compact rows, so that the shuffle moves as little as it can."""
    table = pa.table(batch).combine_chunks()
    steps = table["step"].to_numpy()
    shards = (steps % fitted.spacing // (TABLE_DEPTH * _WINDOWS_PER_SHARD)).astype(np.int32)
    numbers = np.stack([table[name].to_numpy() for name in TABLE_NUMBERS], axis=1)
    scaled = (numbers - np.array(fitted.means, "f4")) / np.array(fitted.deviations, "f4")
    slots = pc.index_in(table["category"], pa.array(fitted.vocabulary)).to_numpy()
    boards = wire.boards(pa.concat_arrays(table["board"].cast(pa.binary()).chunks))
    packed = np.hstack([scaled.view(np.uint8), slots.astype(np.uint8)[:, None], boards])
    bounds = np.arange(len(steps) + 1, dtype=np.int32) * packed.shape[1]
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(packed)]
    cells = pa.Array.from_buffers(pa.binary(), len(steps), buffers)
    return pa.table({"shard": shards, "step": steps, "cells": cells})


def write_shard(rows: pa.Table, fitted: Fitted, output: str) -> pa.Table:
    shard, steps = rows["shard"][0].as_py(), rows["step"].to_numpy()
    first = shard * _WINDOWS_PER_SHARD
    windows = np.arange(first, min(first + _WINDOWS_PER_SHARD, fitted.windows))
    cells = pa.concat_arrays(rows["cells"].chunks)
    width = 4 * len(TABLE_NUMBERS) + 1 + BOARD.positions
    packed = np.frombuffer(cells.buffers()[2], np.uint8, len(steps) * width).reshape(-1, width)
    numbers = packed[:, : 4 * len(TABLE_NUMBERS)].copy().view(np.float32)
    lanes, along = np.divmod(steps, fitted.spacing)
    values = dict(zip(TABLE_NUMBERS, numbers.T, strict=True)) | {
        "category": packed[:, -BOARD.positions - 1],
        "board": packed[:, -BOARD.positions :],
        "example_id": steps,
        "reset": along == 0,
        "valid": np.ones(len(steps), bool),
    }
    places = (along - first * TABLE_DEPTH) * TABLE_LANES + lanes
    records = {}
    for name, nothing in wire.padding(len(fitted.vocabulary)).items():
        shape = (len(windows) * TABLE_DEPTH * TABLE_LANES, *values[name].shape[1:])
        filled = np.full(shape, nothing)
        filled[places] = values[name]
        records[name] = filled.reshape(len(windows), -1)
    Path(output).mkdir(parents=True, exist_ok=True)
    with open(f"{output}/train-{shard:05}.tfrecord", "wb") as file:
        file.writelines(wire.records(records, windows))
    return pa.table({"records": [len(windows)]})
