"""What a layout gives to the readers: a split's elements for a trainer, and its rows for tools."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from beam_jobs.dataset.damage import require

Batch = dict[str, np.ndarray]
Take = Callable[[slice], Batch]


class ElementSource(Protocol):
    """The elements that `open` indexes. A source holds no position, and is safe in threads."""

    shard_lengths: np.ndarray  # the elements of each shard
    most_prepared: int  # elements; beyond it, `prepare` gains nothing or holds too much

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Batch:
        """New arrays of these elements, stacked, as they are loaded. There may be none."""

    def prepare(self, indices: np.ndarray) -> Take:
        """`take` for slices of `indices`, having done for all at once what has a fixed cost."""


class StoredRows(Protocol):
    """Each row of a split once, as it is stored: for `lookup`, `verify` and the report."""

    rows_each: int  # for each number that `stored` takes

    def __len__(self) -> int: ...

    def stored(self, numbers: np.ndarray) -> Batch:
        """The stored features, ids and flags. `numbers` are the first result of `place`."""

    def checked_ids(
        self, records: range, positions: np.ndarray, series: int, path: str
    ) -> np.ndarray:
        """The ids at the `[steps, lanes]` positions of these records of the shard at `path`.

        Raises `DataError` if a flag is wrong, or a `series_id` is not below `series`.
        """


def element(batch: Batch, place: int) -> dict[str, Any]:
    """One element of a batch. A single number stays an array, and a single string is `bytes`."""
    return {
        name: values[place] if values.dtype.hasobject else values[place, ...]
        for name, values in batch.items()
    }


def copy_part(batch: Batch, part: slice) -> Batch:
    return {name: values[part].copy() for name, values in batch.items()}


def by_owner(owners: np.ndarray, read: Callable[[int, Any], Batch]) -> Batch:
    """One batch, of which `read` gives each owner's part, from its number and its places.

    >>> by_owner(np.array([1, 0, 1]), lambda owner, places: {"x": 10 * owner + places})
    {'x': array([10,  1, 12])}
    """
    first = int(owners[0]) if len(owners) else 0
    if (owners == first).all():
        return read(first, slice(None))
    batch: Batch = {}
    for owner in np.bincount(owners).nonzero()[0].tolist():
        places = np.flatnonzero(owners == owner)
        for name, values in read(owner, places).items():
            if name not in batch:
                batch[name] = np.empty((len(owners), *values.shape[1:]), values.dtype)
            batch[name][places] = values
    return batch


def check_series_ids(ids: np.ndarray, series: int, where: str) -> None:
    is_known = (ids >= 0) & (ids < series)
    require(is_known.all(), f"{where} has a series_id that is not in the table of series.")
