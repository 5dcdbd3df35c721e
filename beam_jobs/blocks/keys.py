"""The keys that rows are compared by, taken from a block's columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import blocks
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.text import WHOLE_WITH_POINT


def canonical(text: pa.Array) -> pa.Array:
    """Series keys as they are compared: tools that hold integers as floats write 7 as 7.0.

    >>> canonical(pa.array([b"7.0", b"007", b"1.10", b"v1.0"])).to_pylist()
    [b'7', b'007', b'1.10', b'v1.0']
    """
    is_coded = pa.types.is_dictionary(text.type)
    if not pc.any(pc.ends_with(text.dictionary if is_coded else text, ".0")).as_py():
        return text
    encoded = text.dictionary_encode()
    whole = pc.replace_substring_regex(encoded.dictionary, WHOLE_WITH_POINT, r"\1")
    return (whole.dictionary_encode() if is_coded else whole).take(encoded.indices)


def are_numbers(keys: pa.Array | pa.ChunkedArray) -> bool:
    distinct = keys.unique()
    if pa.types.is_dictionary(distinct.type):
        distinct = distinct.dictionary_decode()
    return not np.isnan(exact.from_text(distinct)[:, 0]).any()


def sortable(text: pa.Array, is_numeric: bool) -> list[pa.Array]:
    """What a `series_by` column is compared by. Numbers compare by value, and then as text."""
    return [*_halves(_numbers(text)), text] if is_numeric else [text]


def _numbers(text: pa.Array) -> np.ndarray:
    encoded = text.dictionary_encode()
    try:
        values = exact.from_integers(encoded.dictionary.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:  # other numbers are slower to parse
        values = exact.from_text(encoded.dictionary)
    return values[encoded.indices.to_numpy()]


def order_keys(table: pa.Table, name: str) -> list[pa.Array]:
    values = blocks.column(table, name)
    return _halves(exact.from_arrow(values)) if values.type == exact.TYPE else [values]


def as_table(keys: Sequence[pa.Array]) -> pa.Table:
    return pa.table(list(keys), names=[str(number) for number in range(len(keys))])


def _halves(pairs: np.ndarray) -> list[pa.Array]:
    return [pa.array(pairs[:, 0]), pa.array(pairs[:, 1])]
