"""`load`: a dataset as a tf.data pipeline. It needs neither Beam nor tf.Transform."""

import atexit
import math
import os
import pathlib
import threading
import time
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from beam_jobs import limits, storage
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.layouts.elements import Batch, ElementSource
from beam_jobs.dataset.manifest import Feature
from beam_jobs.dataset.read import arguments
from beam_jobs.dataset.read.batches import Batches, EpochOrder
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.read.opening import Data
from beam_jobs.dataset.records.parsing import LISTED_DTYPES, pixel_scaling
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import JobError
from beam_jobs.storage import Path, Paths
from beam_jobs.transforms.arrays.ranges import offsets

_READ_TOGETHER_BYTES = 4 << 20
_READ_BUFFER_BYTES = 1 << 20
_PARSE_BYTES = 1 << 20  # small records are parsed in groups of about this size
_FEWEST_PARSED_TOGETHER = 4  # below this, grouping's copies cost more than it saves
_MOST_PARSED_TOGETHER = 256
_QUIET_SECONDS = 0.1
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags in Linux


def load(
    path: Paths,
    split: str = "train",
    *,
    batch_major: bool = False,
    start: int = 0,
    shard: tuple[int, int] = (0, 1),
    features: Iterable[str] | None = None,
    batch_size: int | None = None,
    shuffle: int | None = None,
    epoch: int = 0,
    drop_last: bool = False,
    mix_shards: int | None = None,
    cache: Path | None = None,
    cache_gb: float = 50,
    context: int | None = None,
    horizon: int | None = None,
    shift: int | None = None,
    stride: int | None = None,
    edges: str | None = None,
    future: Iterable[str] | None = None,
    known: Iterable[str] | None = None,
    history: Paths | None = None,
) -> tf.data.Dataset:
    """What `open` gives, as dicts of tensors; with `batch_size`, what its `batches` gives.

    Without `batch_size`:
        start: Skips this many elements without reading them.
        shard: `(i, n)` gives worker `i` of `n` its slice of every window's lanes, or every `n`-th
            element where there are no windows. `start` applies first.
    """
    cut = arguments.cut(
        edges, future, known, context=context, horizon=horizon, shift=shift, stride=stride
    )
    order, start = EpochOrder.of(shuffle, epoch, mix_shards), int(start)
    shard = arguments.rank_and_world(shard)
    datasets = Datasets(path, arguments.cache(cache, cache_gb), history)
    layout = datasets.first.manifest.layout
    are_records = batch_size is None and order.shuffle is None and layout.elements_are_records
    datasets.check_shards(split, skipped=start if are_records else 0)
    data = Data(datasets, split, features, batch_major, cut)
    if batch_size is not None or (layout.has_lanes and order.shuffle is not None):
        steps = data.batches(
            batch_size, shard=shard, start=start, drop_last=drop_last, **vars(order)
        )
        loaded = _batches(steps)
    elif drop_last and not layout.has_lanes:
        raise JobError("`drop_last` leaves out a short last batch: give a `batch_size` too.")
    else:
        loaded = _elements(data, order, start, shard, are_records)
    _refuse_fork()
    return loaded


def _batches(steps: Batches) -> tf.data.Dataset:
    whole, world = steps.size or 1, steps.shard[1]
    size = whole // world if steps.drop_last or len(steps.data) % whole == 0 else None
    like = steps[0] if steps else steps.data.source(0, 1).take(np.arange(0))
    return _from_python(steps.__getitem__, len(steps), like, size)


def _elements(
    data: Data, order: EpochOrder, start: int, shard: tuple[int, int], are_records: bool
) -> tf.data.Dataset:
    """One worker's elements from `start` on, as a tf.data.Dataset.

    `are_records` says that each is a record, and that they come in stored order.
    """
    if not 0 <= start <= len(data):
        unit = data.manifest.layout.name
        raise JobError(f"start={start} is outside the {len(data)} {unit} of {data.split!r}.")
    lanes, (first, *others) = data.manifest.layout.lanes(*shard), data.datasets.with_rows
    rank, world = (0, 1) if lanes else shard
    places = range(start + rank, len(data), world)
    # TensorFlow's parser cannot pass over the others' lanes.
    if are_records and storage.is_local(first.folder) and not (others or lanes):
        loaded = _from_kernels(data, start, (rank, world))
    else:
        loaded = _in_groups(data.source(*shard), order, places).unbatch()
    return loaded.apply(tf.data.experimental.assert_cardinality(len(places)))


