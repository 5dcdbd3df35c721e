"""`open`: a dataset as NumPy arrays, for any trainer. It needs no TensorFlow."""

import functools
import html
import math
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import shards
from beam_jobs.dataset.read.collection import Path, Paths, find_datasets
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.cells import Batch, RecordSource, Source
from beam_jobs.dataset.read.elements.chain import Chain, Series, latest_of_each
from beam_jobs.dataset.read.records.cache import Cache
from beam_jobs.dataset.read.steps import Order, Steps, element, rank_and_world, whole_number
from beam_jobs.errors import DataError, JobError

_GB = 10**9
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
) -> "Data":
    """The rows, windows or samples of a split, by index or in batches.

    Args:
        path: A dataset's folder or URL; or a list or glob of datasets with one transform.
        features: Names to read. The id and the flags always come along.
        batch_major: Gives windows as `[batch, time, ...]`.
        cache: A local folder for the shards of a remote dataset, of at most `cache_gb`.
        context, horizon, shift, stride, edges, future: Take the place of the job's `samples`.
    """
    cut = {"context": context, "horizon": horizon, "shift": shift, "stride": stride}
    data = open_unchecked(
        path, split, features, batch_major, cache, cache_gb, edges=edges, future=future, **cut
    )
    for dataset in data.datasets:
        shards.check_shards(dataset.folder, split, dataset.manifest.split(split))
    return data


def open_unchecked(
    path: Paths,
    split: str,
    features: Iterable[str] | None,
    batch_major: bool,
    cache: Path | None,
    cache_gb: float,
    **cut: Any,
) -> "Data":
    """Looks at no shard."""
    copies = None if cache is None else _cache(cache, cache_gb)
    cut["future"] = _names(cut["future"])
    given = {name: value for name, value in cut.items() if value is not None}
    datasets = find_datasets(path, copies)
    return Data(datasets, split, _names(features), bool(batch_major), copies, given)


