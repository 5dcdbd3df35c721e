"""What each split's stream gives: its records, and the series and samples in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Streams, cells
from beam_jobs.dataset.layouts import RecordLayout, SampleLayout
from beam_jobs.job.run import Run
from beam_jobs.tools.preview.reading import Reading
from transforms.sequence.cursors import Layout, ceil_div
from transforms.sequence.samples import Pieces, Sampler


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
    pieces = {name: _pieces(run, streams, n) for n, name in enumerate(job.split_names)}
    samplers = layout.samplers(pieces) if isinstance(layout, SampleLayout) else {}
    for number, name in enumerate(job.split_names):
        stream = cells.Stream(run, laid_out, number)
        seen, series = int(streams.starts(number)[-1]), len(pieces[name].segments)
        sampler = samplers.get(name)
        if reading.is_whole:
            grid = layout.grid(name, stream.length, stream.series_around)
            is_row, starts_series = _positions(run, laid_out, number)
            held = grid.times_held(np.flatnonzero(is_row)) if seen else np.zeros(0)
            dropped, filled = int((held == 0).sum()), int(held.sum())
            yield name, Split(seen, series, sampler, grid, dropped, filled, is_row, starts_series)
            continue
        rows = round(seen * reading.factors[0 if job.split else number])
        if job.split and job.split.fractions:
            total = sum(block.rows for block in streams.blocks) * reading.factor
            rows = round(total * float(job.split.fractions[name]))
        swell = stream.length / seen if series > 1 else 1
        unit = job.windows.time_depth if job.windows and job.windows.align_series else 1
        grid = layout.grid(name, ceil_div(round(rows * swell), unit) * unit)
        dropped = round(grid.dropped / swell)
        filled = rows - dropped + round(grid.repeated / swell)
        yield name, Split(rows, series, sampler, grid, dropped, filled)


def _pieces(run: Run, streams: Streams, split: int) -> Pieces:
    own = [
        blocks.read_block(run, b, [SEGMENT])[SEGMENT].to_numpy() for b in streams.of_split(split)
    ]
    segments = np.concatenate([np.zeros(0, int), *own])
    return Pieces.of(segments, np.ones_like(segments))


def _positions(run: Run, streams: Streams, split: int) -> tuple[np.ndarray, np.ndarray]:
    """Which hold a row, and which start a series."""
    is_row, segments = [np.zeros(0, bool)], [np.zeros(0, int)]
    for block in streams.of_split(split):
        names = [ID, SEGMENT, *[cells.INSERTED] * bool(run.job.sequence.every)]
        table = blocks.read_block(run, block, names)
        is_row.append((table[ID].to_numpy() >= 0) | cells.find_inserted(table))
        segments.append(table[SEGMENT].to_numpy())
    return np.concatenate(is_row), np.diff(np.concatenate(segments), prepend=-1) != 0
