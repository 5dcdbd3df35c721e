"""Rows and windows in stored order, read by TensorFlow's own kernels, with no Python on the way."""

import numpy as np
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.dataset import shards
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.cells import select_features
from beam_jobs.dataset.read.opening import Data
from beam_jobs.dataset.read.records.parsing import LISTED_DTYPES

_READ_BUFFER_BYTES = 1 << 20
_PARSE_BYTES = 1 << 20  # small records are parsed in groups of about this size
_FEWEST_PARSED_TOGETHER = 4  # below this, grouping's copies cost more than it saves
_MOST_PARSED_TOGETHER = 256


def read(data: Data, start: int, shard: tuple[int, int]) -> tf.data.Dataset:
    """Of one local dataset. `shard` deals out the records."""
    manifest, selected = data.manifest, select_features(data.manifest, data.features)
    records = _records(data.datasets[0], data.split, start)
    # Raises if a shard loses whole records after it was checked.
    records = records.apply(tf.data.experimental.assert_cardinality(len(data) - start))
    if shard[1] > 1:
        records = records.shard(shard[1], shard[0])

    @tf.autograph.experimental.do_not_convert
    def parse(serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        return _parse(serialized, manifest, selected, data.batch_major)

    together = _group_size(manifest, selected)
    if together < _FEWEST_PARSED_TOGETHER:
        return records.map(parse).prefetch(2)
    return records.batch(together).map(parse).prefetch(1).unbatch()


def _group_size(manifest: Manifest, selected: dict[str, Feature]) -> int:
    stored = sum(feature.stored.size for feature in manifest.features.values())
    loaded = sum(np.prod(feature.shape) for feature in selected.values())
    record_bytes = 4 * max(stored, loaded) * np.prod(manifest.cell_shape)
    return int(np.clip(_PARSE_BYTES // record_bytes, 1, _MOST_PARSED_TOGETHER))


def _records(dataset: Dataset, split: str, start: int) -> tf.data.Dataset:
    listed = dataset.manifest.split(split).shards
    first, record = shards.locate(listed, start)
    paths = [storage.join(dataset.folder, shard.path) for shard in listed[first:]]
    if not paths:
        return tf.data.Dataset.from_tensor_slices(tf.zeros([0], tf.string))
    offsets = np.zeros(len(paths), np.int64)
    if record:
        shard = listed[first]
        index = read_index(storage.join(dataset.folder, shard.index), shard.index_sha256)
        reached, offsets[0] = index.seek_point(record)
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

    records = tf.data.Dataset.from_tensor_slices((paths, offsets)).flat_map(read_file)
    return records.skip(record) if record else records


def _parse(
    serialized: tf.Tensor,
    manifest: Manifest,
    selected: dict[str, Feature],
    batch_major: bool,
) -> dict[str, tf.Tensor]:
    """Parses one record, or a group of them."""
    cells, group = manifest.cell_shape, [-1] * serialized.shape.rank
    time = len(group)  # the number of the time axis
    spec = {}
    for name, feature in selected.items():
        if feature.stored.dtype not in LISTED_DTYPES:
            spec[name] = tf.io.FixedLenFeature([], tf.string)
        else:
            spec[name] = tf.io.FixedLenFeature(cells + feature.stored.shape, feature.stored.dtype)
    spec |= dict.fromkeys(manifest.layout.counters, tf.io.FixedLenFeature([], tf.int64))
    parsed = tf.io.parse_example(serialized, spec)
    for name, feature in selected.items():
        values, stored = parsed[name], feature.stored
        if stored.dtype not in LISTED_DTYPES:
            values = tf.reshape(
                tf.io.decode_raw(values, stored.dtype), (*group, *cells, *stored.shape)
            )
        if batch_major and cells:
            axes = [*range(time), time + 1, time, *range(time + 2, values.shape.rank)]
            values = tf.transpose(values, axes)
        if feature.is_stored_as_index:  # last, so that little is transposed
            leading = (*group, *values.shape[time : time + len(cells)])
            values = tf.reshape(tf.one_hot(values, stored.depth), (*leading, *feature.shape))
        parsed[name] = tf.cast(values, tf.bool) if feature.dtype == "bool" else values
    return parsed
