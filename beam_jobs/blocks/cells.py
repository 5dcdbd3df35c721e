"""The columns that say which rows and values are made up."""

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.inputs import feature_column

SERIES_ID = "series_id"  # the series' row in the dataset's table of keys
INSERTED = "inserted"  # by `sequence.every`; its id is -1, but unlike padding it is a row


def made_up_column(name: str) -> str:
    """True for each element of the feature that `fill: previous` put there."""
    return f"made_up/{name}"


def find_inserted(table: pa.Table) -> np.ndarray:
    if INSERTED not in table.column_names:
        return np.zeros(table.num_rows, bool)
    return blocks.column(table, INSERTED).to_numpy(zero_copy_only=False)


def made_up(table: pa.Table, name: str, fill: object) -> np.ndarray:
    """The rows in which a feature is no label: inserted, or filled by `mean` or `previous`."""
    found = find_inserted(table)
    if fill not in ("mean", "previous"):
        return found
    is_null = blocks.elements(table, feature_column(name)).is_null()
    marks = is_null.to_numpy(zero_copy_only=False).reshape(table.num_rows, -1)
    if fill == "previous":
        marks |= blocks.numbers(table, made_up_column(name))[0]
    return found | marks.any(axis=1)


def invalid_inserted(table: pa.Table, fills: object) -> np.ndarray:
    return find_inserted(table)
