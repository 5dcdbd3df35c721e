"""The rows that `sequence.every` inserts. Each belongs to the block of the real row after it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, keys
from beam_jobs.blocks.cells import INSERTED
from beam_jobs.inputs.columns import Column
from beam_jobs.job import thresholds
from beam_jobs.job.run import Run
from beam_jobs.pipeline.arrange import joints
from beam_jobs.transforms.arrays import exact, hashing
from beam_jobs.transforms.arrays.ranges import offsets

MOST_PER_ROW = 100  # a job that would insert more for each row that it read is refused
ALWAYS_ALLOWED = 10_000


@dataclass(frozen=True)
class Skips:
    """The steps that a block's series skip. The tables are pairs of neighbouring rows."""

    total: float = 0
    most: float = 0
    widest: pa.Table | None = None
    misfit: pa.Table | None = None  # the first row that is off the grid, or on a taken step
    is_tie: bool = False


def survey(run: Run, joined: pa.Table, breaks: np.ndarray) -> Skips:
    steps, is_whole = _steps(run, joined, breaks)
    if len(misfits := np.flatnonzero(~is_whole | (steps < 1))):
        row = misfits[0]
        return Skips(misfit=joined.take([row, row + 1]), is_tie=bool(is_whole[row]))
    row = steps.argmax()
    return Skips(steps.sum() - len(steps), steps[row] - 1, joined.take([row, row + 1]))


def known_features(run: Run) -> list[str]:
    """The columns of the features that read the series' key or its time."""
    sources = {*run.job.sequence.series_by, *_time_sources(run)}
    return [column.name for column in _features(run) if sources & set(column.source_names)]


def insert(
    run: Run, own: pa.Table, joined: pa.Table, breaks: np.ndarray
) -> Iterator[tuple[int, pa.Table, np.ndarray]]:
    """The completed block in parts, as it may swell: each part's start, rows and breaks."""
    ends = offsets(_steps(run, joined, breaks)[0].astype(np.int64))
    size = max(own.num_rows, run.tuning.block_bytes * own.num_rows // own.nbytes)
    for start in range(0, ends[-1], size):
        places = np.arange(start, min(start + size, ends[-1]))
        rows = ends.searchsorted(places, side="right") - 1
        is_new = places < ends[rows + 1] - 1
        part = own.take(rows).append_column(INSERTED, pa.array(is_new))
        steps = places - ends[rows] + 1
        if keys.lot_column(run) == keys.LOT:
            ids = blocks.column(part, ID).to_numpy()
            lots = np.where(is_new, hashing.mix(ids).view(np.int64) ^ steps, ids)
            part = part.append_column(keys.LOT, pa.array(lots))
        if is_new.any():
            part = _make_up(run, part, is_new, _Gaps(run, joined, rows[is_new], steps[is_new]))
        yield start, part, breaks[rows]


def with_elements(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    place = table.schema.get_field_index(name)
    return table.set_column(place, table.field(place), shaped_like(table, name, values))


def shaped_like(table: pa.Table, name: str, values: pa.Array) -> pa.Array:
    kind = table.schema.field(name).type
    is_shaped = pa.types.is_fixed_size_list(kind)
    return pa.FixedSizeListArray.from_arrays(values, kind.list_size) if is_shaped else values


class _Gaps:
    """Inserted rows, each `steps` after one of the `rows` of `joined` and ahead of the next."""

    def __init__(self, run: Run, joined: pa.Table, rows: np.ndarray, steps: np.ndarray) -> None:
        self._joined, self._rows = joined, rows
        self._columns = thresholds.time_columns(run.columns)
        elapsed = steps * thresholds.every(run.job, run.columns)
        self._advances = [elapsed]  # of each of the columns
        if len(self._columns) == 2:
            clock = thresholds.since_midnight(self._ends(self._columns[1].name)[0])
            days = (clock + elapsed) // exact.DAY * exact.DAY
            self._advances = [days, elapsed - days]
        # Rounded up, or 0.7 + 0.1 would miss a split that starts at 0.8.
        errors = sum(joints.slack(run, end) for end in self._ends(self._columns[0].name))
        self._errors = errors + (elapsed % 1 != 0) * np.spacing(elapsed)

    def times(self) -> Iterator[tuple[str, pa.Array]]:
        for column, advance in zip(self._columns, self._advances, strict=True):
            pairs = exact.add(self._ends(column.name)[0], advance + self._errors)
            yield column.name, pa.array(pairs.reshape(-1))

    def feature(self, name: str, element: int, source: str) -> np.ndarray:
        """A feature that reads the time moves with it, in whatever unit it has."""
        number = [column.source_names[0] for column in self._columns].index(source)
        first, last = self._ends(self._columns[number].name)
        low, high = (end[:, element] for end in self._ends(name))
        span = (last - first).sum(axis=1)
        rate = np.divide((high - low).astype(float), span, np.ones(len(span)), where=span != 0)
        moved = self._advances[number] * rate
        return low + (moved if low.dtype.kind == "f" else moved.round()).astype(low.dtype)

    def _ends(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        values = blocks.numbers(self._joined, name)[0]
        return values[self._rows], values[self._rows + 1]


def _make_up(run: Run, part: pa.Table, is_new: np.ndarray, gaps: _Gaps) -> pa.Table:
    """Turns copies of the next real row into inserted rows."""

    def replace(name: str, where: np.ndarray, values: pa.Array | pa.Scalar) -> pa.Table:
        mask = pa.array((is_new[:, None] & where).reshape(-1))
        replaced = pc.replace_with_mask(blocks.elements(part, name), mask, values)
        return with_elements(part, name, replaced)

    part = replace(ID, np.ones(1, bool), pa.scalar(-1))
    for name, values in gaps.times():
        part = replace(name, np.ones(2, bool), values)
    for column in _features(run):
        kind = blocks.elements(part, column.name).type
        sources = np.array(column.source_names).repeat(
            column.widths or column.size // len(column.source_names)
        )
        if len(sources) != column.size:  # several columns of tokens, joined into one text
            sources = np.array([""])
        is_time = np.isin(sources, _time_sources(run)) & (kind != pa.large_binary())
        blank = pa.scalar(None, kind) if column.may_be_missing else pa.scalar(0).cast(kind)
        part = replace(column.name, ~is_time & ~np.isin(sources, run.job.sequence.series_by), blank)
        for element in np.flatnonzero(is_time):
            values = pa.array(gaps.feature(column.name, int(element), sources[element]))
            part = replace(column.name, np.arange(column.size) == element, values)
    return part


def _steps(run: Run, joined: pa.Table, breaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many steps each row is after the one before it, and whether that is a whole number."""
    values = joints.moments(run, joined)
    every = thresholds.every(run.job, run.columns)
    steps, is_whole = exact.count_steps(values, every, joints.slack(run, values))
    return np.where(breaks, 1, steps), is_whole | breaks


def _features(run: Run) -> list[Column]:
    return [column for column in run.columns if column.setting.startswith("features.")]


def _time_sources(run: Run) -> list[str]:
    if not run.job.sequence.every:
        return []
    return [column.source_names[0] for column in thresholds.time_columns(run.columns)]
