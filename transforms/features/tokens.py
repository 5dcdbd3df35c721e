"""The tokens of text columns, counted with Arrow so that tf.Transform sees each once per block.

All features share one vocabulary analyzer and one lookup table, since each of those takes about a
second to set up. A prefix on every token tells the features apart.
"""

import pyarrow as pa
import pyarrow.compute as pc

PREFIX_LENGTH = 6


def prefix(feature_number: int) -> bytes:
    return b"%0*d" % (PREFIX_LENGTH, feature_number)


def split_tokens(text: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """The non-empty tokens of multi-hot values, and the row of each."""
    lists = pc.split_pattern(text, separator.encode())
    tokens = pc.list_flatten(lists)
    is_token = pc.greater(pc.binary_length(tokens), 0)
    return tokens.filter(is_token), pc.list_parent_indices(lists).filter(is_token)


def count_tokens(tokens: pa.Array, feature_number: int) -> pa.Table:
    """Each distinct token behind its feature's prefix, with its count."""
    counted = tokens.drop_null().value_counts()
    marks = [pa.scalar(mark, pa.large_binary()) for mark in (prefix(feature_number), b"")]
    prefixed = pc.binary_join_element_wise(marks[0], counted.field("values"), marks[1])
    return pa.table({"token": prefixed, "count": counted.field("counts")})
