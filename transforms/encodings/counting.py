"""Counts and ranks the tokens of vocabularies, and joins series keys, with Arrow.

All features share one table of counts and one lookup table. A prefix on every token tells them
apart.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.hashing import mix
from beam_jobs.transforms.arrays.text import flat_bytes

KEY_SEPARATOR = b"\xff"  # between the columns of a series key; it never occurs in UTF-8

_PREFIX_LENGTH = 6
_RANDOM_BYTES = mix(np.arange(256)).astype(np.uint8)
_RANKING = [("count", "descending"), ("token", "descending")]


def prefix(feature_number: int) -> bytes:
    return b"%0*d" % (_PREFIX_LENGTH, feature_number)


def _join(*parts: pa.Array | bytes, separator: bytes = b"") -> pa.Array:
    arguments = (
        pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part
        for part in (*parts, separator)
    )
    return pc.binary_join_element_wise(*arguments)


def prefixed(tokens: pa.Array, feature_number: int) -> pa.Array:
    return _join(prefix(feature_number), tokens)


def unprefixed(tokens: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(tokens, 0, _PREFIX_LENGTH, b"")


def join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    return _join(*(each.fill_null(b"") for each in columns), separator=KEY_SEPARATOR)


def key_text(joined: bytes) -> str:
    return ", ".join(repr(part.decode(errors="replace")) for part in joined.split(KEY_SEPARATOR))


def count(tokens: pa.Array, feature_number: int) -> pa.Table:
    """Each distinct token, behind its feature's prefix, with its count."""
    values, counts = tokens.drop_null().value_counts().flatten()
    features = np.full(len(values), feature_number, np.int32)
    return pa.table(
        {"feature": features, "token": prefixed(values, feature_number), "count": counts}
    )


def hash_bytes(tokens: pa.Array) -> np.ndarray:
    """One byte for each token, none of which is empty. It need only spread them about evenly."""
    data, bounds = flat_bytes(tokens)
    return np.add.reduceat(_RANDOM_BYTES[data], bounds[:-1], dtype=np.uint8)


def add_up(counted: pa.Table) -> pa.Table:
    """With each token once."""
    tokens = counted["token"].combine_chunks().dictionary_encode()
    places = tokens.indices.to_numpy()
    features, counts = (np.zeros(len(tokens.dictionary), dtype) for dtype in (np.int32, np.int64))
    features[places] = counted["feature"].to_numpy()
    np.add.at(counts, places, counted["count"].to_numpy())
    return pa.table({"feature": features, "token": tokens.dictionary, "count": counts})


def by_feature(counted: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    features = counted["feature"].to_numpy()
    order = np.argsort(features, kind="stable")
    numbers, starts = np.unique(features[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        yield number, counted.take(rows)


def rank(counted: pa.Table, most: int) -> pa.Table:
    """The most frequent first, and ties in reverse byte order, as `tft.vocabulary` has them."""
    (rows,) = counted.combine_chunks().to_batches()  # which sorts faster than a table
    if most < rows.num_rows // 16:
        return counted.take(pc.select_k_unstable(rows, most, _RANKING))
    return counted.take(pc.sort_indices(rows, _RANKING)[:most])
