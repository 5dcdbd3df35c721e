"""`events`: a CSV of sales in time order, summed by item and day, with each item's price joined."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.workloads import text
from benchmarks.workloads.workload import Workload

ITEMS = 20_000
ITEMS_FILE = "events-items.csv"
_EVENTS_PER_DAY = 44_000  # so 16 million take a year
_CHUNK_ROWS = 1 << 18


def events(rows: int) -> Workload:
    return Workload(
        name=f"events-{rows}",
        rows=rows,
        values_per_row=3,
        file_name=f"events-{rows}.csv",
        content=lambda: _content(rows),
        job={
            "input": {"join": [{"path": f"../inputs/{ITEMS_FILE}", "by": ["item"]}]},
            "features": {"units": {"aggregate": "sum"}, "price": {}},
            "sequence": {"series_by": ["item"], "order_by": ["time"], "every": "1d"},
            "samples": {"context": 28, "horizon": 7, "future": ["units"], "edges": "pad"},
        },
    )


def items() -> Workload:
    """The side table, which must be made before `events` is run."""
    prices = pa.array(np.random.default_rng(1).integers(50, 5000, ITEMS) / 100).cast(pa.string())
    content: list[bytes | memoryview] = [
        text.header(["item", "price"]),
        text.lines([_names(), prices]),
    ]
    return Workload("items", ITEMS, 2, ITEMS_FILE, lambda: content, {})


def _names() -> pa.Array:
    return pa.array([f"item_{number:05}" for number in range(ITEMS)])


def _content(rows: int) -> Iterator[bytes | memoryview]:
    random, names = np.random.default_rng(0), _names()
    yield text.header(["time", "item", "units"])
    for start in range(0, rows, _CHUNK_ROWS):
        numbers = np.arange(start, min(start + _CHUNK_ROWS, rows))
        times = np.datetime64("2025-01-01T00:00:00") + numbers * 86_400 // _EVENTS_PER_DAY
        sold = names.take(random.integers(ITEMS, size=len(numbers)))
        units = pa.array(random.integers(1, 10, len(numbers))).cast(pa.string())
        yield text.lines([pa.array(times).cast(pa.string()), sold, units])
