"""Finds records by their numbers, a whole batch at a time.

A stretch is the records from one seek point of a shard's index to the next: some 64 KiB, or one
large record. Each length leads to the next record, so a stretch is walked once, and the places of
16 of its records are kept as marks. That takes a thousandth of its size, and leaves few steps from
a mark to any record. All stretches of a batch take their steps together.
"""

import numpy as np

from beam_jobs.tfrecord import FRAME_BYTES, words

MARKS = 16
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


class Stretches:
    """Those of the shards that have been listed. A record's key counts through them in turn."""

    def __init__(self, shard_starts: np.ndarray) -> None:
        self._shard_starts = shard_starts
        self.is_listed = np.zeros(len(shard_starts), bool)
        self._key_less_number = np.zeros(len(shard_starts), np.int64)
        self._first_keys = np.zeros(1, np.int64)
        self.rows = np.zeros(1, _ROW)
        self.count = 0

    def list_shard(self, shard: int, counts: np.ndarray, bounds: np.ndarray) -> None:
        """Adds stretches with these numbers of records, between these offsets in the file."""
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
        """The row of each record's stretch, and its place among that one's records."""
        keys = numbers + self._key_less_number[shards]
        rows = self._first_keys[1 : self.count].searchsorted(keys, "right")
        return rows, keys - self._first_keys[rows]

    def ahead_of(self, rows: np.ndarray, most_bytes: int) -> np.ndarray:
        """What will be wanted next, where one of `rows` follows a stretch that has been read."""
        addresses, shards = self.rows["address"], self.rows["shard"]
        heads = rows[(rows > 0) & (addresses[rows - 1] >= 0)]
        reach = most_bytes // max(int(self.rows["size"][heads].sum()), 1) if len(heads) else 0
        later = np.minimum(heads[:, None] + np.arange(reach), self.count - 1)
        return later[(addresses[later] < 0) & (shards[later] == shards[heads, None])]

    def walk(
        self, data: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        """Gives an address to each stretch whose records fill `data[start:stop]` exactly."""
        for first in range(0, len(rows), _WALKED_TOGETHER):
            part = slice(first, first + _WALKED_TOGETHER)
            self._walk(words(data, "<u4"), rows[part], starts[part], stops[part])

    def _walk(
        self, lengths: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> None:
        counts, each = self.rows["count"][rows].astype(np.int64), np.arange(len(rows))
        trail, beyond = np.empty((counts.max() + 1, len(rows)), np.int64), stops + 1
        trail[0] = starts
        for here, there in zip(trail, trail[1:], strict=False):
            np.add(here, lengths[here], out=there)
            there += FRAME_BYTES
            np.minimum(there, beyond, out=there)
        sizes = np.diff(trail, axis=0)
        are_alike = ((sizes == sizes[0]) | (np.arange(len(sizes))[:, None] >= counts)).all(axis=0)
        marked = np.minimum(np.arange(MARKS)[:, None] * _spacing(counts), counts - 1)
        marks = trail[marked, each] - starts
        is_sound = (trail[counts, each] == stops) & (marks[-1] < 1 << 16)
        self.rows["marks"][rows] = marks.T
        self.rows["stride"][rows] = np.where(are_alike & (counts > MARKS), sizes[0], 0)
        self.rows["address"][rows] = np.where(is_sound, starts, -1)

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


def _spacing(counts: np.ndarray) -> np.ndarray:
    """The records from one mark to the next."""
    return (counts + (MARKS - 1)) // MARKS


def _grow(values: np.ndarray, length: int) -> np.ndarray:
    grown = np.zeros(length, values.dtype)
    grown[: len(values)] = values
    return grown
