"""CSVs of 200 columns, each a feature of its own, in the windows of `table`."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from benchmarks.workloads import text
from benchmarks.workloads.table import WINDOWS
from benchmarks.workloads.workload import Workload

Kind = Literal["numbers", "strings"]

_COLUMNS = [f"column{n}" for n in range(200)]
_WORDS = 20
_CHUNK_ROWS = 1 << 13


def wide(rows: int, kind: Kind) -> Workload:
    feature = {"scale": "z_score"} if kind == "numbers" else {"encode": "one_hot"}
    return Workload(
        name=f"wide-{kind}-{rows}",
        rows=rows,
        values_per_row=len(_COLUMNS),
        file_name=f"wide-{kind}-{rows}.csv",
        content=lambda: _content(rows, kind),
        job={"features": {name: dict(feature) for name in _COLUMNS}, "windows": WINDOWS},
    )


def _content(rows: int, kind: Kind) -> Iterator[bytes | memoryview]:
    random = np.random.default_rng(0)
    if kind == "numbers":
        pools = [text.number_pool(random, 0, 10)] * len(_COLUMNS)
    else:
        pools = [text.word_pool(random, f"w{n}_", _WORDS) for n in range(len(_COLUMNS))]
    yield text.header(_COLUMNS)
    for start in range(0, rows, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, rows - start)
        yield text.lines([pool.take(random.integers(0, len(pool), count)) for pool in pools])
