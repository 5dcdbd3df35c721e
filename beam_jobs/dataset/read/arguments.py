"""Checks what callers pass to `open`, `load` and their results, and makes it plain."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset.records.cache import GB, Cache
from beam_jobs.errors import JobError
from beam_jobs.storage import Path

_LEAST = {"context": 1, "horizon": 0, "shift": 0, "stride": 1}
_MOST_ROWS = 2**62 - 1  # so that no sum of two overflows
_EDGES = ("drop", "pad", "repeat")


def whole_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        bound = "" if least == -math.inf else f", {least} or more"
        raise JobError(f"`{name}` must be a whole number{bound}; not {value!r}.")
    return number


def rank_and_world(shard: Any) -> tuple[int, int]:
    try:
        rank, world = map(operator.index, shard)
    except (TypeError, ValueError):
        rank = world = 0
    if not 0 <= rank < world:
        raise JobError(f"shard={shard!r} must be (i, n) with 0 <= i < n.")
    return rank, world


def names(given: Iterable[str] | None) -> list[str] | None:
    return None if given is None else [given] if isinstance(given, str) else list(given)


def untracked(values: Any) -> Any:
    """A PyTorch tensor in a form that NumPy can take; any other value as it is.

    NumPy cannot take a tensor that has a gradient, lies on a GPU or is of bfloat16.
    """
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    return values.float() if str(values.dtype) == "torch.bfloat16" else values


def integers(values: np.ndarray, what: str) -> np.ndarray:
    """`values` flattened, which must be integers. Python's integers past 64 bits stay objects."""
    flat = values.reshape(-1)
    if flat.dtype.kind not in "iu" and not all(type(value) is int for value in flat):
        raise TypeError(f"{what} must be an integer, or a list or array of them.")
    return flat


def cache(folder: Path | None, gigabytes: float) -> Cache | None:
    if folder is None:
        return None
    if not storage.is_local(storage.absolute(folder)):
        raise JobError(f"`cache` must be a local folder; not {folder}.")
    if not isinstance(gigabytes, numbers.Real) or not 0 < gigabytes < math.inf:
        raise JobError(f"`cache_gb` must be a number above 0; not {gigabytes!r}.")
    return Cache(storage.absolute(folder), int(gigabytes * GB))


def cut(
    edges: str | None,
    future: Iterable[str] | None,
    known: Iterable[str] | None,
    **sizes: int | None,
) -> dict[str, Any]:
    """The keys of `samples` that are to differ from the job's."""
    keys: dict[str, Any] = {
        key: whole_number(key, size, _LEAST[key], _MOST_ROWS)
        for key, size in sizes.items()
        if size is not None
    }
    if edges is not None:
        if edges not in _EDGES:
            raise JobError(f"edges={edges!r} must be one of {', '.join(map(repr, _EDGES))}.")
        keys["edges"] = edges
    for key, given in (("future", future), ("known", known)):
        if given is not None:
            keys[key] = tuple(dict.fromkeys(names(given) or ()))
    return keys
