"""From an id to its example."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from beam_jobs.dataset import sources
from beam_jobs.dataset.index import read_index
from beam_jobs.dataset.layouts.elements import Batch, by_owner
from beam_jobs.dataset.manifest import Shard
from beam_jobs.dataset.read.collection import Datasets
from beam_jobs.dataset.records.parsing import expand
from beam_jobs.dataset.records.reader import Dataset
from beam_jobs.errors import DataError, JobError
from beam_jobs.storage import Paths

_PARSED_BYTES = 1 << 18  # as stored; small integers grow eightfold


class UnknownIdError(JobError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class Found(NamedTuple):
    """Some rows of one shard."""

    split: str
    places: tuple[np.ndarray, ...]  # as the layout's `place` gives them
    stored: Batch  # the features, the id and the flags


def lookup(path: Paths, ids: Any) -> list[dict[str, Any]]:
    """For each id, a dict of `example_id`, `split`, `file`, `row` (from 1) and `features`.

    `ids` is one integer or any array, tensor or iterable of them. The features are NumPy values,
    equal to what `load` gives for that row. Where a row became steps, there is also `step`.
    """
    datasets, wanted = Datasets(path, in_order=False).with_ids, _as_ids(ids)
    distinct = np.unique(wanted)
    found = {each["example_id"]: each for d in datasets for each in _examples(d, distinct)}
    for example_id in wanted.tolist():
        if example_id not in found:
            raise UnknownIdError(_why_absent(example_id, datasets))
    return [dict(found[example_id]) for example_id in wanted.tolist()]


def find_rows(dataset: Dataset, ids: np.ndarray) -> Iterator[Found]:
    """The rows that the dataset holds of the ascending `ids`."""
    layout = dataset.manifest.layout
    stored_of = functools.cache(layout.stored)
    for split, first, shard, candidates in _candidates(dataset, ids):
        path = dataset.path(shard.index)
        cells = read_index(path).cells_of(candidates)
        if not len(held := candidates[cells >= 0]):
            continue
        rows = stored_of(dataset, split)
        places = layout.place(cells[cells >= 0], first, shard.records)
        if cells.max() >= shard.records * layout.cells_per_record or places[0].max() >= len(rows):
            raise DataError(f"The index {path} is damaged.")
        together = _PARSED_BYTES * len(rows) // dataset.manifest.split(split).bytes
        stored = _read_cells(rows, places, max(together, 1))
        if (stored["example_id"] != held).any():
            raise DataError(f"The index {path} is damaged: its shard has other ids than it says.")
        yield Found(split, places, stored)


def _read_cells(rows: Any, places: tuple[np.ndarray, ...], together: int) -> Batch:
    """The stored values of the cells at `places`.

    Windows can be far larger than what is wanted of them, so few are parsed at a time.
    """
    numbers, which = np.unique(places[0], return_inverse=True)

    def read(group: int, own: Any) -> Batch:
        parsed = rows.stored(numbers[group * together :][:together])
        cells = (which[own] % together, *(axis[own] for axis in places[1:]))
        return {name: values[cells] for name, values in parsed.items() if values.ndim >= len(cells)}

    return by_owner(which // together, read)


def _examples(dataset: Dataset, ids: np.ndarray) -> Iterator[dict[str, Any]]:
    manifest, found = dataset.manifest, list(find_rows(dataset, ids))
    if not found:
        return
    held = np.concatenate([each.stored["example_id"] for each in found])
    origins = iter(sources.locate(dataset.folder, manifest, held))
    for split, _, stored in found:
        loaded = {name: expand(stored[name], each) for name, each in manifest.features.items()}
        for row, example_id in enumerate(stored["example_id"].tolist()):
            features = {name: values[row] for name, values in loaded.items()}
            yield {"example_id": example_id, "split": split, **next(origins), "features": features}


def _as_ids(ids: Any) -> np.ndarray:
    is_plain_iterable = isinstance(ids, Iterable) and not hasattr(ids, "shape")
    array = np.asarray(list(ids) if is_plain_iterable else ids)
    if array.size and array.dtype.kind not in "iu":
        raise JobError(
            f"Ids are 64-bit integers, not {array.dtype}. A float may have lost its last digits."
        )
    return array.astype(np.int64).reshape(-1)


def _candidates(dataset: Dataset, ids: np.ndarray) -> Iterator[tuple[str, int, Shard, np.ndarray]]:
    """Each shard in whose range some `ids` lie, after its split and first record, with those."""
    for name, split in dataset.manifest.splits.items():
        before = 0
        for shard in split.shards:
            first, stop = ids.searchsorted([shard.min_id, shard.max_id + 1])
            if first < stop:
                yield name, before, shard, ids[first:stop]
            before += shard.records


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
            read_index(dataset.path(shard.index), shard.index_sha256)
    return (
        f"The row with id {example_id} is in no record: it was rejected, filtered out, merged by "
        "`aggregate`, or dropped by `windows`."
    )
