"""What the pipeline gives a layout to write one shard with.

The tables have the columns `id`, `feature/NAME` and, where the job needs them, `segment`,
`series_id` and `inserted`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from beam_jobs.dataset.manifest import Feature
from beam_jobs.transforms.sequence.cursors import RecordGrid

if TYPE_CHECKING:  # readers import the layouts too, and Arrow would delay their first batch
    import pyarrow as pa

    from beam_jobs.dataset.records.serializing import Columns

ABSENT = -1


@dataclass(frozen=True)
class Cells:
    """A table of real rows, and for each cell the number of its row in there, or ABSENT."""

    table: "pa.Table"
    rows: np.ndarray
    target_rows: dict[int, np.ndarray]  # by shift
    starts_series: np.ndarray


class ShardDraft(Protocol):
    """The records `first` to `stop` of a split, which a layout builds from the split's stream."""

    grid: RecordGrid
    first: int
    stop: int
    features: Mapping[str, Feature]

    def chunks(self) -> Iterator[tuple[int, int]]:
        """The first and the stop of as many records as fit in memory, through the whole shard."""

    def read(self, starts: np.ndarray, stops: np.ndarray) -> "pa.Table":
        """The rows in these ranges of positions, with one chunk for each column."""

    def cells(self, positions: np.ndarray) -> Cells:
        """The rows at these positions and their targets. A position of -1 is padding."""

    def encode(self, table: "pa.Table", counted: np.ndarray) -> "dict[str, np.ndarray | pa.Array]":
        """The stored values of all features but the targets: `[rows, elements]`, or flat text.

        `counted` are the rows of the table that were read, and that no other shard counts.
        """

    def made_up(self, table: "pa.Table", name: str) -> np.ndarray:
        """The rows in which this feature is no label."""

    def invalid(self, table: "pa.Table") -> np.ndarray:
        """The inserted rows that have a made-up value."""

    def times(self, table: "pa.Table") -> np.ndarray:
        """The time of each row: microseconds, or its number in `order_by`, or else 0."""

    def add_records(self, columns: "Columns", count: int) -> None: ...

    def add_ids(self, ids: np.ndarray, first_cells: np.ndarray) -> None:
        """Notes in the index the `[lanes, cells]` ids after each lane's first cell; -1 is none."""


def numbers(table: "pa.Table", name: str, default: int = 0) -> np.ndarray:
    """A column of integers or flags, or `default` in each row if the job has no such column."""
    if name not in table.column_names:
        return np.full(table.num_rows, default)
    return table[name].to_numpy()
