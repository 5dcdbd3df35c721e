"""`open`: a dataset as NumPy arrays, for any trainer. It needs no TensorFlow."""

import functools
import html
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.layouts.elements import Batch, ElementSource, element
from beam_jobs.dataset.read import arguments
from beam_jobs.dataset.read.arguments import integers, rank_and_world, untracked, whole_number
from beam_jobs.dataset.read.batches import Batches, EpochOrder, Planner
from beam_jobs.dataset.read.chain import Chain
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.records.cache import GB
from beam_jobs.storage import Path, Paths

if TYPE_CHECKING:
    from beam_jobs.api.serving import Serving

_ITERATED_TOGETHER = 64


def open(
    path: Paths,
    split: str = "train",
    features: Iterable[str] | None = None,
    batch_major: bool = False,
    cache: Path | None = None,
    cache_gb: float = 50,
    *,
    context: int | None = None,
    horizon: int | None = None,
    shift: int | None = None,
    stride: int | None = None,
    edges: str | None = None,
    future: Iterable[str] | None = None,
    known: Iterable[str] | None = None,
    history: Paths | None = None,
) -> "Data":
    """The rows, windows or samples of a split, by index or in batches.

    Args:
        path: A dataset's folder or URL; or a list or glob of datasets with one transform.
        features: Names to read. The id and the flags always come along.
        batch_major: Gives windows as `[batch, time, ...]`.
        cache: A local folder for the shards of a remote dataset, of at most `cache_gb`.
        context, horizon, shift, stride, edges, future, known: Replace those of the job's `samples`.
        history: The days before `path`. Samples take rows from them, but all end in `path`.
    """
    cut = arguments.cut(
        edges, future, known, context=context, horizon=horizon, shift=shift, stride=stride
    )
    datasets = Datasets(path, arguments.cache(cache, cache_gb), history)
    datasets.check_shards(split)
    return Data(datasets, split, features, batch_major, cut)


