"""`robot`: TFRecords of three float vectors and an index, without or with a camera image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import tfrecords
from benchmarks.workloads import layouts
from benchmarks.workloads.workload import Workload

_CHUNK_ROWS = 1 << 13


def robot(rows: int, has_images: bool = False, spacing: int | None = None) -> Workload:
    """The windows wrap, as a live reader's do, and hold `rows` cells in all at any spacing."""
    spacing = spacing or rows // layouts.ROBOT_LANES
    stem = f"robot-images-{rows}" if has_images else f"robot-{rows}"
    features: dict[str, Any] = {
        name: {"shape": [layouts.ROBOT_JOINTS]} for name in layouts.ROBOT_VECTORS
    }
    features["index"] = {"dtype": "int64"}
    values = len(layouts.ROBOT_VECTORS) * layouts.ROBOT_JOINTS + 1
    if has_images:
        features["vision"] = {"dtype": "uint8", "decode": "raw", "shape": [*layouts.ROBOT_IMAGE]}
        values += int(np.prod(layouts.ROBOT_IMAGE))
    windows = {
        "batch_size": layouts.ROBOT_LANES,
        "time_depth": layouts.ROBOT_DEPTH,
        "inter_cursor_space": spacing,
        "end": "wrap",
        "count": rows // (layouts.ROBOT_LANES * layouts.ROBOT_DEPTH),
    }
    return Workload(
        name=f"{stem}-spacing-{spacing}",
        rows=rows,
        values_per_row=values,
        file_name=f"{stem}.tfrecord",
        content=lambda: _content(rows, has_images),
        job={"features": features, "windows": windows},
    )


def _content(rows: int, has_images: bool) -> Iterator[bytes]:
    random = np.random.default_rng(0)
    for start in range(0, rows, _CHUNK_ROWS):
        index = np.arange(start, min(start + _CHUNK_ROWS, rows))
        columns: dict[str, np.ndarray] = {
            name: random.standard_normal((len(index), layouts.ROBOT_JOINTS), np.float32)
            for name in layouts.ROBOT_VECTORS
        }
        columns["index"] = index
        if has_images:
            shape = (len(index), *layouts.ROBOT_IMAGE)
            columns["vision"] = random.integers(0, 256, shape, np.uint8)
        for record in tfrecords.examples(columns):
            yield from tfrecords.frame(record)