def _in_groups(source: ElementSource, order: EpochOrder, places: range) -> tf.data.Dataset:
    element_at = order.over(source)

    def read(own: range) -> Batch:
        return source.take(element_at(np.arange(own.start, own.stop, own.step)))

    like = read(places[:1])
    size = sum(values.nbytes for values in like.values()) + _text_bytes(like)
    together = min(_READ_TOGETHER_BYTES // (size + 1), source.most_prepared) or 1
    groups = -(-len(places) // together)
    return _from_python(lambda n: read(places[n * together :][:together]), groups, like, None)


def _text_bytes(batch: Batch) -> int:
    """The bytes that the text of a batch takes as tensors.

    Cells of an array share a string that repeats, but each cell of a tensor has a copy.
    """
    return sum(sum(map(len, values.flat)) for values in batch.values() if values.dtype.hasobject)


def _checked(batch: Batch) -> Batch:
    if (size := _text_bytes(batch)) > limits.LOADED_BYTES:
        raise JobError(
            f"As tensors, a batch's text would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{limits.LOADED_BYTES >> 30} GiB. Leave long strings out with `features`, or use "
            "`beam_jobs.open`, which holds a repeated string once."
        )
    return batch


def _refuse_fork() -> None:
    """Raises if this process was forked after TensorFlow had started.

    TensorFlow has been at work by now, so if it has no threads, a fork has left them behind.
    """
    try:
        process = pathlib.Path("/proc/self")
        flags = int((process / "stat").read_bytes().rpartition(b")")[2].split()[6])
        threads = (path.read_bytes() for path in process.glob("task/*/comm"))
        is_dead = flags & _FORKED_WITHOUT_EXEC and not any(n.startswith(b"tf_") for n in threads)
    except OSError:  # only Linux tells
        return
    if is_dead:
        raise JobError(
            "This process was forked after TensorFlow had started, so `load` would hang. In a "
            "DataLoader's worker, use `beam_jobs.open`, which gives the same without TensorFlow."
        )


class _Activity:
    """Lets TensorFlow's threads run out of work before Python ends.

    Python stops a thread that is inside it by then, and an iterator that is left half read would
    wait for that thread for ever.
    """

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._last_end, self._is_closing = 0.0, False

    def begin(self) -> None:
        self._threads.add(threading.get_ident())
        if self._is_closing:
            raise StopIteration

    def end(self) -> None:
        self._last_end = time.monotonic()
        self._threads.discard(threading.get_ident())

    def close(self) -> None:
        self._is_closing = True
        if self._last_end:  # a thread may be about to begin
            self._last_end = time.monotonic()
        while self._threads or time.monotonic() < self._last_end + _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS)


_activity = _Activity()
atexit.register(_activity.close)
os.register_at_fork(after_in_child=_activity._threads.clear)


def _from_python(
    batch_at: Callable[[int], Batch], count: int, like: Batch, size: int | None
) -> tf.data.Dataset:
    """The batches from 0 to `count`. Unlike a generator's, its iterator can be checkpointed.

    `like` is the first, read outside TensorFlow so that a failure keeps its type.
    """
    dtypes = [tf.as_dtype(values.dtype) for values in _checked(like).values()]

    def read_in_order(number: np.ndarray) -> list[np.ndarray]:
        try:
            _activity.begin()
            batch = _checked(batch_at(int(number)))
        finally:
            _activity.end()
        return [batch[name] for name in like]

    @tf.autograph.experimental.do_not_convert
    def tensors(number: tf.Tensor) -> dict[str, tf.Tensor]:
        values = tf.numpy_function(read_in_order, [number], dtypes, stateful=False)
        return {
            name: tf.ensure_shape(each, (size, *like[name].shape[1:]))
            for name, each in zip(like, tf.nest.flatten(values), strict=True)
        }

    return tf.data.Dataset.range(count).map(tensors).prefetch(2)


def _from_kernels(data: Data, start: int, shard: tuple[int, int]) -> tf.data.Dataset:
    """The records of one local dataset in stored order, read with no Python on the way."""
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
        if stored.divisor:  # in float32, TensorFlow's shortcut for a division would round apart
            values = tf.cast(values, tf.float64) / stored.divisor
        if stored.scaling:
            centre, unit = pixel_scaling(stored.scaling)
            values = tf.cast(values, tf.float64)
            values = (values[..., :-1] - centre) / unit * values[..., -1:]
            values = tf.reshape(values, (*group, *shape))
        parsed[name] = tf.cast(values, feature.dtype)
    return parsed
