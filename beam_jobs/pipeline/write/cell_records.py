"""Records that a trainer gets as they are: windows, and rows as windows of one cell."""

import functools

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, cells
from beam_jobs.blocks.cells import ABSENT, SERIES_ID, Cells
from beam_jobs.dataset.write.serializing import Columns
from beam_jobs.pipeline.write.builder import Builder
from beam_jobs.pipeline.write.encoding import Encoded


class CellRecords(Builder):
    """Cells are handled lane after lane, as the stream has them, and turned around at the end."""

    def add_records(self, first: int, stop: int) -> None:
        job, task, grid = self.run.job, self.task, self.task.grid
        positions = grid.positions(first, stop).reshape(-1, grid.batch_size).T.reshape(-1)
        fetch = cells.fetch_attached if job.shuffle and job.targets else cells.fetch_cells
        fetched = fetch(self.run, self.stream, positions)
        ids = _by_row(fetched, ID)[fetched.rows]
        steps = np.arange(first * grid.time_depth, stop * grid.time_depth)
        is_owned = (steps < self._owned_steps[:, None]).reshape(-1)
        is_listed = is_owned & (ids >= 0)

        encoded = self.encode(fetched.table, fetched.rows[is_listed])
        self.write(self._columns(fetched, encoded, first, stop), stop - first)

        windows_before = np.arange(grid.batch_size) * (task.stop - task.first) + first - task.first
        listed = np.where(is_listed, ids, -1).reshape(grid.batch_size, -1)
        self.writer.add_ids(listed, windows_before * grid.time_depth)
        self.rows += int((is_owned & (fetched.rows != ABSENT)).sum())

    @functools.cached_property
    def _owned_steps(self) -> np.ndarray:
        return self.task.grid.owned_steps()

    def _columns(
        self, fetched: Cells, encoded: dict[str, Encoded], first: int, stop: int
    ) -> Columns:
        layout, lanes = self.task.layout, self.task.grid.batch_size

        def time_major(values: np.ndarray) -> np.ndarray:
            return values.reshape(lanes, -1).T.reshape(-1)

        rows = time_major(fetched.rows)
        later = {
            shift: np.where(rows == ABSENT, ABSENT, time_major(each))
            for shift, each in fetched.target_rows.items()
        }
        numbers = {"example_id": _by_row(fetched, ID)[rows]}
        if "reset" in layout.companions:
            resets = time_major(fetched.starts_series)
            resets[: lanes if first == 0 else 0] = True
            numbers["reset"] = resets & (rows != ABSENT)
        numbers |= dict.fromkeys(layout.counters, np.arange(first, stop))
        if "valid" in layout.companions:
            numbers["valid"] = self._find_valid(fetched, rows, later)
        if "series_id" in layout.companions:
            numbers["series_id"] = _by_row(fetched, SERIES_ID)[rows]
        columns = {name: ("int64", values) for name, values in numbers.items()}
        for name, feature in self.fitted.features.items():
            own = rows if feature.shift is None else later[feature.shift]
            columns[name] = feature.stored.dtype, encoded[feature.target_of or name].take(own)
        return columns

    def _find_valid(
        self, fetched: Cells, rows: np.ndarray, later: dict[int, np.ndarray]
    ) -> np.ndarray:
        """Cells with a row that was read, all of whose targets were read too."""
        is_wrong = np.append(cells.find_inserted(fetched.table), True)[rows]
        for target in self.run.job.targets.values():
            is_made_up = cells.find_made_up(self.run, fetched.table, target.feature)
            is_wrong |= np.append(is_made_up, True)[later[target.shift]]
        return ~is_wrong


def _by_row(fetched: Cells, name: str) -> np.ndarray:
    """A column of numbers, and at its end the -1 that an ABSENT row finds."""
    return np.append(blocks.column(fetched.table, name).to_numpy(), -1)
