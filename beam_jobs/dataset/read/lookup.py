"""From an id to its example."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import sources
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.read.collection import Paths, find_datasets
from beam_jobs.dataset.read.dataset import Dataset
from beam_jobs.dataset.read.elements.placement import read_cells
from beam_jobs.dataset.read.records.parsing import expand
from beam_jobs.errors import DataError, JobError


class UnknownIdError(JobError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


def lookup(path: Paths, ids: Any) -> list[dict[str, Any]]:
    """For each id, a dict of `example_id`, `split`, `file`, `row` (from 1) and `features`.

    `ids` is one integer or any array, tensor or iterable of them. The features are NumPy values,
    equal to what `load` gives for that row. Where a row became steps, there is also `step`.
    """
    datasets, wanted = find_datasets(path), _as_ids(ids)
    distinct, found = np.unique(wanted), {}
    for dataset in datasets:
        examples = dict(_find(dataset, distinct))
        if examples:
            places = sources.locate(dataset.folder, dataset.manifest, np.array(list(examples)))
            for (example_id, (split, features)), place in zip(
                examples.items(), places, strict=True
            ):
                found[example_id] = {"split": split, **place, "features": features}
    for example_id in wanted.tolist():
        if example_id not in found:
            raise UnknownIdError(_why_absent(example_id, datasets))
    return [{"example_id": example_id} | found[example_id] for example_id in wanted.tolist()]


def _as_ids(ids: Any) -> np.ndarray:
    is_plain_iterable = isinstance(ids, Iterable) and not hasattr(ids, "shape")
    array = np.asarray(list(ids) if is_plain_iterable else ids)
    if array.size and array.dtype.kind not in "iu":
        raise JobError(
            f"Ids are 64-bit integers, not {array.dtype}. A float may have lost its last digits."
        )
    return array.astype(np.int64).reshape(-1)


def _find(dataset: Dataset, ids: np.ndarray) -> Iterator[tuple[int, tuple[str, dict[str, Any]]]]:
    """The split and the features of those of `ids` that the dataset holds."""
    for split, number, shard, candidates in _candidates(dataset, ids):
        path = storage.join(dataset.folder, shard.index)
        cells = read_index(path).cells_of(candidates)
        if not len(held := candidates[cells >= 0]):
            continue
        stored = read_cells(dataset, split, number, cells[cells >= 0])
        if (stored["example_id"] != held).any():
            raise DataError(f"The index {path} is damaged: its shard has other ids than it says.")
        features = dataset.manifest.features.items()
        loaded = {name: expand(stored[name], feature) for name, feature in features}
        for place, example_id in enumerate(held.tolist()):
            yield example_id, (split, {name: values[place] for name, values in loaded.items()})


def _candidates(dataset: Dataset, ids: np.ndarray) -> Iterator[tuple[str, int, Shard, np.ndarray]]:
    """Each shard in whose range some of the ascending `ids` lie: its split, its number, those."""
    for name, split in dataset.manifest.splits.items():
        for number, shard in enumerate(split.shards):
            first, stop = ids.searchsorted([shard.min_id, shard.max_id + 1])
            if first < stop:
                yield name, number, shard, ids[first:stop]


def _why_absent(example_id: int, datasets: list[Dataset]) -> str:
    if example_id == -1:
        return "The id -1 marks padding or an inserted row; it has no example."
    ranges = [range(each.manifest.ids.start, each.manifest.ids.next) for each in datasets]
    if not any(example_id in own for own in ranges):
        first, stop = min(own.start for own in ranges), max(own.stop for own in ranges)
        holders = "this dataset has the" if len(ranges) == 1 else "the datasets have some of the"
        held = f"{holders} ids {first} to {stop - 1}" if first < stop else "the dataset is empty"
        return f"There is no id {example_id}: {held}."
    # An id that was found has been checked against its record. Its absence rests on the indices.
    for dataset in datasets:
        for _, _, shard, _ in _candidates(dataset, np.array([example_id])):
            read_index(storage.join(dataset.folder, shard.index), shard.index_sha256)
    return (
        f"The row with id {example_id} is in no record: it was rejected, left out by "
        "`input.where`, or dropped by `windows`."
    )
