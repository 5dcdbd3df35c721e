"""A part of a local time, counted from 0: as a number, a one-hot, or a sine and a cosine.

Each part repeats, so it is a look-up in a table of one cycle. The graph and its twin share the
tables, and so agree to the bit.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from beam_jobs.transforms.arrays import zones
from beam_jobs.transforms.encodings.specs import FeatureSpec, OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.stacks import Stack

PERIODS = {"minute": 60, "hour": 24, "weekday": 7, "day": 31, "month": 12, "day_of_year": 366}

_MINUTE = 60 * 10**6
_DAYS_IN_400_YEARS = 146_097  # after which dates repeat
_THURSDAY = 3  # 1 January 1970
# No zone changed its clocks before the first of these, and from the second on all follow a rule.
_FIRST_CHANGE, _RULES_BEGIN = np.array(["1840", "2100"], "M8[s]").astype(np.int64).tolist()
_SHORTEST_OFFSET = 3 * 86_400  # seconds; no zone has kept one for less


@functools.cache
def _cycle(part: str) -> tuple[int, np.ndarray]:
    """A step in microseconds, and the part at each step of the cycle that starts in 1970."""
    if part in ("minute", "hour"):
        return _MINUTE * (60 if part == "hour" else 1), np.arange(PERIODS[part], dtype=np.int16)
    days = np.arange(_DAYS_IN_400_YEARS).astype("M8[D]")
    months, years = days.astype("M8[M]"), days.astype("M8[Y]")
    parts = {
        "weekday": (np.arange(7) + _THURSDAY) % 7,
        "day": days - months,
        "month": months - years,
        "day_of_year": days - years,
    }
    return _MINUTE * 60 * 24, parts[part].astype(np.int16)


@functools.cache
def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds at which a zone's offset changes, and its offsets around them in microseconds.

    `zoneinfo` does not list them, so they are found by halving.
    """

    def offsets(seconds: np.ndarray) -> np.ndarray:
        return zones.to_local(seconds * 10**6, zone) - seconds * 10**6

    end = _RULES_BEGIN + _DAYS_IN_400_YEARS * 86_400 + _SHORTEST_OFFSET
    probes = np.arange(_FIRST_CHANGE, end, _SHORTEST_OFFSET)
    found = offsets(probes)
    places = np.flatnonzero(np.diff(found))
    before, after = probes[places], probes[places + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_early = offsets(middle) == found[places]
        before, after = np.where(is_early, middle, before), np.where(is_early, after, middle)
    return after, np.append(found[0], found[places + 1])


def _to_local(times: Tensor, zone: str) -> Tensor:
    import tensorflow as tf

    changes, offsets = _clock_changes(zone)
    seconds = tf.reshape(times, [-1]) // 10**6
    in_first_cycle = _RULES_BEGIN + (seconds - _RULES_BEGIN) % (_DAYS_IN_400_YEARS * 86_400)
    places = tf.searchsorted(changes, tf.minimum(seconds, in_first_cycle), side="right")
    return times + tf.reshape(tf.gather(offsets, places), tf.shape(times))


@dataclass(frozen=True, kw_only=True)
class _Part(FeatureSpec):
    source = "time"
    keys: ClassVar[tuple[str, ...]] = ("calendar", "format", "fill")

    part: str

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        if options.fill == "mean":
            raise ValueError("with `calendar`, `fill` is `previous` or a time, such as 2020-01-01")
        return {"part": options.calendar}

    @property
    def period(self) -> int:
        return PERIODS[self.part]

    @property
    def loaded_values(self) -> np.ndarray:
        """What is loaded for each value of the part, and then for a time that is missing."""
        return np.append(np.arange(self.period), 0)

    @property
    def stored_values(self) -> np.ndarray:
        return self.loaded_values if self.index_depth is None else np.arange(self.period + 1)

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        import tensorflow as tf

        step, cycle = _cycle(self.part)
        times = _to_local(values, self.zone) if self.zone else values
        parts = tf.cast(tf.gather(cycle, times // step % len(cycle)), tf.int32)
        if missing is not None:
            parts = tf.where(missing, self._filled_part, parts)
        return tf.gather(self.stored_values, parts)

    def encode_numbers(
        self, values: np.ndarray, missing: np.ndarray | None, series: np.ndarray | None
    ) -> np.ndarray:
        parts = self._parts(values)
        return self.stored_values[
            parts if missing is None else np.where(missing, self._filled_part, parts)
        ]

    @property
    def _filled_part(self) -> int:
        return int(self._parts(np.array(self.fill))) if isinstance(self.fill, int) else self.period

    def _parts(self, times: np.ndarray) -> np.ndarray:
        step, cycle = _cycle(self.part)
        local = zones.to_local(times.ravel(), self.zone) if self.zone else times
        return cycle[local // step % len(cycle)].reshape(times.shape)

    def of_times(self, microseconds: np.ndarray) -> np.ndarray:
        loaded = self.loaded_values[self._parts(microseconds)]
        return loaded.reshape(*microseconds.shape, *self.loaded_shape)

    def words(self, loaded: np.ndarray) -> str:
        return f"{self.part} {super().words(loaded)}" if loaded.any() else "(missing)"


@dataclass(frozen=True, kw_only=True)
class Calendar(_Part):
    @property
    def buckets(self) -> int:
        return self.period


@dataclass(frozen=True, kw_only=True)
class CalendarOneHot(_Part, OneHotSpec):
    encode = "one_hot"
    keys = (*_Part.keys, "store")

    @property
    def slots(self) -> int:
        return self.period

    @property
    def loaded_values(self) -> np.ndarray:
        return np.eye(self.period + 1, self.period, dtype=np.float32)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return np.array([*map(str, range(self.period)), ""], object)[self.strongest(loaded)]


@dataclass(frozen=True, kw_only=True)
class Cyclic(_Part):
    encode = "cyclic"

    @property
    def natural_shape(self) -> tuple[int, ...]:
        return (*self.raw_shape, 2)

    @property
    def loaded_values(self) -> np.ndarray:
        angles = 2 * np.pi * np.arange(self.period) / self.period
        points = np.stack([np.sin(angles), np.cos(angles)], axis=1)
        return np.vstack([points, [0, 0]]).astype(np.float32)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        turns = np.arctan2(loaded[..., 0], loaded[..., 1]) / (2 * np.pi)
        return (turns * self.period).round().astype(np.int64) % self.period
