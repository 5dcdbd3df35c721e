"""Which values are made up. Such a value is never a label."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.rows import tables


def made_up_column(feature: str) -> str:
    """True for each element of the feature that `fill: previous` put there."""
    return f"made_up/{feature}"


def made_up(table: pa.Table, feature: str, fill: object) -> np.ndarray:
    """The rows in which a feature's value is made up. `fill` is the feature's own key.

    A constant `fill` is the user's value. Text without one is made up only in an inserted row.
    """
    array = tables.column(table, f"feature/{feature}")
    found = np.zeros(table.num_rows, bool)
    if tables.elements(array).null_count and fill in (None, "mean", "previous"):
        found = tables.lacks_any(array)
        if fill is None:
            found &= tables.find_inserted(table)
    if fill == "previous":
        marks = tables.elements(tables.column(table, made_up_column(feature)))
        found |= marks.to_numpy(zero_copy_only=False).reshape(table.num_rows, -1).any(axis=1)
    return found


def invalid_inserted(table: pa.Table, fills: Mapping[str, object]) -> np.ndarray:
    """The inserted rows that have a made-up value. `fills` has the `fill` of every feature."""
    inserted = tables.find_inserted(table)
    found = np.zeros(table.num_rows, bool)
    for feature, fill in fills.items() if inserted.any() else ():
        found |= made_up(table, feature, fill)
    return inserted & found
