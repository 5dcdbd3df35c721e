"""CSVs of many columns, each a feature of its own, in the windows of `table`."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from benchmarks.workloads import text
from benchmarks.workloads.table import WINDOWS
from benchmarks.workloads.workload import Workload

Kind = Literal["numbers", "strings"]

_WORDS = 20
_CHUNK_ROWS = 1 << 13


def wide(rows: int, kind: Kind, columns: int = 200) -> Workload:
    names = [f"column{n}" for n in range(columns)]
    feature = {"scale": "z_score"} if kind == "numbers" else {"encode": "one_hot"}
    return Workload(
        name=f"wide-{kind}-{columns}-{rows}",
        rows=rows,
        values_per_row=len(names),
        file_name=f"wide-{kind}-{columns}-{rows}.csv",
        content=lambda: _content(rows, kind, names),
        job={"features": {name: dict(feature) for name in names}, "windows": WINDOWS},
    )


def wide_series(rows: int, columns: int) -> Workload:
    """Four series on a grid with holes, whose columns are filled forward and scaled by series."""
    names = [f"column{n}" for n in range(columns)]
    feature = {"scale": "z_score", "scale_by": "series", "fill": "previous"}

    def content() -> Iterator[bytes | memoryview]:
        random, (steps, keys) = np.random.default_rng(0), np.divmod(np.arange(rows), 4)
        pool = text.number_pool(random, 0, 10)
        values = (pool.take(random.integers(0, len(pool), rows)) for _ in names)
        yield text.header(["key", "step", *names])
        yield text.lines([*(pa.array(n.astype(str)) for n in (keys, steps + steps // 9)), *values])

    return Workload(
        name=f"wide-series-{columns}-{rows}",
        rows=rows,
        values_per_row=columns,
        file_name=f"wide-series-{columns}-{rows}.csv",
        content=content,
        job={
            "features": {name: dict(feature) for name in names},
            "sequence": {"series_by": ["key"], "order_by": ["step"], "every": 1},
        },
    )


def _content(rows: int, kind: Kind, names: list[str]) -> Iterator[bytes | memoryview]:
    random = np.random.default_rng(0)
    if kind == "numbers":
        pools = [text.number_pool(random, 0, 10)] * len(names)
    else:
        pools = [text.word_pool(random, f"w{n}_", _WORDS) for n in range(len(names))]
    yield text.header(names)
    for start in range(0, rows, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, rows - start)
        yield text.lines([pool.take(random.integers(0, len(pool), count)) for pool in pools])
