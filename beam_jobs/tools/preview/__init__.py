"""What a run would write, worked out in memory without Beam or TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs import inputs
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.dataset.manifest import Feature
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.job import features, layouts, preparation
from beam_jobs.job.preparation import Request
from beam_jobs.job.run import Run
from beam_jobs.tools.preview import fitting, sizes
from beam_jobs.tools.preview.reading import Reading, check_rejects, read_input
from beam_jobs.tools.preview.streams import Stream, arrange
from transforms.sequence.cursors import Layout, ceil_div

NO_OUTPUT = "/beam-jobs-has-no-output"  # a job must have one, even if nothing is to be written
SECONDS = 4.0  # of processor time for reading, after which the rest is estimated


@dataclass(frozen=True)
class SplitForecast:
    rows: int  # includes the dropped ones
    series: int
    dropped: int
    repeated: int  # cells that hold a row again
    padding: int  # cells that hold none
    layout: Layout
    shards: int
    record_bytes: int  # the mean, before compression
    stream: Stream | None  # None if only a sample was read

    @property
    def bytes(self) -> int:
        return self.record_bytes * self.layout.windows


@dataclass(frozen=True)
class Forecast:
    run: Run
    reading: Reading
    features: dict[str, Feature]
    splits: dict[str, SplitForecast]
    warnings: tuple[str, ...]


def forecast(request: Request, files: Sequence[InputFile]) -> Forecast:
    """Raises what the run would, as far as the rows that were read show it."""
    job = request.job
    source = inputs.open_source(job, files)
    run = preparation.make_run(request, source.columns, source)
    reading = read_input(run, files, SECONDS)
    check_rejects(run, reading)
    streams = arrange(run, reading.table)
    warnings = [*source.warnings, *reading.warnings]

    if request.reused:
        described = features.reused_features(job, request.reused)
    else:
        specs = fitting.fit(run, _train_rows(run, reading, streams), reading.is_whole)
        warnings += features.check_widths(specs)
        described = features.foresee_features(job, specs)
    nominal_bytes = layouts.record_bytes(job, described, reading.value_bytes)
    layouts.check_record_size(job, nominal_bytes)

    splits = {}
    for number, (name, stream) in enumerate(zip(job.split_names, streams, strict=True)):
        if reading.is_whole:
            layout = layouts.layout_of(job, name, len(stream.ids))
            rows, series = stream.rows, stream.series
            held = layout.times_held(np.flatnonzero(stream.ids >= 0)) if rows else np.zeros(0)
            dropped, filled = int((held == 0).sum()), int(held.sum())
        else:
            rows, series = _estimated_rows(run, reading, streams, number), 0
            swell = len(stream.ids) / stream.rows if stream.series > 1 else 1
            layout = layouts.layout_of(job, name, _aligned(run, round(rows * swell)))
            dropped = round(layout.dropped / swell)
            filled = rows - dropped + round(layout.repeated / swell)
        # A sample from the start says nothing of a split that starts later.
        if reading.is_whole or rows:
            warnings += layouts.check_layout(job, name, layout)
        cells = layout.windows * layouts.cells_per_record(job)
        splits[name] = SplitForecast(
            rows=rows,
            series=series,
            dropped=dropped,
            repeated=filled - (rows - dropped),
            padding=cells - filled,
            layout=layout,
            shards=layouts.count_shards(job, layout.windows, nominal_bytes),
            record_bytes=sizes.record_bytes(job, described, reading, filled / max(cells, 1)),
            stream=stream if reading.is_whole else None,
        )
    if job.output.compression == "none":  # what gzip leaves is not known beforehand
        output_bytes = sum(split.bytes for split in splits.values())
        warnings += layouts.check_growth(sum(file.size for file in files), output_bytes)
    return Forecast(run, reading, described, splits, tuple(warnings))


def _train_rows(run: Run, reading: Reading, streams: Sequence[Stream]) -> pa.Table:
    if TRAIN in run.job.split_names and streams[0].rows:
        return reading.rows_with(streams[0].ids)
    if reading.is_whole and TRAIN in run.job.split_names:
        raise DataError("The split 'train' has no rows.")
    return reading.table


def _estimated_rows(run: Run, reading: Reading, streams: Sequence[Stream], number: int) -> int:
    rule = run.job.split
    if rule and rule.fractions:
        share = float(rule.fractions[rule.names[number]])
        return round(reading.table.num_rows * reading.factors[0] * share)
    return round(streams[number].rows * reading.factors[0 if rule else number])


def _aligned(run: Run, length: int) -> int:
    windows = run.job.windows
    unit = windows.time_depth if windows and windows.align_series else 1
    return ceil_div(length, unit) * unit
