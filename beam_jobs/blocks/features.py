"""A feature's values in a table of rows: which are real, which are padding, and whose they are."""

import numpy as np
import pyarrow as pa

from beam_jobs import blocks
from beam_jobs.blocks import cells
from beam_jobs.inputs import feature_column, length_column
from beam_jobs.job.run import Run
from beam_jobs.transforms.encodings import counting
from beam_jobs.transforms.encodings.specs import FeatureSpec


def lengths(table: pa.Table, spec: FeatureSpec) -> np.ndarray:
    """Of the lists of a feature with `max_length`, before they were cut."""
    return blocks.numbers(table, length_column(spec.name))[0][:, 0]


def find_padding(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what lies past the end of a list."""
    if not spec.max_length:
        return None
    places = np.arange(spec.raw_size) // (spec.raw_size // spec.max_length)
    return places >= lengths(table, spec)[:, None]


def find_missing(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what the input lacked, even if it is filled forward. None if nothing."""
    values = blocks.elements(table, feature_column(spec.name))
    if not values.null_count and spec.fill != "previous":
        return None
    missing = values.is_null().to_numpy(zero_copy_only=False).reshape(table.num_rows, -1)
    if spec.fill == "previous":
        missing = missing | blocks.numbers(table, cells.made_up_column(spec.name))[0]
    padding = find_padding(table, spec)
    return missing if padding is None else missing & ~padding


def find_unreal(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what is missing or padding, and so no part of any statistic."""
    missing, padding = find_missing(table, spec), find_padding(table, spec)
    return padding if missing is None else missing if padding is None else missing | padding


def text_values(table: pa.Table, spec: FeatureSpec) -> pa.Array:
    """All elements, row after row, with a null for the padding of a list."""
    values = blocks.elements(table, feature_column(spec.name))
    if (padding := find_padding(table, spec)) is None:
        return values
    return values.take(pa.array(np.arange(len(values)), mask=padding.ravel()))


def key_columns(run: Run, table: pa.Table) -> list[pa.Array]:
    """If any feature is scaled by series."""
    is_needed = any(spec.series_inputs for spec in run.specs)
    return [blocks.column(table, name) for name in run.columns_named("key/") if is_needed]


def series_keys(run: Run, table: pa.Table, rows: np.ndarray) -> pa.Array:
    return counting.join_keys([column.take(rows) for column in key_columns(run, table)])
