"""Compares rows by several keys at once. Keys are a table of numbers and bytes, without nulls."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CODE_SPAN = 2**63
_FACTOR_SAMPLE = 256


def order_codes(keys: pa.Table) -> np.ndarray:
    """One integer per row that compares as the row's keys do, first column first.

    Sorting one integer is several times faster than sorting by columns.

    >>> order_codes(pa.table({"a": [b"y", b"x", b"y"], "b": [0.5, 2.5, 0.25]})).tolist()
    [4, 2, 3]
    """
    codes, span = np.zeros(keys.num_rows, np.int64), 1
    if not keys.num_rows:
        return codes
    for column in keys.columns:
        digits, base = _digits(column.combine_chunks())
        if base == 1:
            continue
        if span * base >= _CODE_SPAN:
            codes, span = _ranks(codes)
        if span * base >= _CODE_SPAN:
            digits, base = _ranks(digits)
        codes, span = codes * base + digits, span * base
    return codes


def sorting_order(keys: pa.Table) -> np.ndarray:
    return np.argsort(order_codes(keys), kind="stable")


def positions_of(
    cuts: pa.Table, table: pa.Table, keys_of: Callable[[pa.Table], pa.Table]
) -> np.ndarray:
    """For each of the sorted `cuts`, how many rows of the sorted table come before it.

    It looks at every n-th row first, and then only at the rows between those that enclose a cut.
    """

    def among(rows: np.ndarray) -> np.ndarray:
        codes = order_codes(pa.concat_tables([cuts, keys_of(table.take(rows))]))
        return codes[cuts.num_rows :].searchsorted(codes[: cuts.num_rows])

    step = math.isqrt(table.num_rows // cuts.num_rows) + 1
    passed = np.unique(among(np.arange(0, table.num_rows, step)))
    rows = ((passed.clip(1) - 1)[:, None] * step + np.arange(step + 1)).reshape(-1)
    rows = np.unique(rows.clip(max=table.num_rows - 1))
    return np.append(rows, table.num_rows)[among(rows)]


def is_sorted(keys: pa.Table) -> bool:
    is_tied = pa.scalar(True)
    for column in keys.columns:
        if pa.types.is_dictionary(column.type):
            column = pa.array(_digits(column.combine_chunks())[0])
        before, after = column[:-1], column[1:]
        if pc.any(pc.and_(is_tied, pc.less(after, before))).as_py():
            return False
        is_tied = pc.and_(is_tied, pc.equal(after, before))
    return True


def choose_cuts(samples: pa.Table, weights: np.ndarray, ranges: int) -> pa.Table:
    """The `ranges - 1` keys that divide weighted samples into equal parts."""
    order = np.argsort(order_codes(samples))
    reached = np.cumsum(weights[order])
    picks = np.searchsorted(reached, np.arange(1, ranges) * (reached[-1] / ranges), side="right")
    return samples.take(order[np.minimum(picks, len(order) - 1)])


def _digits(column: pa.Array) -> tuple[np.ndarray, int]:
    """Integers from 0 that compare as the column does, and a bound on them."""
    if not pa.types.is_primitive(column.type):
        encoded = column.dictionary_encode()
        ranks = pc.rank(encoded.dictionary, tiebreaker="dense").to_numpy().astype(np.int64) - 1
        return ranks[encoded.indices.to_numpy()], len(ranks)
    values = column.to_numpy()
    low, high = values.min().item(), values.max().item()
    if low == high:
        return values, 1
    if max(-low, high) < 2**61:
        whole = values.astype(np.int64, copy=False)
        if whole is values or (whole == values).all():
            digits = _without_common_factor(whole - int(low))
            return digits, int(digits.max()) + 1
    return _ranks(values)


def _without_common_factor(values: np.ndarray) -> np.ndarray:
    """The values divided by a common factor, if one is found.

    Hours as microseconds would soon fill the 63 bits of a code.
    """
    factor = int(np.gcd.reduce(values[:: len(values) // _FACTOR_SAMPLE + 1]))
    if factor <= 1:
        return values
    reduced = values // factor
    return reduced if (reduced * factor == values).all() else values


def _ranks(values: np.ndarray) -> tuple[np.ndarray, int]:
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)
