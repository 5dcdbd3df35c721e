"""`load`: a dataset as a tf.data pipeline. It needs neither Beam nor tf.Transform."""

import pathlib
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from beam_jobs import storage
from beam_jobs.dataset import shards
from beam_jobs.dataset.read.collection import Path, Paths
from beam_jobs.dataset.read.elements.cells import Batch, select_lanes
from beam_jobs.dataset.read.opening import Data, open_unchecked
from beam_jobs.dataset.read.steps import Order, rank_and_world
from beam_jobs.dataset.read.tf_data import callbacks, kernels
from beam_jobs.errors import JobError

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
    cut = {"context": context, "horizon": horizon, "shift": shift, "stride": stride}
    data = open_unchecked(
        path, split, features, batch_major, cache, cache_gb, edges=edges, future=future, **cut
    )
    order, start, shard = Order.of(shuffle, epoch, mix_shards), int(start), rank_and_world(shard)
    skipped = 0
    if batch_size is not None or (data.manifest.windows and order.shuffle is not None):
        steps = data.batches(
            batch_size, shard=shard, start=start, drop_last=drop_last, **vars(order)
        )
        whole = steps.size or 1
        size = whole // shard[1] if drop_last or len(data) % whole == 0 else None
        loaded = callbacks.read(
            steps.__getitem__, len(steps), steps[0] if steps else data[:0], size
        )
    elif drop_last and not data.manifest.windows:
        raise JobError("`drop_last` leaves out a short last batch: give a `batch_size` too.")
    else:
        loaded = _elements(data, order, start, shard)
        skipped = start if order.shuffle is None and not data.manifest.samples else 0
    for dataset in data.datasets:
        info = dataset.manifest.split(split)
        shards.check_shards(dataset.folder, split, info, min(skipped, info.records))
        skipped = max(skipped - info.records, 0)
    _refuse_fork()
    return loaded


def _elements(data: Data, order: Order, start: int, shard: tuple[int, int]) -> tf.data.Dataset:
    manifest, (first, *others) = data.manifest, data.datasets
    if not 0 <= start <= len(data):
        unit = "samples" if manifest.samples else "records"
        raise JobError(f"start={start} is outside the {len(data)} {unit} of {data.split!r}.")
    lanes = select_lanes(manifest, *shard)
    rank, world = (0, 1) if manifest.windows else shard
    places = range(start + rank, len(data), world)
    # TensorFlow's reader has only one order, and its parser cannot pass over the others' lanes.
    is_plain = order.shuffle is None and not (others or lanes or manifest.samples)
    if is_plain and storage.is_local(first.folder):
        loaded = kernels.read(data, start, (rank, world))
    else:
        source = data.source(lanes)
        element_at = order.over(source)
        like = source.take(element_at(np.array(places[:1], np.int64)))
        size = sum(values.nbytes for values in like.values())
        together = min(_READ_TOGETHER_BYTES // (size + 1), source.most_prepared) or 1

        def read(group: int) -> Batch:
            own = places[group * together : (group + 1) * together]
            return source.take(element_at(np.arange(own.start, own.stop, own.step)))

        loaded = callbacks.read(read, -(-len(places) // together), like, None).unbatch()
    return loaded.apply(tf.data.experimental.assert_cardinality(len(places)))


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
