"""Counts and ranks the tokens of vocabularies with Arrow, and spells them for a lookup table.

All features share one table of counts, and most share one lookup table. A prefix on every token
tells them apart.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.hashing import mix
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings import columns
from beam_jobs.transforms.encodings.specs import FeatureSpec, Specs

# A vocabulary file has a token on each line, so these bytes are spelled otherwise in it.
ESCAPES = ((rb"\\", rb"\\\\"), (rb"\n", rb"\\n"), (rb"\r", rb"\\r"))

_PREFIX_LENGTH = 6
_SHARED_FILE = "beam_jobs.shared.txt"  # with a dot, which no `vocab_filename` can have
_MOST_LISTINGS = 64  # the graph needs none, and each is a durable write or an upload
_RANDOM_BYTES = mix(np.arange(256)).astype(np.uint8)
_RANKING = [("count", "descending"), ("token", "descending")]
_SCHEMA = pa.schema({"feature": pa.int32(), "token": pa.large_binary(), "count": pa.int64()})


def prefix(feature_number: int) -> bytes:
    return b"%0*d" % (_PREFIX_LENGTH, feature_number)


def _between(before: bytes, tokens: pa.Array, after: bytes = b"") -> pa.Array:
    first, last, nothing = (pa.scalar(part, pa.large_binary()) for part in (before, after, b""))
    return pc.binary_join_element_wise(first, tokens, last, nothing)


def count(table: pa.Table, spec: FeatureSpec, feature_number: int) -> pa.Table:
    """A feature's tokens in a table of rows, behind the feature's prefix, with their counts."""
    text = columns.text(table, spec)
    if spec.fill == "previous" and (carried := columns.find_missing(table, spec)) is not None:
        text = text.filter(~carried.ravel())
    values, places = columns.distinct(text.drop_null())
    tokens, counts = spec.count_tokens(values, np.bincount(places, minlength=len(values)))
    features = np.full(len(tokens), feature_number, np.int32)
    return pa.table([features, _between(prefix(feature_number), tokens), counts], _SCHEMA)


def hash_bytes(tokens: pa.Array) -> np.ndarray:
    """One byte for each token, none of which is empty. It need only spread them about evenly."""
    data, bounds = flat_bytes(tokens)
    return np.add.reduceat(_RANDOM_BYTES[data], bounds[:-1], dtype=np.uint8)


def concatenate(counts: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables([_SCHEMA.empty_table(), *counts]).combine_chunks()


def add_up(counts: Sequence[pa.Table]) -> pa.Table:
    """The counts of several tables, with each token once."""
    counted = concatenate(counts)
    tokens = counted["token"].combine_chunks().dictionary_encode()
    places = tokens.indices.to_numpy()
    features, sums = (np.zeros(len(tokens.dictionary), dtype) for dtype in (np.int32, np.int64))
    features[places] = counted["feature"].to_numpy()
    np.add.at(sums, places, counted["count"].to_numpy())
    return pa.table([features, tokens.dictionary, sums], _SCHEMA)


def by_feature(counted: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    features = counted["feature"].to_numpy()
    order = np.argsort(features, kind="stable")
    numbers, starts = np.unique(features[order], return_index=True)
    for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        yield number, counted.take(rows)


def kept_count(counted: pa.Table, spec: FeatureSpec) -> int:
    """How many of a feature's tokens `min_count`, `top_k` and `capacity` let in."""
    frequent = int((counted["count"].to_numpy() >= (spec.min_count or 0)).sum())
    return min(frequent, spec.top_k or spec.capacity or frequent)


def rank(counted: pa.Table, most: int) -> pa.Table:
    """The most frequent first, and ties in reverse byte order, as `tft.vocabulary` has them."""
    if not most:
        return counted[:0]
    (rows,) = counted.combine_chunks().to_batches()  # which sorts faster than a table
    if most < rows.num_rows // 16:
        return counted.take(pc.select_k_unstable(rows, most, _RANKING))
    return counted.take(pc.sort_indices(rows, _RANKING)[:most])


def tokens_of(counted: pa.Table) -> list[bytes]:
    tokens = pc.binary_replace_slice(counted["token"], 0, _PREFIX_LENGTH, b"")
    return tokens.to_numpy(zero_copy_only=False).tolist()


def lookup_files(specs: Specs, has_series_keys: bool) -> dict[str, list[int]]:
    """The numbers of the features in each vocabulary file. The series keys count as one more.

    A table costs much to trace, so features share one. But a vocabulary that may grow has its own
    file, which a later day replaces without moving the lines of any other.
    """
    files: dict[str, list[int]] = {}
    for number, spec in enumerate(specs):
        if spec.has_vocabulary:
            own = own_files(number)[0] if spec.capacity else _SHARED_FILE
            files.setdefault(own, []).append(number)
    if has_series_keys:
        files.setdefault(_SHARED_FILE, []).append(len(specs))
    return files


def lines(tokens: pa.Array, feature_number: int) -> bytes:
    """A feature's part of a vocabulary file. It ends with a line that no token matches, since
    TensorFlow takes no empty file.
    """
    if np.isin(flat_bytes(tokens)[0], list(b"\\\n\r"), kind="table").any():
        for pattern, spelling in ESCAPES:
            tokens = pc.replace_substring_regex(tokens, pattern, spelling)
    own = prefix(feature_number)
    return flat_bytes(_between(own, tokens, b"\n"))[0].tobytes() + b"end %b\n" % own


def listing_files(specs: Specs) -> dict[int, str]:
    """For each feature that has one, the file that tf.Transform's `vocabulary_by_name` reads."""
    numbers = [n for n, spec in enumerate(specs) if spec.has_vocabulary and "/" not in spec.name]
    return {n: own_files(n)[1] for n in numbers if len(numbers) <= _MOST_LISTINGS}


def own_files(feature_number: int) -> tuple[str, str]:
    """The names of a feature's own files, if it has any: for its lookup table, and its listing."""
    return f"beam_jobs.{feature_number}.txt", f"beam_jobs.{feature_number}.tfrecord.gz"
