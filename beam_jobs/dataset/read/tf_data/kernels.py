"""Rows and windows in stored order, read by TensorFlow's own kernels, with no Python on the way."""

import math

import numpy as np
import tensorflow as tf

from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.opening import Data
from beam_jobs.dataset.read.records.parsing import LISTED_DTYPES
from beam_jobs.transforms.arrays.ranges import offsets

_READ_BUFFER_BYTES = 1 << 20
_PARSE_BYTES = 1 << 20  # small records are parsed in groups of about this size
_FEWEST_PARSED_TOGETHER = 4  # below this, grouping's copies cost more than it saves
_MOST_PARSED_TOGETHER = 256


def read(data: Data, start: int, shard: tuple[int, int]) -> tf.data.Dataset:
    """Of one local dataset. `shard` deals out the records."""
    layout, features = data.manifest.layout, data.manifest.features
    selected = layout.select(features, data.features)
    records = _records(data.datasets.first, data.split, start)
    # Raises if a shard loses whole records after it was checked.
    records = records.apply(tf.data.experimental.assert_cardinality(len(data) - start))
    if shard[1] > 1:
        records = records.shard(shard[1], shard[0])

    @tf.autograph.experimental.do_not_convert
    def parse(serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        return _parse(serialized, selected, data.batch_major and layout.has_lanes)

    stored = sum(feature.stored.size for feature in layout.element(features).values())
    loaded = sum(math.prod(feature.shape) for feature in selected.values())
    together = min(_PARSE_BYTES // (4 * max(stored, loaded)), _MOST_PARSED_TOGETHER)
    if together < _FEWEST_PARSED_TOGETHER:
        return records.map(parse).prefetch(2)
    return records.batch(together).map(parse).prefetch(1).unbatch()


def _records(dataset: Dataset, split: str, start: int) -> tf.data.Dataset:
    shards = dataset.manifest.split(split).shards
    bounds = offsets([shard.records for shard in shards])
    first = int(bounds[1:].searchsorted(start, "right"))
    paths = [dataset.path(shard.path) for shard in shards[first:]]
    if not paths:
        return tf.data.Dataset.from_tensor_slices(tf.zeros([0], tf.string))
    byte_offsets = np.zeros(len(paths), np.int64)
    if record := start - int(bounds[first]):
        index = read_index(dataset.path(shards[first].index), shards[first].index_sha256)
        reached, byte_offsets[0] = index.seek_point(record)
        record -= reached

    @tf.autograph.experimental.do_not_convert
    def read_file(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
        # Only this raw op can start in the middle of a file, and it works only inside a function.
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path[None],
            compression_type="GZIP" if dataset.manifest.compression == "gzip" else "",
            buffer_size=_READ_BUFFER_BYTES,
            byte_offsets=offset[None],
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    records = tf.data.Dataset.from_tensor_slices((paths, byte_offsets)).flat_map(read_file)
    return records.skip(record) if record else records


def _parse(
    serialized: tf.Tensor, element: dict[str, Feature], is_turned: bool
) -> dict[str, tf.Tensor]:
    """Parses one record, or a group of them."""
    group = [-1] * serialized.shape.rank
    time = len(group)  # the number of the time axis
    spec = {
        name: tf.io.FixedLenFeature(feature.stored.shape, feature.stored.dtype)
        if feature.stored.dtype in LISTED_DTYPES
        else tf.io.FixedLenFeature([], tf.string)
        for name, feature in element.items()
    }
    parsed = tf.io.parse_example(serialized, spec)
    for name, feature in element.items():
        values, stored, shape = parsed[name], feature.stored, feature.shape
        if stored.dtype not in LISTED_DTYPES:
            values = tf.reshape(tf.io.decode_raw(values, stored.dtype), (*group, *stored.shape))
        if is_turned and shape:
            axes = [*range(time), time + 1, time, *range(time + 2, values.shape.rank)]
            values, shape = tf.transpose(values, axes), (shape[1], shape[0], *shape[2:])
        if feature.is_stored_as_index:  # last, so that little is transposed
            values = tf.reshape(tf.one_hot(values, stored.depth), (*group, *shape))
        parsed[name] = tf.cast(values, tf.bool) if feature.dtype == "bool" else values
    return parsed
