"""The keys that rows are compared by, taken from a block's columns."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.blocks import ID, ORIGIN
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.memory import is_unordered
from beam_jobs.job.run import Run
from beam_jobs.transforms.arrays import exact, hashing
from beam_jobs.transforms.arrays.text import WHOLE_WITH_POINT

LOT = "lot"  # hashed in place of the id, which inserted rows lack; a real row's lot is its id


def series_columns(run: Run) -> list[str]:
    return [ORIGIN] * run.has_origin + run.columns_named("key/")


def order_columns(run: Run) -> list[Column]:
    return [column for column in run.columns if column.name.startswith("order/")]


def lot_column(run: Run) -> str:
    """The column whose hash shuffles a row, or gives it its split."""
    job = run.job
    is_hashed = job.shuffle or (job.split and job.split.by == "row")
    return LOT if job.sequence.every and is_hashed else ID


def canonical(text: pa.Array) -> pa.Array:
    """Series keys as they are compared: tools that hold integers as floats write 7 as 7.0.

    >>> canonical(pa.array([b"7.0", b"007", b"1.10", b"v1.0"])).to_pylist()
    [b'7', b'007', b'1.10', b'v1.0']
    """
    if not pc.any(pc.ends_with(text, ".0")).as_py():
        return text
    encoded = text.dictionary_encode()
    whole = pc.replace_substring_regex(encoded.dictionary, WHOLE_WITH_POINT, r"\1")
    return whole.take(encoded.indices)


def are_numbers(keys: pa.Array | pa.ChunkedArray) -> bool:
    return not np.isnan(exact.from_text(keys.unique())[:, 0]).any()


def sortable_keys(run: Run, table: pa.Table, numeric: Sequence[bool]) -> list[pa.Array]:
    """The `series_by` keys. Columns that are `numeric` compare as numbers, and then as text."""
    keys = []
    for name, is_numeric in zip(run.columns_named("key/"), numeric, strict=True):
        text = blocks.column(table, name)
        keys += [*_halves(_numbers(text)), text] if is_numeric else [text]
    return keys


def _numbers(text: pa.Array) -> np.ndarray:
    try:
        return exact.from_integers(text.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:  # other numbers are slow to parse, so each is parsed once
        encoded = text.dictionary_encode()
        return exact.from_text(encoded.dictionary)[encoded.indices.to_numpy()]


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


@dataclass(frozen=True)
class Order(abc.ABC):
    numeric_keys: tuple[bool, ...]
    stage: ClassVar[str]

    @abc.abstractmethod
    def columns(self, run: Run) -> list[str]: ...

    @abc.abstractmethod
    def keys(self, run: Run, table: pa.Table) -> pa.Table: ...


class SequenceOrder(Order):
    """Series after series, each by `order_by`, ties by id."""

    stage = "sort"

    def columns(self, run: Run) -> list[str]:
        ties = run.columns_named("feature/") if is_unordered(run.job) else [ID]
        return [*series_columns(run), *run.columns_named("order/"), *ties]

    def keys(self, run: Run, table: pa.Table) -> pa.Table:
        order = [key for name in run.columns_named("order/") for key in order_keys(table, name)]
        ties = _content_hashes(run, table) if is_unordered(run.job) else blocks.column(table, ID)
        origin = [blocks.column(table, ORIGIN)] if run.has_origin else []
        return as_table([*origin, *sortable_keys(run, table, self.numeric_keys), *order, ties])


class ShuffledOrder(Order):
    stage = "shuffle"

    def columns(self, run: Run) -> list[str]:
        return [lot_column(run)]

    def keys(self, run: Run, table: pa.Table) -> pa.Table:
        assert run.job.shuffle
        lots = blocks.column(table, lot_column(run)).to_numpy()
        return as_table([pa.array(hashing.shuffle_keys(lots, run.job.shuffle.seed))])
