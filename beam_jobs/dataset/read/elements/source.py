"""What `open` indexes, shuffles and batches: the elements of a split, in any layout."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

Batch = dict[str, np.ndarray]
Take = Callable[[slice], Batch]


class Source(Protocol):
    """It holds no position, and is safe in threads."""

    shard_lengths: np.ndarray  # the elements of each shard
    most_prepared: int  # elements; beyond it, `prepare` gains nothing or holds too much

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Batch:
        """New arrays of these elements, stacked, as they are loaded. There may be none."""

    def prepare(self, indices: np.ndarray) -> Take:
        """`take` for slices of `indices`, having done for all at once what has a fixed cost."""


def element(batch: Batch, place: int) -> dict[str, Any]:
    """A single number stays an array, and a single string is `bytes`."""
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
