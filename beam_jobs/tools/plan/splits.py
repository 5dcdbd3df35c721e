"""What each split's stream gives: its records, and the series and samples in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Streams
from beam_jobs.blocks.stream import Stream, StreamReader
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.job.run import Run
from beam_jobs.tools.plan.reading import Reading
from beam_jobs.transforms.rows.tables import INSERTED
from beam_jobs.transforms.sequence.cursors import Layout, ceil_div
from beam_jobs.transforms.sequence.samples import Sampler


@dataclass(frozen=True)
class Split:
    rows: int  # includes the dropped and the inserted ones
    series: int  # as far as they were read
    sampler: Sampler | None  # likewise
    grid: Layout
    dropped: int
    filled: int  # cells that hold a row
    is_row: np.ndarray | None = None  # by position, if all were read; so is `starts_series`
    starts_series: np.ndarray | None = None

    @property
    def samples(self) -> int:
        assert self.sampler is not None
        seen = int(self.sampler.lengths.sum())
        return (
            len(self.sampler) * self.rows // seen if seen else self.rows // self.sampler.cut.stride
        )

    @property
    def repeated(self) -> int:
        return self.filled - (self.rows - self.dropped)

    @property
    def padding(self) -> int:
        return self.grid.windows * self.grid.time_depth * self.grid.batch_size - self.filled


def count_splits(
    run: Run, layout: RecordLayout, reading: Reading, streams: Streams, laid_out: Streams
) -> Iterator[tuple[str, Split]]:
    job = run.job
    segments = {name: _whole(run, streams, n, SEGMENT) for n, name in enumerate(job.split_names)}
    spans = {name: np.unique(own, return_counts=True) for name, own in segments.items()}
    samplers = layout.samplers(
        {n: {"segment": own, "rows": rows} for n, (own, rows) in spans.items()}
    )
    for number, name in enumerate(job.split_names):
        stream = StreamReader(run.work, Stream.of(laid_out, number))
        seen, series = len(segments[name]), len(spans[name][0])
        sampler = samplers.get(name)
        if reading.is_whole:
            grid = layout.grid(name, stream.length, stream.series_around)
            is_row = _whole(run, laid_out, number, ID) >= 0
            if job.sequence.every:
                is_row |= _whole(run, laid_out, number, INSERTED) > 0
            starts_series = np.diff(_whole(run, laid_out, number, SEGMENT), prepend=-1) != 0
            held = grid.times_held(np.flatnonzero(is_row)) if seen else np.zeros(0)
            dropped, filled = int((held == 0).sum()), int(held.sum())
            yield name, Split(seen, series, sampler, grid, dropped, filled, is_row, starts_series)
            continue
        rows = round(seen * reading.factors[0 if job.split else number])
        if job.split and job.split.fractions:
            total = sum(block.rows for block in streams.blocks) * reading.factor
            rows = round(total * float(job.split.fractions[name]))
        swell = stream.length / seen if series > 1 else 1
        grid = layout.grid(name, ceil_div(round(rows * swell), run.alignment) * run.alignment)
        dropped = round(grid.dropped / swell)
        filled = rows - dropped + round(grid.repeated / swell)
        yield name, Split(rows, series, sampler, grid, dropped, filled)


def _whole(run: Run, streams: Streams, split: int, column: str) -> np.ndarray:
    parts = (
        blocks.read_block(run.work, block, [column])[column] for block in streams.of_split(split)
    )
    return np.concatenate([np.zeros(0, int), *parts])
