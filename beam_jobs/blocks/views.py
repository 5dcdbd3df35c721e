"""A view shows some rows of a stored block, labelled with their series, without a copy of them.

It is a small table of runs: `rows` rows from the stored row `start` on, and their labels.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.arrays.ranges import offsets

Pages = Callable[[int, int], Iterator[pa.RecordBatch]]


class View:
    def __init__(self, runs: pa.Table, stored: pa.Schema, spent: tuple[str, ...]) -> None:
        self._labels = {name: runs[name].to_numpy() for name in runs.column_names}
        self._starts = offsets(self._labels.pop("rows"))
        self._skipped = self._labels.pop("start") - self._starts[:-1]
        self._shown = [n for n, name in enumerate(stored.names) if not name.startswith(spent)]

    def pages(self, stored: Pages, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        first, last = (self._starts.searchsorted([start, stop - 1], side="right") - 1).tolist()
        counts = np.diff(self._starts[first : last + 2].clip(start, stop))
        skipped = self._skipped[first : last + 1]
        low, high = start + int(skipped[0]), stop + int(skipped[-1])
        pages = [page.select(self._shown) for page in stored(low, high)]
        page = pages[0] if len(pages) == 1 else pa.concat_batches(pages)
        if high - low > stop - start:
            page = page.take(np.arange(start - low, stop - low) + skipped.repeat(counts))
        for name, labels in self._labels.items():
            page = page.append_column(name, pa.array(labels[first : last + 1].repeat(counts)))
        yield page
