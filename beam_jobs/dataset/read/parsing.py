"""A record to NumPy arrays, without TensorFlow, whose import alone takes seconds."""

import math
from collections.abc import Iterator

import numpy as np

from beam_jobs.dataset.manifest import Feature, Manifest
from beam_jobs.errors import DataError


def parse_record(record: bytes, manifest: Manifest) -> dict[str, np.ndarray]:
    """The stored values of every feature, id and flag. One-hots stay indices: see `expand`."""
    try:
        (features,) = _fields(memoryview(record))
        lists = {str(key, "utf-8"): value for key, value in map(_fields, _fields(features))}
        parsed = {
            name: _values(lists[name], feature.stored.dtype).reshape(
                manifest.cell_shape + feature.stored.shape
            )
            for name, feature in manifest.cell_features.items()
        }
        if manifest.windows:
            parsed["window"] = _values(lists["window"], "int64").reshape(())
    except (ValueError, KeyError, IndexError) as error:
        raise DataError(f"A record is not as the manifest describes it ({error!r}).") from None
    return parsed


def expand(stored: np.ndarray, feature: Feature) -> np.ndarray:
    """Stored values, with any leading axes, as `load` gives them."""
    if not feature.is_stored_as_index:
        return stored if feature.dtype == "string" else stored.astype(feature.dtype)
    leading = stored.shape[: stored.ndim - len(feature.stored.shape)]
    one_hot = stored[..., None] == np.arange(math.prod(feature.shape) // feature.stored.size)
    return one_hot.astype(np.float32).reshape(leading + feature.shape)


def _fields(message: memoryview) -> Iterator[memoryview]:
    """The contents of a message's fields, all of which are length-delimited in our records."""
    place = 0
    while place < len(message):
        length = shift = 0
        while True:
            place += 1
            length |= (message[place] & 127) << shift
            shift += 7
            if message[place] < 128:
                break
        place += 1 + length
        yield message[place - length : place]


def _values(feature: memoryview, dtype: str) -> np.ndarray:
    (value_list,) = _fields(feature)
    if dtype == "string":
        return np.array([bytes(value) for value in _fields(value_list)], object)
    (packed,) = _fields(value_list)
    if dtype != "int64":
        return np.frombuffer(packed, np.dtype(dtype).newbyteorder("<"))
    data = np.frombuffer(packed, np.uint8)
    if data.max() < 128:
        return data.astype(np.int64)
    stops = np.flatnonzero(data < 128) + 1
    lengths = np.diff(stops, prepend=0)
    shifts = 7 * (np.arange(len(data)) - np.repeat(stops - lengths, lengths))
    groups = (data & 127).astype(np.uint64) << shifts.astype(np.uint64)
    return np.add.reduceat(groups, stops - lengths).view(np.int64)
