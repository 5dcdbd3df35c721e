"""`table`: a CSV of a step number, eight floats, a category and a board; about 120 bytes a row."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from benchmarks.workloads import layouts, text
from benchmarks.workloads.boards import boards
from benchmarks.workloads.workload import Workload

# "plain" asks for no order. The other two ask for `order_by: step`, which only the last lacks.
Order = Literal["plain", "presorted", "shuffled"]

WINDOWS = {"batch_size": layouts.TABLE_LANES, "time_depth": layouts.TABLE_DEPTH}
_CHUNK_ROWS = 1 << 15


def table(rows: int, order: Order = "plain") -> Workload:
    is_shuffled = order == "shuffled"
    features: dict[str, Any] = {name: {"scale": "z_score"} for name in layouts.TABLE_NUMBERS}
    features["category"] = {"encode": "one_hot"}
    features["board"] = {
        "encode": "positional",
        "alphabet": layouts.PIECES,
        "positions": layouts.BOARD.positions,
        "row_separator": layouts.BOARD.row_separator,
        "row_width": layouts.BOARD.row_width,
    }
    sequence = {} if order == "plain" else {"sequence": {"order_by": ["step"]}}
    return Workload(
        name=f"table-{order}-{rows}",
        rows=rows,
        values_per_row=len(layouts.TABLE_COLUMNS),
        file_name=f"table-shuffled-{rows}.csv" if is_shuffled else f"table-{rows}.csv",
        content=lambda: _content(rows, is_shuffled),
        job={"features": features, **sequence, "windows": WINDOWS},
    )


def _content(rows: int, is_shuffled: bool) -> Iterator[bytes | memoryview]:
    steps = np.random.default_rng(0).permutation(rows) if is_shuffled else np.arange(rows)
    yield text.header(layouts.TABLE_COLUMNS)
    for start in range(0, rows, _CHUNK_ROWS):
        chunk = steps[start : start + _CHUNK_ROWS]
        draws = _draws(chunk)
        cells = [pool.take(draw) for pool, draw in zip(_pools(), draws, strict=False)]
        yield text.lines([pa.array(chunk).cast(pa.string()), *cells, boards(*draws[-2:])])


@functools.cache
def _pools() -> list[pa.Array]:
    random = np.random.default_rng(1)
    numbers = [text.number_pool(random, 2 * n - 6, 1 + n) for n in range(8)]
    return [*numbers, text.word_pool(random, "kind_", layouts.TABLE_CATEGORIES)]


def _draws(steps: np.ndarray) -> np.ndarray:
    """`[12, rows]` 16-bit numbers by SplitMix64, so that a step has the same row in any order."""
    bits = (steps[:, None] * 3 + np.arange(1, 4)).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.ascontiguousarray(bits.view(np.uint16).T)
