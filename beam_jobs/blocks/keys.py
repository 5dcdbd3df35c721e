"""The keys that rows are compared by, taken from a block's columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN, notes
from beam_jobs.job.run import Run
from transforms.arrays import exact, hashing

NUMERIC_KEYS = "numeric-keys"  # a note: for each `series_by` column, whether all are numbers


def series_columns(run: Run) -> list[str]:
    return [ORIGIN] * run.has_origin + run.columns_named("key/")


def canonical(text: pa.Array) -> pa.Array:
    """Series keys as they are compared: tools that hold integers as floats write 7 as 7.0.

    >>> canonical(pa.array([b"7.0", b"007", b"1.10", b"v1.0"])).to_pylist()
    [b'7', b'007', b'1.10', b'v1.0']
    """
    if not pc.any(pc.ends_with(text, ".0")).as_py():
        return text
    encoded = text.dictionary_encode()
    whole = pc.replace_substring_regex(encoded.dictionary, r"^([-+]?\d+)\.0$", r"\1")
    return whole.take(encoded.indices)


def are_numbers(keys: pa.Array | pa.ChunkedArray) -> bool:
    return not np.isnan(exact.from_text(keys.unique())[:, 0]).any()


def series_keys(run: Run, table: pa.Table, numeric: Sequence[bool] | None = None) -> list[pa.Array]:
    """`numeric` says which columns compare as numbers; in a pipeline, the census has noted that."""
    keys = [blocks.column(table, ORIGIN)] if run.has_origin else []
    numeric = notes.load(run, NUMERIC_KEYS) if numeric is None else numeric
    for name, is_numeric in zip(run.columns_named("key/"), numeric, strict=True):
        text = blocks.column(table, name)
        if is_numeric:
            encoded = text.dictionary_encode()
            keys += _halves(exact.from_text(encoded.dictionary)[encoded.indices.to_numpy()])
        else:
            keys.append(text)
    return keys


def order_keys(table: pa.Table, name: str) -> list[pa.Array]:
    values = blocks.column(table, name)
    return _halves(exact.from_arrow(values)) if values.type == exact.TYPE else [values]


def as_table(keys: Sequence[pa.Array]) -> pa.Table:
    return pa.table(list(keys), names=[str(number) for number in range(len(keys))])


def _halves(pairs: np.ndarray) -> list[pa.Array]:
    return [pa.array(pairs[:, 0]), pa.array(pairs[:, 1])]


def _content_hashes(run: Run, table: pa.Table) -> pa.Array:
    """Rows from a PCollection have no id yet, and ties must still fall the same way each time."""
    values = [blocks.elements(table, name) for name in run.columns_named("feature/")]
    return pa.array(hashing.hash_rows(values, table.num_rows))


class SequenceOrder:
    """Series after series, each by `order_by`, ties by id."""

    stage = "sort"

    def columns(self, run: Run) -> list[str]:
        ties = [ID] if run.source else run.columns_named("feature/")
        return [*series_columns(run), *run.columns_named("order/"), *ties]

    def keys(self, run: Run, table: pa.Table) -> pa.Table:
        order = [key for name in run.columns_named("order/") for key in order_keys(table, name)]
        ties = blocks.column(table, ID) if run.source else _content_hashes(run, table)
        return as_table([*series_keys(run, table), *order, ties])


class ShuffledOrder:
    stage = "shuffle"

    def columns(self, run: Run) -> list[str]:
        return [ID]

    def keys(self, run: Run, table: pa.Table) -> pa.Table:
        assert run.job.shuffle
        ids = blocks.column(table, ID).to_numpy()
        return as_table([pa.array(hashing.shuffle_keys(ids, run.job.shuffle.seed))])


Order = SequenceOrder | ShuffledOrder
