"""A split's rows after the scan, which a layout counts and draws for `plan`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import ID, SEGMENT, Streams
from beam_jobs.blocks.stream import Stream, StreamReader
from beam_jobs.config.rows import LOSS, TOKEN
from beam_jobs.dataset import text
from beam_jobs.dataset.layouts import figures
from beam_jobs.inputs import Column, feature_column
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.transforms.rows import tables, validity

_MOST_DRAWN = 4096  # rows of one part


class ScannedSplit:
    """A split's rows after the scan, as the `PlannedStream` that a layout counts and draws."""

    def __init__(self, run: Run, streams: Streams, split: int) -> None:
        self._run, self._reader = run, StreamReader(run.work, Stream.of(streams, split))
        own = (blocks.read_block(run.work, block, [SEGMENT]) for block in streams.of_split(split))
        labels = np.concatenate([np.zeros(0, np.int64), *(table[SEGMENT] for table in own)])
        starts = np.flatnonzero(np.diff(labels, prepend=labels[:1] - 1))
        self.segments, self.lengths = labels[starts], np.diff(starts, append=len(labels))
        self.read = self.rows = len(labels)

    @property
    def growth(self) -> float:
        return self.rows / self.read if self.read else 1

    def draw(self, parts: Mapping[str, range]) -> figures.Figure:
        read = {
            name: self._reader.read(np.array([rows.start]), np.array([rows[:_MOST_DRAWN].stop]))
            for name, rows in parts.items()
        }
        if (token := _column_of(self._run, TOKEN)) and self._run.job.input.tokenize:
            return figures.Texts(
                TOKEN, {name: self._text(own, token) for name, own in read.items()}
            )
        spans = tuple(self._span(name, table) for name, table in read.items())
        return figures.Timeline(spans, max(len(self._run.job.features) - figures.MOST_FEATURES, 0))

    def _text(self, table: pa.Table, token: Column) -> figures.Marked:
        keys, flag = self._run.job.input.tokenize, _column_of(self._run, LOSS)
        assert keys
        loss = tables.values(table, flag.name) > 0 if flag else np.zeros(table.num_rows, bool)
        tokens = tables.column(table, token.name)
        if keys.gives_text:
            words, between = tokens.cast(pa.large_binary()).to_pylist(), b" " * (keys.by == "words")
            return text.mark_loss(
                lambda stop: between.join(filter(None, words[:stop])).decode(), loss
            )
        spell, codes = (
            text.speller(keys.file, keys.file_sha256()),
            np.array(tokens.to_pylist(), np.int64),
        )
        return text.mark_loss(lambda stop: spell(codes[:stop]), loss)

    def _span(self, name: str, table: pa.Table) -> figures.SamplePart:
        job, zone = self._run.job, self._run.job.input.timezone
        series, times = thresholds.series_of(job, self._run.columns), None
        order = series.order[0] if series.order and series.order[0].kind == "time" else None
        if order and tables.has(table, order.name):
            times = figures.local_times(series.times(table).sum(axis=1), zone)
        values, valid = {}, np.ones(table.num_rows, bool)
        for feature, keys in list(job.features.items())[: figures.MOST_FEATURES]:
            column = next(c for c in self._run.columns if c.name == feature_column(feature))
            if times is None or order is None or column.sources != (order.source,):
                values[feature] = _shown(table, column, zone)
            valid &= ~validity.made_up(table, feature, keys.fill)
        steps = np.arange(table.num_rows)
        return figures.SamplePart(name, steps, tables.values(table, ID), valid, values, times)


def _column_of(run: Run, source: str) -> Column | None:
    """The first feature that is made of just this column of the input."""
    own = (column for column in run.columns if column.name.startswith(feature_column("")))
    return next((column for column in own if column.sources == (source,)), None)


def _shown(table: pa.Table, column: Column, zone: str | None) -> np.ndarray:
    if column.stored_dtype == "string" and not column.decode:
        texts = blocks.elements(table, column.name).cast(pa.large_binary()).fill_null(b"")
        return figures.shown_values(np.array(texts.to_pylist(), object).reshape(table.num_rows, -1))
    if column.decode or len(column.shape or ()) > 1:
        return np.full(table.num_rows, str(list(column.shape or ())), object)
    numbers, is_missing = blocks.numbers(table, column.name)
    if column.dtype == "timestamp":
        return figures.shown_values(figures.local_times(numbers, zone, is_missing))
    return figures.shown_values(
        numbers if is_missing is None else np.where(is_missing, np.nan, numbers)
    )
