"""`fill: previous`: a missing value becomes the last one that its series had."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Operation
from beam_jobs.transforms.rows.series import Series
from beam_jobs.transforms.rows.validity import made_up_column


@dataclass(frozen=True)
class FillPrevious(Operation):
    """Fills a missing element with the last value that its series had, and marks it.

    Before a series' first value, elements stay missing.
    """

    series: Series
    features: tuple[str, ...]
    lengths: Mapping[str, str] = field(default_factory=dict)  # the column of a list's length

    keeps_rows = True
    crosses_days = True

    def apply(self, table: pa.Table, before: pa.Table | None) -> Applied:
        """Fills a table. The carry is the last row, filled."""
        # The arrays of this method have the row before the table in front.
        is_start = np.zeros(table.num_rows + 1, bool)
        is_start[np.append(0, self.series.breaks(table, before) + 1)] = True
        earlier, filled = before or table[:1], dict[str, pa.Array]()

        def extended(name: str) -> pa.Array:
            return tables.concat_values([tables.column(own, name) for own in (earlier, table)])

        for feature in self.features:
            name = f"feature/{feature}"
            array = tables.column(table, name)
            had = tables.present(array)
            if name in self.lengths:  # a list is carried whole, and only into a row that has none
                length = self.lengths[name]
                has_list = np.append(True, had.any(axis=1) | ~tables.find_inserted(table))
                rows = last_present(has_list[:, None], is_start)[1:, 0]
                filled |= {own: tables.pick(extended(own), rows) for own in (name, length)}
            elif not had.all():
                filled[name] = _carried(extended(name), is_start)
            made_up = tables.present(filled.get(name, array)) & ~had
            filled[made_up_column(feature)] = tables.shaped_like(array, pa.array(made_up.ravel()))
        table = tables.with_columns(table, filled)
        # Text is taken out of its dictionary, or each table would add to that of the next.
        last = tables.columns(table[-1:])
        coded = [n for n, own in last.items() if tables.is_coded(own)]
        return [table], pa.table(last | {n: tables.plain(last[n], np.zeros(1, int)) for n in coded})


@dataclass(frozen=True)
class FillConstant(Operation):
    """Fills missing values with constants.

    A constant `fill` is usually the graph's work, but a reused graph may know of none.
    """

    constants: Mapping[str, object]  # by column

    keeps_rows = True
    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        filled = {}
        for name, constant in self.constants.items():
            flat = tables.elements(array := tables.column(table, name))
            filled[name] = tables.shaped_like(
                array, flat.fill_null(pa.scalar(constant).cast(flat.type))
            )
        return [tables.with_columns(table, filled)], None


def _carried(array: pa.Array, is_start: np.ndarray) -> pa.Array:
    present = tables.present(array)
    if (present == present[:, :1]).all():  # so an image needs no index for each of its pixels
        return tables.pick(array, last_present(present[:, :1], is_start)[1:, 0])
    return tables.pick_elements(array, last_present(present, is_start)[1:])


def last_present(present: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    """For `[rows, elements]`, the last row so far that has each, or else the series' first row.

    >>> last_present(np.array([[1], [0], [0], [0], [1]], bool), np.array([1, 0, 1, 0, 0], bool)).T
    array([[0, 0, 2, 2, 4]])
    """
    is_source = present | is_start[:, None]
    return np.maximum.accumulate(is_source * np.arange(len(present))[:, None], axis=0)
