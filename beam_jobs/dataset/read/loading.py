"""`load`: a dataset as a tf.data pipeline. It needs neither Beam nor tf.Transform."""

import pathlib
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.dataset.read import arguments
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.read.elements.source import Batch, Source
from beam_jobs.dataset.read.opening import Data
from beam_jobs.dataset.read.steps import Order, Steps
from beam_jobs.dataset.read.tf_data import callbacks, kernels
from beam_jobs.errors import JobError
from beam_jobs.storage import Path, Paths

_READ_TOGETHER_BYTES = 4 << 20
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
) -> tf.data.Dataset:
    """What `open` gives, as dicts of tensors; with `batch_size`, what its `batches` gives.

    Without `batch_size`:
        start: Skips this many elements without reading them.
        shard: `(i, n)` gives worker `i` of `n` its slice of every window's lanes, or every `n`-th
            element where there are no windows. `start` applies first.
    """
    cut = arguments.cut(edges, future, context=context, horizon=horizon, shift=shift, stride=stride)
    order, start = Order.of(shuffle, epoch, mix_shards), int(start)
    shard = arguments.rank_and_world(shard)
    datasets = Datasets(path, arguments.cache(cache, cache_gb))
    manifest = datasets.first.manifest
    are_records = batch_size is None and order.shuffle is None and not manifest.samples
    datasets.check_shards(split, skipped=start if are_records else 0)
    data = Data(datasets, split, features, batch_major, cut)
    if batch_size is not None or (manifest.layout.has_lanes and order.shuffle is not None):
        steps = data.batches(
            batch_size, shard=shard, start=start, drop_last=drop_last, **vars(order)
        )
        loaded = _batches(steps)
    elif drop_last and not manifest.layout.has_lanes:
        raise JobError("`drop_last` leaves out a short last batch: give a `batch_size` too.")
    else:
        loaded = _elements(data, order, start, shard, are_records)
    _refuse_fork()
    return loaded


def _batches(steps: Steps) -> tf.data.Dataset:
    whole, world = steps.size or 1, steps.shard[1]
    size = whole // world if steps.drop_last or len(steps.data) % whole == 0 else None
    like = steps[0] if steps else steps.data[:0]
    return callbacks.read(steps.__getitem__, len(steps), like, size)


def _elements(
    data: Data, order: Order, start: int, shard: tuple[int, int], are_records: bool
) -> tf.data.Dataset:
    """`are_records` if each is a record, and they come in stored order."""
    if not 0 <= start <= len(data):
        unit = "samples" if data.manifest.samples else "records"
        raise JobError(f"start={start} is outside the {len(data)} {unit} of {data.split!r}.")
    lanes, (first, *others) = data.manifest.layout.lanes(*shard), data.datasets.with_rows
    rank, world = (0, 1) if lanes else shard
    places = range(start + rank, len(data), world)
    # TensorFlow's parser cannot pass over the others' lanes.
    if are_records and storage.is_local(first.folder) and not (others or lanes):
        loaded = kernels.read(data, start, (rank, world))
    else:
        loaded = _in_groups(data.source(*shard), order, places).unbatch()
    return loaded.apply(tf.data.experimental.assert_cardinality(len(places)))


def _in_groups(source: Source, order: Order, places: range) -> tf.data.Dataset:
    element_at = order.over(source)

    def read(own: range) -> Batch:
        return source.take(element_at(np.arange(own.start, own.stop, own.step)))

    like = read(places[:1])
    size = sum(values.nbytes for values in like.values())
    together = min(_READ_TOGETHER_BYTES // (size + 1), source.most_prepared) or 1
    groups = -(-len(places) // together)
    return callbacks.read(lambda n: read(places[n * together :][:together]), groups, like, None)


def _refuse_fork() -> None:
    """TensorFlow has been at work by now, so if it has no threads, a fork has left them behind."""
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
