"""What rows and windows share: a record is a grid of cells, which a trainer gets as it is.

A row is a window of one cell.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs import limits
from beam_jobs.dataset.damage import require
from beam_jobs.dataset.layouts.base import RecordLayout
from beam_jobs.dataset.layouts.draft import ABSENT, Cells, ShardDraft, numbers
from beam_jobs.dataset.layouts.elements import (
    Batch,
    ElementSource,
    Take,
    check_series_ids,
    copy_part,
)
from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.dataset.records.parsing import expand, parse
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError
from beam_jobs.tfrecord import FRAME_BYTES
from beam_jobs.transforms.sequence.cursors import RecordGrid

if TYPE_CHECKING:
    import pyarrow as pa

    from beam_jobs.dataset.records.serializing import Columns

_MEASURED_BYTES = 4 * limits.MIB
_PREPARED_BYTES, _MOST_PREPARED = 2 * limits.MIB, 4096  # more would leave the processor's cache


class CellLayout(RecordLayout):
    elements_are_records = True

    def write_shard(self, shard: ShardDraft) -> tuple[int, bytes]:
        """Writes the records of a shard, and gives the number of its rows.

        Cells are handled lane after lane, as the stream has them, and turned at the end.
        """
        grid, rows = shard.grid, 0
        owned_steps, lanes = grid.owned_steps()[:, None], np.arange(grid.batch_size)
        for first, stop in shard.chunks():
            cells = shard.cells(grid.positions(first, stop).reshape(-1, len(lanes)).T.reshape(-1))
            ids = by_row(cells, "id")[cells.rows]
            steps = np.arange(first * grid.time_depth, stop * grid.time_depth)
            is_owned = (steps < owned_steps).reshape(-1)
            is_listed = is_owned & (ids >= 0)

            encoded = shard.encode(cells.table, cells.rows[is_listed])
            shard.add_records(self._columns(shard, cells, encoded, first, stop), stop - first)

            records_before = lanes * (shard.stop - shard.first) + first - shard.first
            listed = np.where(is_listed, ids, -1).reshape(len(lanes), -1)
            shard.add_ids(listed, records_before * grid.time_depth)
            rows += int((is_owned & (cells.rows != ABSENT)).sum())
        return rows, b""

    def _columns(
        self, shard: ShardDraft, cells: Cells, encoded: Mapping[str, Any], first: int, stop: int
    ) -> "Columns":
        lanes = shard.grid.batch_size

        def time_major(values: np.ndarray) -> np.ndarray:
            return values.reshape(lanes, -1).T.reshape(-1)

        rows = time_major(cells.rows)
        later = {
            shift: np.where(rows == ABSENT, ABSENT, time_major(each))
            for shift, each in cells.target_rows.items()
        }
        integers = {"example_id": by_row(cells, "id")[rows]}
        if "reset" in self.companions:
            resets = time_major(cells.starts_series)
            resets[: lanes if first == 0 else 0] = True
            integers["reset"] = resets & (rows != ABSENT)
        integers |= dict.fromkeys(self.counters, np.arange(first, stop))
        if "valid" in self.companions:
            integers["valid"] = find_valid(shard, cells, rows, later)
        if "series_id" in self.companions:
            integers["series_id"] = by_row(cells, "series_id")[rows]
        columns = {name: ("int64", values) for name, values in integers.items()}
        for name, feature in shard.features.items():
            own = rows if feature.shift is None else later[feature.shift]
            values = take_rows(encoded[feature.target_of or name], own, feature.stored)
            columns[name] = feature.stored.dtype, values
        return columns

    def split_bytes(
        self,
        grid: RecordGrid,
        features: Mapping[str, Feature],
        text_bytes: Mapping[str, float],
        sample: Mapping[str, np.ndarray],
    ) -> int:
        """The size of a split before compression, measured by serializing the rows of `sample`.

        Integers vary in width, so the rows are serialized: as records, or as part of one.
        """
        from beam_jobs.dataset.records import serializing

        fitting = int(_MEASURED_BYTES // self.row_bytes(features, {})) + 1
        count = min(len(sample["example_id"]), fitting)
        records = max(count // self.cells_per_record, 1)
        cells = min(records * self.cells_per_record, count)
        columns, text = {}, 0.0
        for name, feature in (self.companions | dict(features)).items():
            stored, source = feature.stored, feature.target_of or name
            blank = np.full((cells, stored.size), stored.depth or 0)
            if stored.dtype == "string":
                columns[name] = "string", serializing.empty_text(blank.size)
                text += text_bytes.get(source, 0) * (sample["example_id"] >= 0).mean()
            else:
                columns[name] = stored.dtype, sample.get(source, blank)[:cells]
        columns |= dict.fromkeys(self.counters, ("int64", np.arange(records)))
        record = serializing.serialize(columns, records)[1].sum() * self.cells_per_record / cells
        return round((record + text * self.cells_per_record + FRAME_BYTES) * grid.windows)

    def open(
        self,
        datasets: Sequence[Dataset],
        split: str,
        features: Sequence[str] | None,
        batch_major: bool,
        cut: Mapping[str, Any],
        lanes: slice | None,
    ) -> list[ElementSource]:
        for key in cut:
            raise JobError(
                f"`{key}` is for a dataset that was written with `samples`; this one holds "
                f"{self.name}."
            )
        return [RecordSource(each, split, features, batch_major, lanes) for each in datasets]

    def stored(self, dataset: Dataset, split: str) -> "RecordSource":
        return RecordSource(dataset, split)


def by_row(cells: Cells, name: str) -> np.ndarray:
    """A column of integers, and at its end the -1 that an ABSENT row finds."""
    return np.append(numbers(cells.table, name), -1)


def take_rows(values: "np.ndarray | pa.Array", rows: np.ndarray, stored: Stored) -> Any:
    """The stored values of `rows`, with padding for those that are ABSENT."""
    is_absent = rows == ABSENT
    if not isinstance(values, np.ndarray):
        places = (rows[:, None] * stored.size + np.arange(stored.size)).reshape(-1)
        return values.take(np.ma.masked_array(places, is_absent.repeat(stored.size)))
    taken = values.take(rows, axis=0)
    if is_absent.any():
        taken[is_absent] = stored.depth or 0
    return taken


def find_valid(
    shard: ShardDraft, cells: Cells, rows: np.ndarray, later: dict[int, np.ndarray]
) -> np.ndarray:
    """Cells with a row that is itself valid, all of whose targets exist and are not made up."""
    is_wrong = np.append(shard.invalid(cells.table), True)[rows]
    for target in shard.features.values():
        if target.target_of:
            is_made_up = shard.made_up(cells.table, target.target_of)
            is_wrong |= np.append(is_made_up, True)[later[target.shift or 0]]
    return ~is_wrong


class RecordSource:
    """Reads rows or windows. It is both a `ElementSource` and `StoredRows`."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        features: Sequence[str] | None = None,
        batch_major: bool = False,
        lanes: slice | None = None,
    ) -> None:
        manifest, layout = dataset.manifest, dataset.manifest.layout
        self._manifest, self._layout = manifest, layout
        self._records, self._lanes = dataset.records(split), lanes
        self._entries = {name: f.stored for name, f in layout.element(manifest.features).items()}
        self._names = list(layout.select(manifest.features, features))
        self._features = {n: f for n, f in manifest.cell_features.items() if n in self._names}
        self._is_turned = batch_major and layout.has_lanes
        self.shard_lengths, self.rows_each = self._records.shard_lengths, layout.cells_per_record
        on_disk = manifest.split(split).bytes // max(len(self), 1)
        size = max(on_disk, layout.record_bytes(manifest.features, {}))
        self.most_prepared = min(_PREPARED_BYTES // size, _MOST_PREPARED)

    def __len__(self) -> int:
        return len(self._records)

    def stored(self, numbers: np.ndarray) -> Batch:
        return self._records.read(
            numbers, lambda _, held: parse(held, self._entries, self._names, self._lanes)
        )

    def take(self, indices: np.ndarray) -> Batch:
        return self._loaded(self.stored(indices))

    def prepare(self, indices: np.ndarray) -> Take:
        stored = self.stored(indices)
        return lambda part: self._loaded(copy_part(stored, part))

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        layout, has_inserted = self._layout, self._manifest.rows.inserted > 0
        parsed = self.stored(np.asarray(records))
        cells = {name: parsed[name].reshape(positions.shape) for name in layout.companions}
        has_id, is_inside = cells["example_id"] != -1, positions >= 0
        may_lack_ids = has_inserted or layout.settings.get("align_series")
        require(
            (has_id <= is_inside if may_lack_ids else has_id == is_inside).all(),
            f"{path} has padding where the layout has none, or rows where it has padding.",
        )
        for name in layout.counters:
            require(
                (parsed[name] == records).all(),
                f"{path} breaks its lanes: its windows do not count on from {records.start}.",
            )
        is_row = is_inside if has_inserted else has_id
        is_sound = (cells.get("valid", 0) > 0) <= is_row
        if "reset" in cells:
            must_reset, reset = positions == 0, cells["reset"] > 0
            must_reset[0] |= records.start == 0
            is_sound &= (reset <= is_row) & (reset >= (must_reset & has_id))
        require(is_sound.all(), f"{path} has a wrong reset or valid.")
        if "series_id" in cells:
            check_series_ids(cells["series_id"][has_id], series, path)
        return cells["example_id"]

    def _loaded(self, batch: Batch) -> Batch:
        for name, feature in self._features.items():
            stored = batch[name].swapaxes(1, 2).copy() if self._is_turned else batch[name]
            batch[name] = expand(stored, feature)  # last, so that only what is kept is expanded
        return batch
