"""Finds records by their numbers, a whole batch at a time.

A range is the records from one seek point of a shard's index to the next: some 64 KiB, or one
large record. Each length leads to the next record, so a range is walked once, and the places of
16 of its records are kept as marks. That takes a thousandth of its size, and leaves few steps from
a mark to any record. All ranges of a batch take their steps together.
"""

import itertools

import numpy as np

from beam_jobs.tfrecord import FRAME_BYTES, words

MARKS = 16
MOST_RANGES = 1 << 22
_USUAL_BYTES = 1 << 16
_WALKED_TOGETHER = 512
_ROW = np.dtype(
    [
        ("offset", "i8"),  # in its file
        ("size", "u4"),  # in its file
        ("shard", "i4"),
        ("address", "i8"),  # in memory; -1 until it has been walked
        ("count", "u2"),
        ("stride", "u2"),  # the size of every record, if they are alike; else 0
        ("checked", "u2"),  # a bit for each of its first records
        ("marks", "u2", MARKS),  # from its address
    ],
    align=True,
)


class SeekRanges:
    """Byte ranges of the records, for the shards listed so far. Keys count through them."""

    def __init__(self, shard_starts: np.ndarray, file_bytes: int) -> None:
        # Room costs nothing until it is used, whereas growing leaves the old table in the heap.
        room = min(file_bytes // _USUAL_BYTES + len(shard_starts), MOST_RANGES)
        self._shard_starts = shard_starts
        self.is_listed = np.zeros(len(shard_starts), bool)
        self._key_less_number = np.zeros(len(shard_starts), np.int64)
        self._first_keys = np.zeros(room, np.int64)
        self.rows = np.zeros(room, _ROW)
        self.count = 0

    def list_shard(self, shard: int, counts: np.ndarray, bounds: np.ndarray) -> None:
        """Adds ranges with these numbers of records, between these offsets in the file."""
        start, stop = self.count, self.count + len(counts)
        if stop >= len(self.rows):
            self.rows, self._first_keys = (
                _grow(each, 2 * stop) for each in (self.rows, self._first_keys)
            )
        key = self._first_keys[start]
        self._first_keys[start + 1 : stop + 1] = key + np.cumsum(counts)
        self._key_less_number[shard] = key - self._shard_starts[shard]
        rows = self.rows[start:stop]
        rows["offset"], rows["size"], rows["count"] = bounds[:-1], np.diff(bounds), counts
        rows["shard"], rows["address"] = shard, -1
        self.is_listed[shard], self.count = True, stop

    def forget_addresses(self) -> None:
        rows = self.rows[: self.count]
        rows["address"], rows["checked"] = -1, 0

    def find(self, numbers: np.ndarray, shards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each record's range, and its place among that one's records."""
        keys = numbers + self._key_less_number[shards]
        rows = self._first_keys[1 : self.count].searchsorted(keys, "right")
        return rows, keys - self._first_keys[rows]

    def ahead_of(self, rows: np.ndarray, most_bytes: int) -> np.ndarray:
        """What will be wanted next, where one of `rows` follows a range that has been read."""
        addresses, shards = self.rows["address"], self.rows["shard"]
        heads = rows[(rows > 0) & (addresses[rows - 1] >= 0)]
        reach = most_bytes // max(int(self.rows["size"][heads].sum()), 1) if len(heads) else 0
        later = np.minimum(heads[:, None] + np.arange(reach), self.count - 1)
        return later[(addresses[later] < 0) & (shards[later] == shards[heads, None])]

    def walk(
        self, data: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        """Gives an address to each range whose records fill `data[start:stop]` exactly."""
        lengths = words(data, "<u4")
        for first in range(0, len(rows), _WALKED_TOGETHER):
            own, start, stop = (
                each[first : first + _WALKED_TOGETHER] for each in (rows, starts, stops)
            )
            counts = self.rows["count"][own].astype(np.int64)
            strides = _find_strides(lengths, counts, start, stop)
            marked = np.minimum(np.arange(MARKS) * _spacing(counts)[:, None], counts[:, None] - 1)
            marks, is_sound = marked * strides[:, None], strides > 0
            if len(uneven := np.flatnonzero(strides == 0)):
                trails = _follow(lengths, counts[uneven].max(), start[uneven], stop[uneven])
                marks[uneven] = np.take_along_axis(trails, marked[uneven], 1) - start[uneven, None]
                is_sound[uneven] = trails[np.arange(len(uneven)), counts[uneven]] == stop[uneven]
            self.rows["marks"][own], self.rows["stride"][own] = marks, strides * (counts > MARKS)
            self.rows["address"][own] = np.where(is_sound & (marks[:, -1] < 1 << 16), start, -1)

    def frames(self, data: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Where these records start, with their headers."""
        found = self.rows.take(rows)
        marks, steps = np.divmod(places, _spacing(found["count"]))
        starts = found["address"] + self.rows["marks"][rows, marks]
        if steps.any():
            starts += steps * found["stride"]
            steps *= found["stride"] == 0
            order = np.argsort(-steps)  # those that still walk come first
            walking, lengths = starts[order], words(data, "<u2")
            for count in (len(steps) - np.bincount(steps).cumsum()[:-1]).tolist():
                some = walking[:count]
                some += lengths[some]
                some += FRAME_BYTES
            starts[order] = walking
        return starts


def _find_strides(
    lengths: np.ndarray, counts: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """The size of a range's records where all are alike, and else 0. Quicker than a walk."""
    strides, rests = np.divmod(stops - starts, counts)
    strides[rests > 0] = 0
    even = np.flatnonzero(strides)
    places = np.minimum(np.arange(counts.max()), counts[even, None] - 1) * strides[even, None]
    places += starts[even, None]
    strides[even] *= (lengths[places] == (strides[even, None] - FRAME_BYTES)).all(axis=1)
    return strides


def _follow(lengths: np.ndarray, count: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Each start, and the ends of the next `count` records; one past `stop` for those beyond it."""
    trails, beyond = np.empty((count + 1, len(starts)), np.int64), stops + 1
    trails[0] = starts
    for here, there in itertools.pairwise(trails):
        np.add(here, lengths[here], out=there)
        there += FRAME_BYTES
        np.minimum(there, beyond, out=there)
    return trails.T


def _spacing(counts: np.ndarray) -> np.ndarray:
    """The records from one mark to the next."""
    return (counts + (MARKS - 1)) // MARKS


def _grow(values: np.ndarray, length: int) -> np.ndarray:
    grown = np.zeros(length, values.dtype)
    grown[: len(values)] = values
    return grown
