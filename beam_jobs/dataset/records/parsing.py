"""Records to NumPy arrays, a whole batch at a time, and without TensorFlow.

A record is a tf.train.Example, which nests each feature's values in four length-delimited fields:

    entry { key, feature { list { values } } }

The records of a dataset have their entries in one order, so all can be stepped through together.
"""

import base64
import contextlib
import functools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from beam_jobs.dataset.manifest import Feature, Stored
from beam_jobs.tfrecord import words
from beam_jobs.transforms.arrays.ranges import offsets

LISTED_DTYPES = ("float32", "int64", "string")  # any other is packed into one value of bytes

_LIST_TAGS = {"float32": 0x12, "int64": 0x1A}  # all else is a bytes_list
_BYTES_TAG = 0x0A
_LARGE_BYTES = 1 << 16  # from here on, a step in Python for each piece costs nothing
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_WIDEST_COPIED_ONE_HOT = 64

Sizes = int | np.ndarray  # one number, if all are alike


class Held(NamedTuple):
    """Record `n` is `data[starts[n]:stops[n]]`. Copy what is handed out: `data` is shared."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def gather(data: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """A copy of the `size` bytes at each of `starts`, as `[starts, size]`."""
    if size < _LARGE_BYTES:
        return words(data, f"V{size}")[starts].view(np.uint8).reshape(len(starts), size)
    pieces = np.empty((len(starts), size), np.uint8)
    for piece, start in zip(pieces, starts.tolist(), strict=True):
        piece[:] = data[start : start + size]
    return pieces


def parse(
    held: Held, entries: Mapping[str, Stored], names: Collection[str], lanes: slice | None = None
) -> dict[str, np.ndarray]:
    """The `[records, *shape]` values of `names`. `lanes` cuts the second axis of a shape."""
    found, values = find_entries(held, entries), {}
    for name in names:
        stored = entries[name]
        try:
            values[name] = _values(held.data, *found[name], stored.dtype, stored.shape, lanes)
        except (ValueError, IndexError):
            raise ValueError(f"a record is without {stored.size} values of {name!r}") from None
    return values


def find_entries(held: Held, entries: Mapping[str, Stored]) -> dict[str, tuple[np.ndarray, Sizes]]:
    """Where the values of each start, and their bytes. A record that differs is a ValueError."""
    data, starts, stops = held
    if not len(starts):
        return dict.fromkeys(entries, (starts, stops - starts))
    found = {}
    with contextlib.suppress(IndexError, KeyError, UnicodeError):
        places, _ = _enter(data, starts)
        for _ in entries:
            name, first, sizes = _next_entry(data, places, entries)
            found[name], places = (first, sizes), first + sizes
    if len(found) != len(entries) or (places != stops).any():
        raise ValueError("a record has other features")
    return found


def _next_entry(
    data: np.ndarray, places: np.ndarray, entries: Mapping[str, Stored]
) -> tuple[str, np.ndarray, Sizes]:
    """The name of the entry at `places`, and its values' start and size in each record.

    The first record is parsed. Mostly the others begin with the same bytes.
    """
    view, first = data.data, int(places[0])
    key, key_size = _field(view, _field(view, first)[0])
    name = str(view[key : key + key_size], "utf-8")
    dtype = entries[name].dtype
    value_list, _ = _field(view, key + key_size)
    if view[value_list] != _LIST_TAGS.get(dtype, _BYTES_TAG):
        raise KeyError(name)
    start, size = _field(view, value_list)
    if dtype != "string":
        start, size = _field(view, start)
    if len(places) == 1 or _all_start_with(data, places, view[first:start]):
        return name, places + (start - first), size

    inside, _ = _enter(data, places)
    key_field = view[int(inside[0]) : key + key_size]
    lists, _ = _enter(data, inside + len(key_field))
    if not _all_start_with(data, inside, key_field) or (data[lists] != view[value_list]).any():
        raise KeyError(name)
    starts, sizes = _enter(data, lists)
    if dtype != "string":
        starts, sizes = _enter(data, starts)
    return name, starts, sizes


def expand(stored: np.ndarray, feature: Feature) -> np.ndarray:
    """Stored values, with any leading axes, as `load` gives them. It may be `stored` itself."""
    if feature.stored.divisor:
        return np.divide(stored, feature.stored.divisor, dtype=np.float32)
    leading = stored.shape[: stored.ndim - len(feature.stored.shape)]
    if feature.stored.scaling:
        centre, unit = pixel_scaling(feature.stored.scaling)
        scaled = np.zeros(stored[..., :-1].shape, np.float32)
        np.divide(stored[..., :-1] - centre, unit, scaled, where=stored[..., -1:] > 0)
        return scaled.reshape(leading + feature.shape)
    if not feature.is_stored_as_index:
        return stored if feature.dtype == "string" else stored.astype(feature.dtype, copy=False)
    depth, slots = math.prod(feature.shape) // feature.stored.size, stored.reshape(-1)
    if depth <= _WIDEST_COPIED_ONE_HOT:
        one_hots = _one_hots(depth).take(slots, axis=0)
    else:
        one_hots, is_set = np.zeros((len(slots), depth), np.float32), slots < depth
        one_hots[is_set, slots[is_set]] = 1
    return one_hots.reshape(leading + feature.shape)


@functools.lru_cache(16)
def pixel_scaling(text: str) -> np.ndarray:
    """`Stored.scaling` as `[2, pixels]` numbers."""
    return np.frombuffer(base64.urlsafe_b64decode(text), "<f8").reshape(2, -1)


@functools.cache
def _one_hots(depth: int) -> np.ndarray:
    """The one-hot of each index; the last is for "nothing here"."""
    return np.eye(depth + 1, depth, dtype=np.float32)


def _field(view: memoryview, place: int) -> tuple[int, int]:
    """Where the content of the field at `place` starts, and its size."""
    size = shift = 0
    while True:
        place += 1
        size |= (view[place] & 127) << shift
        shift += 7
        if view[place] < 128:
            return place + 1, size


def _enter(data: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the content of the field at each of `places` starts, and its size, as in `_field`."""
    places = places + 1
    sizes = data[places].astype(np.int64)
    longer, shift = (sizes > 127).nonzero()[0], 7
    while len(longer):
        places[longer] += 1
        more = data[places[longer]].astype(np.int64)
        sizes[longer] += (more - 1) << shift  # less the bit that said that more follows
        longer, shift = longer[more > 127], shift + 7
    return places + 1, sizes


