"""Random access: from an id to its example, and from a number to its record."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.index import place_in_shard, read_index
from beam_jobs.dataset.manifest import Manifest, Shard, describe
from beam_jobs.dataset.read import shards
from beam_jobs.dataset.read.parsing import expand, parse_record
from beam_jobs.dataset.sources import read_sources
from beam_jobs.errors import DataError, JobError


class UnknownIdError(JobError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


def lookup(path: str | os.PathLike[str], ids: Any) -> list[dict[str, Any]]:
    """For each id, a dict of `example_id`, `split`, `file`, `row` (from 1) and `features`.

    `ids` is one integer or any array, tensor or iterable of them. The features are NumPy values,
    equal to what `load` gives for that row.
    """
    folder = storage.absolute(path)
    manifest = describe(folder)
    wanted = _as_ids(ids)
    found = dict(_find(folder, manifest, np.unique(wanted)))
    sources = read_sources(folder, manifest)
    first_ids = np.cumsum([manifest.ids.start, *sources.rows])
    examples = []
    for example_id in wanted.tolist():
        if example_id not in found:
            raise UnknownIdError(_why_absent(example_id, manifest))
        split, features = found[example_id]
        file = int(np.searchsorted(first_ids, example_id, side="right")) - 1
        row = example_id - int(first_ids[file]) + 1
        source = {"file": sources.path[file], "row": row}
        examples.append({"example_id": example_id, "split": split, **source, "features": features})
    return examples


def read_record(folder: str, manifest: Manifest, split: str, number: int) -> dict[str, np.ndarray]:
    """The stored values of one record of a split."""
    info = manifest.split(split)
    if not 0 <= number < info.records:
        raise JobError(f"The split {split!r} has {info.records} records, from 0; not {number}.")
    shard, record = shards.locate(info.shards, number)
    return _read(folder, manifest, info.shards[shard], record)


def _as_ids(ids: Any) -> np.ndarray:
    is_plain_iterable = isinstance(ids, Iterable) and not hasattr(ids, "shape")
    array = np.asarray(list(ids) if is_plain_iterable else ids)
    if array.size and array.dtype.kind not in "iu":
        raise JobError(
            f"Ids are 64-bit integers, not {array.dtype}. A float may have lost its last digits."
        )
    return array.astype(np.int64).reshape(-1)


def _find(folder: str, manifest: Manifest, ids: np.ndarray) -> Iterator[tuple[int, Any]]:
    for name, split in manifest.splits.items():
        for shard in split.shards:
            candidates = ids[(ids >= shard.min_id) & (ids <= shard.max_id)]
            if len(candidates):
                for example_id, features in _find_in_shard(folder, manifest, shard, candidates):
                    yield example_id, (name, features)


def _find_in_shard(
    folder: str, manifest: Manifest, shard: Shard, ids: np.ndarray
) -> Iterator[tuple[int, dict[str, Any]]]:
    cells = read_index(storage.join(folder, shard.index)).cells_of(ids)
    by_record: dict[int, list[tuple[int, Any]]] = defaultdict(list)
    for example_id, cell in zip(ids[cells >= 0].tolist(), cells[cells >= 0].tolist(), strict=True):
        record, place = place_in_shard(manifest, shard, cell)
        by_record[record].append((example_id, place))
    for record, places in by_record.items():
        stored = _read(folder, manifest, shard, record)
        for example_id, place in places:
            if stored["example_id"][place] != example_id:
                raise DataError(f"{shard.path} and its index disagree on where id {example_id} is.")
            features = manifest.features.items()
            yield example_id, {n: expand(stored[n][(*place, ...)], f)[()] for n, f in features}


def _read(folder: str, manifest: Manifest, shard: Shard, record: int) -> dict[str, np.ndarray]:
    reader = shards.read_records(folder, shard, manifest.compression, record)
    with contextlib.closing(reader):
        return parse_record(next(reader), manifest)


def _why_absent(example_id: int, manifest: Manifest) -> str:
    start, stop = manifest.ids.start, manifest.ids.next
    if example_id == -1:
        return "The id -1 marks padding; it has no example."
    if not start <= example_id < stop:
        return f"There is no id {example_id}: this dataset has the ids {start} to {stop - 1}."
    return (
        f"The row with id {example_id} is in no record: it was rejected, or dropped by `windows`."
    )
