"""`load`: a dataset as a tf.data pipeline. It needs TensorFlow and NumPy, and nothing else."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Feature, Manifest, Shard, describe
from beam_jobs.dataset.read import shards
from beam_jobs.errors import JobError, suggest

_READ_BUFFER_BYTES = 1 << 20
_PARSE_BYTES = 1 << 20  # small records are parsed in groups of about this size
_FEWEST_PARSED_TOGETHER = 4  # below this, grouping's copies cost more than it saves
_MOST_PARSED_TOGETHER = 256


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_major: bool = False,
    start: int = 0,
    shard: tuple[int, int] = (0, 1),
    features: Iterable[str] | None = None,
) -> tf.data.Dataset:
    """The records of a split, in stored order, as dicts of tensors with static shapes.

    Args:
        batch_major: Gives windows as `[batch, time, ...]`, which is what Keras expects.
        start: Skips this many records without reading them.
        shard: `(i, n)` gives worker `i` of `n` its slice of every window's lanes, or every `n`-th
            row where there are no windows. `start` applies first.
        features: Names to load. `example_id`, `reset`, `valid` and `window` always come along.
    """
    folder = storage.absolute(path)
    manifest = describe(folder)
    info = manifest.split(split)
    start = int(start)
    if not 0 <= start <= info.records:
        raise JobError(f"start={start} is outside the {info.records} records of {split!r}.")
    lanes = _lanes(manifest, *shard)
    selected = _select(manifest, features)
    shards.check_shards(folder, split, info, start)

    records = _records(folder, info.shards, manifest.compression, start)
    # Raises if a shard loses whole records after the check above.
    records = records.apply(tf.data.experimental.assert_cardinality(info.records - start))
    count = info.records - start
    if not manifest.windows and shard[1] > 1:
        records = records.shard(shard[1], shard[0])
        count = len(range(shard[0], count, shard[1]))

    @tf.autograph.experimental.do_not_convert
    def parse(serialized: tf.Tensor) -> dict[str, tf.Tensor]:
        return _parse(serialized, manifest, selected, lanes, batch_major)

    together = _group_size(manifest, selected)
    if together < _FEWEST_PARSED_TOGETHER:
        parsed = records.map(parse).prefetch(2)
    else:
        parsed = records.batch(together).map(parse).prefetch(1).unbatch()
    return parsed.apply(tf.data.experimental.assert_cardinality(count))


def _lanes(manifest: Manifest, worker: int, workers: int) -> slice:
    if not 0 <= worker < workers:
        raise JobError(f"shard=({worker}, {workers}) must be (i, n) with 0 <= i < n.")
    if manifest.windows is None:
        return slice(None)
    width, rest = divmod(manifest.windows.batch_size, workers)
    if rest:
        raise JobError(
            f"{workers} workers cannot share the {manifest.windows.batch_size} lanes equally; "
            "batch_size must be a multiple of their number."
        )
    return slice(worker * width, (worker + 1) * width) if workers > 1 else slice(None)


def _select(manifest: Manifest, names: Iterable[str] | None) -> dict[str, Feature]:
    everything = manifest.cell_features
    if names is None:
        return everything
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if name not in everything and not (name == "window" and manifest.windows):
            raise JobError(f"There is no feature {name!r}. {suggest(name, manifest.features)}")
    return {n: f for n, f in everything.items() if n in wanted or n not in manifest.features}


def _group_size(manifest: Manifest, selected: dict[str, Feature]) -> int:
    stored = sum(feature.stored.size for feature in manifest.features.values())
    loaded = sum(np.prod(feature.shape) for feature in selected.values())
    record_bytes = 4 * max(stored, loaded) * np.prod(manifest.cell_shape)
    return int(np.clip(_PARSE_BYTES // record_bytes, 1, _MOST_PARSED_TOGETHER))


def _records(folder: str, listed: Sequence[Shard], compression: str, start: int) -> tf.data.Dataset:
    first, record = shards.locate(listed, start)
    paths = [storage.join(folder, shard.path) for shard in listed[first:]]
    if not paths:
        return tf.data.Dataset.from_tensor_slices(tf.zeros([0], tf.string))
    offsets = np.zeros(len(paths), np.int64)
    if record:
        point = read_index(storage.join(folder, listed[first].index)).seek_point(record)
        offsets[0], record = point.offset, record - point.record
    if storage.is_known_to_tensorflow(folder):
        files = tf.data.Dataset.from_tensor_slices((paths, offsets))
    else:
        signature = (tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64))
        files = tf.data.Dataset.from_generator(
            lambda: _local_copies(paths, offsets), output_signature=signature
        )

    @tf.autograph.experimental.do_not_convert
    def read(path: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
        # Only this raw op can start in the middle of a file, and it works only inside a function.
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path[None],
            compression_type="GZIP" if compression == "gzip" else "",
            buffer_size=_READ_BUFFER_BYTES,
            byte_offsets=offset[None],
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    records = files.flat_map(read)
    return records.skip(record) if record else records


def _local_copies(paths: Sequence[str], offsets: np.ndarray) -> Iterator[tuple[str, int]]:
    """Downloads one shard at a time, from a store that TensorFlow cannot read."""
    for path, offset in zip(paths, offsets, strict=True):
        with tempfile.NamedTemporaryFile(prefix="beam-jobs-") as copy:
            with storage.open_file(path) as original:
                shutil.copyfileobj(original, copy, 1 << 24)
            copy.flush()
            yield copy.name, offset


def _parse(
    serialized: tf.Tensor,
    manifest: Manifest,
    selected: dict[str, Feature],
    lanes: slice,
    batch_major: bool,
) -> dict[str, tf.Tensor]:
    """Parses one record, or a group of them."""
    cells, group = manifest.cell_shape, [-1] * serialized.shape.rank
    time = len(group)  # the number of the time axis
    spec = {}
    for name, feature in selected.items():
        if feature.stored.dtype in ("uint8", "float64"):
            spec[name] = tf.io.FixedLenFeature([], tf.string)
        else:
            spec[name] = tf.io.FixedLenFeature(cells + feature.stored.shape, feature.stored.dtype)
    if manifest.windows:
        spec["window"] = tf.io.FixedLenFeature([], tf.int64)
    parsed = tf.io.parse_example(serialized, spec)
    for name, feature in selected.items():
        values, stored = parsed[name], feature.stored
        if stored.dtype in ("uint8", "float64"):
            values = tf.reshape(
                tf.io.decode_raw(values, stored.dtype), (*group, *cells, *stored.shape)
            )
        if lanes != slice(None):
            values = values[(slice(None),) * (time + 1) + (lanes,)]
        if batch_major and cells:
            axes = [*range(time), time + 1, time, *range(time + 2, values.shape.rank)]
            values = tf.transpose(values, axes)
        if feature.is_stored_as_index:  # last, so that only what is kept is expanded
            leading = (*group, *values.shape[time : time + len(cells)])
            values = tf.reshape(tf.one_hot(values, stored.depth), (*leading, *feature.shape))
        parsed[name] = tf.cast(values, tf.bool) if feature.dtype == "bool" else values
    return parsed