class Data:
    """What `open` gives. It holds no position, so threads and processes can share it."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        split: str,
        features: list[str] | None,
        batch_major: bool,
        cache: Cache | None,
        cut: dict[str, Any],
    ) -> None:
        self.datasets = [each for each in datasets if each.manifest.rows.written] or datasets[:1]
        self.manifest = self.datasets[0].manifest
        self.split, self.features, self.batch_major = split, features, batch_major
        self.cache, self._cut, self._series = cache, cut, Series(self.datasets)
        if self.manifest.samples:
            self._chain = Chain(self._sample_sources, self._series)
        elif cut:
            raise JobError(
                f"`{next(iter(cut))}` is for a dataset that was written with `samples`; this one "
                f"holds {self.manifest.layout.name}."
            )
        else:
            self._chain = self._record_chain(None)

    def __len__(self) -> int:
        return len(self._chain)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """One element; or for a list, an array or a slice, those elements stacked."""
        count = len(self)
        indices = (
            np.arange(*index.indices(count)) if isinstance(index, slice) else np.asarray(index)
        )
        flat = _integers(indices, "An index")
        for wrong in flat[(flat < -count) | (flat >= count)][:1]:
            raise IndexError(f"{self.split!r} has {count:,} elements, from 0; not {wrong}.")
        batch = self._chain.take(flat.astype(np.int64) % max(count, 1))
        if not indices.ndim:
            return element(batch, 0)
        return {name: each.reshape(indices.shape + each.shape[1:]) for name, each in batch.items()}

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """PyTorch's DataLoader asks for a batch's elements in this way."""
        batch = self[indices]
        return [element(batch, place) for place in range(len(indices))]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        together = max(min(self._chain.most_prepared, _ITERATED_TOGETHER), 1)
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
    ) -> Steps:
        """One epoch's steps. Windows are steps already, and take neither a size nor `shuffle`.

        Args:
            batch_size: Of the global batch, which is the same for any number of ranks.
            shuffle: A seed. With `epoch` and the length of the data, it decides the order.
            shard: `(rank, world)` gives a rank its part of each global batch, or its lanes.
            start: Leaves out this many steps, without reading them.
            drop_last: Leaves out a short last batch.
            mix_shards: Shuffles within this many shards at a time, in a shuffled order of shards.
        """
        order = Order.of(shuffle, epoch, mix_shards)
        size = None if batch_size is None else whole_number("batch_size", batch_size, least=1)
        if self.manifest.windows and (size is not None or order.shuffle is not None):
            raise JobError(
                "A window is already a step, whose lanes go on in the next: give no batch size "
                "and no `shuffle`. For shuffled batches, write the dataset with `samples`."
            )
        if not self.manifest.windows and size is None:
            raise JobError("`batches` needs the size of a batch, as in batches(256).")
        self._warn_of_thrashing(order)
        first = whole_number("start", start, least=None)
        return Steps(self, size, order, rank_and_world(shard), first, bool(drop_last))

    def decode(self, name: str, values: Any, series_id: Any = None) -> Any:
        """Loaded values of a feature, or a model's outputs for it, in raw units or as text."""
        return self._decoders.decode(name, _plain(values), _plain(series_id), self.series_keys)

    def series_keys(self, ids: Any) -> list[tuple[str, ...]]:
        """For each `series_id`, the values of the job's `series_by` columns."""
        return self._series.keys(_integers(np.asarray(_plain(ids)), "A series_id").astype(np.int64))

    def latest(self) -> Batch:
        """One batch with the last rows of each series, to forecast past the end."""
        if not self.manifest.samples:
            raise JobError("`latest` is for a dataset that was written with `samples`.")
        batches = (source.latest() for source in self._sample_sources)
        return latest_of_each([self._series.renumber(each, n) for n, each in enumerate(batches)])

    def source(self, lanes: slice | None = None) -> Source:
        return self._chain if lanes is None else self._record_chain(lanes)

    def __repr__(self) -> str:
        folders = [dataset.folder for dataset in self.datasets]
        given: dict[str, Any] = {"features": self.features, "batch_major": self.batch_major}
        if self.cache:
            given |= {"cache": self.cache.folder, "cache_gb": self.cache.most_bytes / _GB}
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
        runs = {dataset.folder: dataset.manifest.run for dataset in self.datasets}
        return _reopen, (runs, self.split, self.features, self.batch_major, self.cache, self._cut)

    def _record_chain(self, lanes: slice | None) -> Chain:
        arguments = (self.split, self.features, self.batch_major, lanes)
        return Chain([RecordSource(each, *arguments) for each in self.datasets], self._series)

    @functools.cached_property
    def _sample_sources(self) -> list[Any]:
        from beam_jobs.dataset.read.elements.samples import SampleSource

        sources = [SampleSource(d, self.split, self.features, **self._cut) for d in self.datasets]
        for dataset, source in zip(self.datasets, sources, strict=True):
            if source.arguments != sources[0].arguments:
                raise JobError(
                    f"{self.datasets[0].folder} and {dataset.folder} have different layouts of "
                    f"samples: {sources[0].arguments} and {source.arguments}."
                )
        longest = max(source.longest for source in sources)
        if longest and not any(map(len, sources)):
            context, horizon = (sources[0].arguments[name] for name in ("context", "horizon"))
            raise JobError(
                f"{self.split!r} has no sample: its longest series has {longest:,} rows, too few "
                f"for context={context} and horizon={horizon}. Lower those, or pass edges='pad'."
            )
        return sources

    @functools.cached_property
    def _decoders(self) -> Any:
        from beam_jobs.dataset.read.decoding import Decoders  # a first batch should not wait

        return Decoders(self.datasets[0].folder, self.manifest)

    def _warn_of_thrashing(self, order: Order) -> None:
        if not self.cache or order.shuffle is None:
            return
        remote = (each.manifest for each in self.datasets if not storage.is_local(each.folder))
        sizes = sorted(shard.bytes for each in remote for shard in each.split(self.split).shards)
        if (needed := sum(sizes[-(order.mix_shards or 0) :])) > self.cache.most_bytes:
            warnings.warn(
                f"This order reads from {needed / _GB:.3g} GB of shards at a time, more than "
                "`cache_gb`, so it will download them again and again. Raise that, or pass "
                f"mix_shards={max(self.cache.most_bytes // sizes[-1] // 2, 1)}.",
                stacklevel=3,
            )


def _reopen(
    runs: dict[str, str],
    split: str,
    features: list[str] | None,
    batch_major: bool,
    cache: Cache | None,
    cut: dict[str, Any],
) -> Data:
    datasets = find_datasets(list(runs), cache)
    if runs != {dataset.folder: dataset.manifest.run for dataset in datasets}:
        raise DataError(f"A run has replaced {' or '.join(runs):.300} since it was opened.")
    return Data(datasets, split, features, batch_major, cache, cut)


def _cache(folder: Path, gigabytes: float) -> Cache:
    if not storage.is_local(storage.absolute(folder)):
        raise JobError(f"`cache` must be a local folder; not {folder}.")
    if not isinstance(gigabytes, numbers.Real) or not 0 < gigabytes < math.inf:
        raise JobError(f"`cache_gb` must be a number above 0; not {gigabytes!r}.")
    return Cache(storage.absolute(folder), int(gigabytes * _GB))


def _names(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _plain(values: Any) -> Any:
    """NumPy cannot take a PyTorch tensor that has a gradient, lies on a GPU or is of bfloat16."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return values.float() if str(values.dtype) == "torch.bfloat16" else values


def _integers(values: np.ndarray, what: str) -> np.ndarray:
    """Flattened. Python's integers past 64 bits stay objects."""
    flat = values.reshape(-1)
    if flat.dtype.kind not in "iu" and not all(type(value) is int for value in flat):
        raise TypeError(f"{what} must be an integer, or a list or array of them.")
    return flat
