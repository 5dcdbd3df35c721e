"""Vocabularies as graph code: learning them with tf.Transform, and looking text up in them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_transform as tft

from transforms.features import tokens
from transforms.features.specs import MISSING_TEXT, FeatureSpec

ANALYZER_FILE = "tokens"
_UNKNOWN = -1


def rank_tokens(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """A preprocessing_fn over `tokens.count_tokens` that leaves the ranking among its assets."""
    ranking = tft.vocabulary(
        inputs["token"],
        weights=inputs["count"],
        store_frequency=True,
        vocab_filename=ANALYZER_FILE,
        file_format="tfrecord_gzip",  # the text format drops empty tokens and those with line ends
    )
    return {"ranking": tf.fill(tf.shape(inputs["token"]), ranking)}


def read_ranking(path: str) -> dict[bytes, list[tuple[bytes, int]]]:
    """The tokens and counts that `rank_tokens` wrote, by prefix, most frequent first."""
    ranked = defaultdict(list)
    for entries in tf.data.TFRecordDataset(path, "GZIP").batch(1 << 16).as_numpy_iterator():
        for entry in entries:
            count, _, token = entry.partition(b" ")
            prefix, token = token[: tokens.PREFIX_LENGTH], token[tokens.PREFIX_LENGTH :]
            ranked[prefix].append((token, int(count)))
    return ranked


def build_table(specs: Sequence[FeatureSpec]) -> tf.lookup.StaticHashTable:
    """Maps each feature's prefixed tokens to their slots, and missing text to its depth."""
    keys: list[bytes] = []
    slots: list[int] = []
    for number, spec in enumerate(specs):
        if spec.vocabulary is not None:
            keys += map(tokens.prefix(number).__add__, (*spec.vocabulary, MISSING_TEXT))
            slots += [*range(len(spec.vocabulary)), spec.depth]
    initializer = tf.lookup.KeyValueTensorInitializer(
        np.array(keys, object), np.array(slots, np.int64), tf.string, tf.int64
    )
    return tf.lookup.StaticHashTable(initializer, _UNKNOWN)


def look_up(
    text: tf.Tensor, table: tf.lookup.StaticHashTable, number: int, spec: FeatureSpec
) -> tf.Tensor:
    """Each value's slot. Without buckets an unknown value is, like a missing one, the depth."""
    slots = table.lookup(tf.add(tokens.prefix(number), text))
    unknown = tf.constant(spec.depth - spec.oov_buckets, tf.int64)
    if spec.oov_buckets > 1:
        unknown += tf.strings.to_hash_bucket_fast(text, spec.oov_buckets)
    return tf.where(slots < 0, unknown, slots)


def multi_hot(
    text: tf.Tensor, table: tf.lookup.StaticHashTable, number: int, spec: FeatureSpec
) -> tf.Tensor:
    """`[batch]` separated tokens to `[batch, depth]` zeros and ones."""
    split = tf.raw_ops.StringSplitV2(
        input=tf.where(text == MISSING_TEXT, b"", text), sep=spec.separator
    )
    slots = tf.where(
        split.values == b"", np.int64(spec.depth), look_up(split.values, table, number, spec)
    )
    cells = tf.stack([split.indices[:, 0], slots], axis=1)
    shape = tf.stack([tf.size(text, tf.int64), spec.depth + 1])
    counts = tf.scatter_nd(cells, tf.ones_like(slots, tf.float32), shape)
    return tf.minimum(counts[:, : spec.depth], 1.0)