class Data:
    """What `open` gives. It holds no position, so threads and processes can share it."""

    def __init__(
        self,
        datasets: Datasets,
        split: str,
        features: Iterable[str] | None = None,
        batch_major: bool = False,
        cut: dict[str, Any] | None = None,
    ) -> None:
        self.datasets, self.manifest, self.split = datasets, datasets.first.manifest, split
        self.features, self.batch_major = arguments.names(features), bool(batch_major)
        self._cut = cut or {}
        self._sources = self._open_sources(lanes=None)
        self._source = self._chained(self._sources)
        self._planner = Planner(self._source, np.asarray, len(self._source), share=1)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """One element; or for a list, an array or a slice, those elements stacked."""
        count = len(self)
        indices = (
            np.arange(*index.indices(count)) if isinstance(index, slice) else np.asarray(index)
        )
        flat = integers(indices, "An index")
        for wrong in flat[(flat < -count) | (flat >= count)][:1]:
            raise IndexError(f"{self.split!r} has {count:,} elements, from 0; not {wrong}.")
        if not indices.ndim:
            return element(self._planner.read(int(flat[0]) % count), 0)
        batch = self._source.take(flat.astype(np.int64) % max(count, 1))
        return {name: each.reshape(indices.shape + each.shape[1:]) for name, each in batch.items()}

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The elements at `indices` as a list, as PyTorch's DataLoader asks for a batch."""
        batch = self[indices]
        return [element(batch, place) for place in range(len(indices))]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        together = max(min(self._source.most_prepared, _ITERATED_TOGETHER), 1)
        for first in range(0, len(self), together):
            yield from self.__getitems__(range(len(self))[first : first + together])

    def batches(
        self,
        batch_size: int | None = None,
        *,
        shuffle: int | None = None,
        epoch: int = 0,
        shard: tuple[int, int] = (0, 1),
        start: int = 0,
        drop_last: bool = False,
        mix_shards: int | None = None,
    ) -> Batches:
        """One epoch's steps. Windows are steps already, and take neither a size nor `shuffle`.

        Args:
            batch_size: Of the global batch, which is the same for any number of ranks.
            shuffle: A seed. With `epoch` and the length of the data, it decides the order.
            shard: `(rank, world)` gives a rank its part of each global batch, or its lanes.
            start: Leaves out this many steps, without reading them.
            drop_last: Leaves out a short last batch.
            mix_shards: Shuffles within this many shards at a time, in a shuffled order of shards.
        """
        order = EpochOrder.of(shuffle, epoch, mix_shards)
        size = None if batch_size is None else whole_number("batch_size", batch_size, least=1)
        first = whole_number("start", start)
        steps = Batches(self, size, order, rank_and_world(shard), first, bool(drop_last))
        self._warn_of_thrashing(order)
        return steps

    def decode(self, name: str, values: Any, series_id: Any = None) -> Any:
        """Loaded values of a feature, or a model's outputs for it, in raw units or as text."""
        return self.datasets.decoders.decode(name, untracked(values), untracked(series_id))

    def series_keys(self, ids: Any) -> list[tuple[str, ...]]:
        """For each `series_id`, the values of the job's `series_by` columns."""
        flat = integers(np.asarray(untracked(ids)), "A series_id")
        return self.datasets.series.keys(flat.astype(np.int64))

    def latest(self, future: Any = None) -> Batch:
        """One batch with the last rows of each key, to forecast past the end.

        Args:
            future: A table with the key, the time and the `known` columns of the horizon.
        """
        return self._serving.latest(future)

    def prepare(self, rows: Any, future: Any = None, join: Any = None) -> Batch:
        """A model's input from raw rows, made as in training.

        With `samples` it is what `latest` would give if `rows` were the job's whole input. Other
        datasets give a batch of all rows. `example_id` is a row's place in `rows`.

        Args:
            rows: A table or a dict of columns, as `run` takes them, in any order.
            future: As for `latest`.
            join: Tables in place of the job's side files: a list, or a dict by the files' names.
        """
        return self._serving.prepare(rows, future, join)

    def source(self, rank: int, world: int) -> ElementSource:
        """The elements as one worker reads them: of windows, only its own lanes."""
        lanes = self.manifest.layout.lanes(rank, world)
        return self._source if lanes is None else self._chained(self._open_sources(lanes))

    def __repr__(self) -> str:
        folders = self.datasets.folders
        given: dict[str, Any] = {"features": self.features, "batch_major": self.batch_major}
        if cache := self.datasets.cache:
            given |= {"cache": cache.folder, "cache_gb": cache.most_bytes / GB}
        if self.datasets.history is not None:
            given["history"] = self.datasets.history
        named = ", ".join(f"{name}={value!r}" for name, value in (given | self._cut).items())
        path = folders if len(folders) > 1 else folders[0]
        return f"beam_jobs.open({path!r}, {self.split!r}, {named})"

    def _repr_html_(self) -> str:
        rows = (
            (name, "bytes" if values.dtype.hasobject else values.dtype, list(values.shape[1:]))
            for name, values in self[:0].items()
        )
        cells = ("".join(f"<td>{html.escape(str(cell))}</td>" for cell in row) for row in rows)
        return (
            f"<p><code>{html.escape(repr(self))}</code>: {len(self):,} {self.manifest.layout.name}"
            "</p><table><tr><th>Name</th><th>Type</th><th>Shape</th></tr>"
            f"{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.datasets, self.split, self.features, self.batch_major, self._cut)

    @functools.cached_property
    def _serving(self) -> "Serving":
        from beam_jobs.api.serving import Serving  # which a first batch should not wait for

        return Serving(self, self._sources)

    def _open_sources(self, lanes: slice | None) -> list[Any]:
        datasets, keys = self.datasets, dict(self._cut)
        if datasets.history is not None:
            keys["history"] = sum(d.folder not in datasets.folders for d in datasets.with_rows)
        own = (self.split, self.features, self.batch_major, keys)
        return self.manifest.layout.open(datasets.with_rows, *own, lanes)

    def _chained(self, sources: list[ElementSource]) -> ElementSource:
        return Chain(sources, self.datasets.series) if len(sources) > 1 else sources[0]

    def _warn_of_thrashing(self, order: EpochOrder) -> None:
        if not (cache := self.datasets.cache) or order.shuffle is None:
            return
        remote = (d.manifest for d in self.datasets.with_rows if not storage.is_local(d.folder))
        sizes = sorted(shard.bytes for each in remote for shard in each.split(self.split).shards)
        if (needed := sum(sizes[-(order.mix_shards or 0) :])) > cache.most_bytes:
            warnings.warn(
                f"This order reads from {needed / GB:.3g} GB of shards at a time, more than "
                "`cache_gb`, so it will download them again and again. Raise that, or pass "
                f"mix_shards={max(cache.most_bytes // sizes[-1] // 2, 1)}.",
                stacklevel=3,
            )