def _all_start_with(data: np.ndarray, places: np.ndarray, head: memoryview) -> bool:
    return words(data, f"V{len(head)}")[places].tobytes() == bytes(head) * len(places)


def _values(
    data: np.ndarray,
    starts: np.ndarray,
    sizes: Sizes,
    dtype: str,
    shape: tuple[int, ...],
    lanes: slice | None,
) -> np.ndarray:
    count, lanes = math.prod(shape), lanes if shape else None
    size = sizes if isinstance(sizes, int) else None
    is_small = dtype == "int64" and size == count  # each integer is one byte
    if dtype in ("string", "int64") and not is_small:
        sizes = np.full(len(starts), sizes)
        decode = _strings if dtype == "string" else _integers
        values = decode(_concatenate(data, starts, sizes), sizes, count).reshape(-1, *shape)
        return values if lanes is None else np.ascontiguousarray(values[:, :, lanes])

    kind = np.dtype(np.uint8 if is_small else dtype)
    if len(starts) and size != count * kind.itemsize:
        raise ValueError
    if lanes is None:
        values = gather(data, starts, count * kind.itemsize)
    else:  # the others' lanes are not touched
        depth, width, *rest = shape
        cell, own = math.prod(rest) * kind.itemsize, range(width)[lanes]
        steps = starts[:, None] + (np.arange(depth) * width + own.start) * cell
        values, shape = gather(data, steps.reshape(-1), len(own) * cell), (depth, len(own), *rest)
    values = values.view(kind).reshape(-1, *shape)
    if is_small and values.max(initial=0) > 127:
        raise ValueError
    return values.astype(np.int64) if is_small else values


def _concatenate(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    if not len(sizes):
        return data[:0]
    if (sizes == sizes[0]).all():
        return gather(data, starts, int(sizes[0])).reshape(-1)
    if sizes[0] > 64:
        pieces = map(slice, starts.tolist(), (starts + sizes).tolist())
        return np.concatenate(list(map(data.__getitem__, pieces)))
    bounds = offsets(sizes)
    return data[np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], sizes)]


def _integers(packed: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Decodes varints: seven bits to a byte, lowest first; the high bit says that more follow."""
    bounds = np.flatnonzero(np.concatenate([[True], packed < 128]))
    if len(bounds) != len(sizes) * count + 1 or (bounds[count::count] != sizes.cumsum()).any():
        raise ValueError
    starts, widths = bounds[:-1], bounds[1:] - bounds[:-1]
    wide = words(np.concatenate([packed, np.zeros(8, np.uint8)]), "<u8")
    values = _close_up(wide[starts] & _LOW_BYTES.take(widths, mode="clip"))
    if len(long := np.flatnonzero(widths > 8)):
        rest = wide[starts[long] + 8] & _LOW_BYTES.take(widths[long] - 8, mode="clip")
        values[long] |= _close_up(rest) << np.uint64(56)
    return values.view(np.int64)


def _close_up(values: np.ndarray) -> np.ndarray:
    """Drops the high bit of each of a word's eight bytes, by joining ever larger halves."""
    for gap, low in ((1, 0x007F007F007F007F), (2, 0x00003FFF00003FFF), (4, 0x000000000FFFFFFF)):
        high = values & np.uint64(low << 8 * gap)
        values &= np.uint64(low)
        high >>= np.uint64(gap)
        values |= high
    return values


def _strings(packed: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Parses `count` strings of each record, one by one, as each becomes a Python object."""
    content, strings, stop = packed.tobytes(), [], 0
    for end in sizes.cumsum().tolist():
        for _ in range(count):
            start, size = stop + 2, content[stop + 1]
            if size > 127:
                start, size = _field(packed.data, stop)
            stop = start + size
            strings.append(content[start:stop])
        if stop != end:
            raise ValueError
    return np.array(strings, object)
