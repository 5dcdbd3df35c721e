"""MNIST-like rows: a CSV of a label and 784 pixels, four in five of them black. No windows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.workloads import text
from benchmarks.workloads.workload import Workload

_PIXELS = [f"pixel{n}" for n in range(28 * 28)]
_CHUNK_ROWS = 1 << 12


def digits(rows: int) -> Workload:
    image = {"from": {"first": _PIXELS[0], "last": _PIXELS[-1]}, "shape": [28, 28], "scale": "unit"}
    return Workload(
        name=f"digits-{rows}",
        rows=rows,
        values_per_row=1 + len(_PIXELS),
        file_name=f"digits-{rows}.csv",
        content=lambda: _content(rows),
        job={"features": {"image": image, "label": {"dtype": "int64"}}},
    )


def _content(rows: int) -> Iterator[bytes | memoryview]:
    random = np.random.default_rng(0)
    spelled = pa.array([str(value) for value in range(256)])
    yield text.header(["label", *_PIXELS])
    for start in range(0, rows, _CHUNK_ROWS):
        shape = (len(_PIXELS), min(_CHUNK_ROWS, rows - start))
        is_inked = random.integers(0, 5, shape, np.uint8) == 0
        pixels = random.integers(1, 256, shape, np.uint8) * is_inked
        labels = random.integers(0, 10, shape[1])
        yield text.lines([spelled.take(column) for column in (labels, *pixels)])
