"""A CSV of one text column in which every value is new, encoded as an index."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.workloads import text
from benchmarks.workloads.workload import Workload

_CHUNK_ROWS = 1 << 18


def vocabulary(values: int, top_k: int | None = None) -> Workload:
    limit = {"top_k": top_k} if top_k else {}
    return Workload(
        name=f"vocabulary-{values}-{top_k or 'all'}",
        rows=values,
        values_per_row=1,
        file_name=f"vocabulary-{values}.csv",
        content=lambda: _content(values),
        job={"features": {"user": {"encode": "index", **limit}}},
    )


def _content(values: int) -> Iterator[bytes | memoryview]:
    numbers = np.random.default_rng(0).permutation(values)
    yield text.header(["user"])
    for start in range(0, values, _CHUNK_ROWS):
        digits = pa.array(numbers[start : start + _CHUNK_ROWS]).cast(pa.string())
        yield text.lines([pc.binary_join_element_wise("user", digits, "")])
