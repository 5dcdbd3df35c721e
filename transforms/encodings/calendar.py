"""A part of a time in UTC, counted from 0: as a number, a one-hot, or a sine and a cosine.

Each part repeats, so it is a look-up in a table of one cycle. The graph and `of_times` share the
tables, and so agree to the bit.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from beam_jobs.transforms.encodings.specs import MADE_UP_FILLS, FeatureSpec, OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.tables import Stack

PERIODS = {"minute": 60, "hour": 24, "weekday": 7, "day": 31, "month": 12, "day_of_year": 366}

_MINUTE = 60 * 10**6
_DAYS_IN_400_YEARS = 146_097  # after which dates repeat
_THURSDAY = 3  # 1 January 1970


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


@dataclass(frozen=True, kw_only=True)
class _Part(FeatureSpec):
    source = "time"
    keys: ClassVar[tuple[str, ...]] = ("calendar", "format", "fill")

    part: str

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        if options.fill in MADE_UP_FILLS:
            raise ValueError("with `calendar`, `fill` is a time, such as 2020-01-01")
        return {"part": options.calendar}

    @property
    def period(self) -> int:
        return PERIODS[self.part]

    @property
    def loaded_values(self) -> np.ndarray:
        """What is loaded for each value of the part."""
        return np.arange(self.period)

    def parts(self, times: Tensor, missing: Tensor | None) -> Tensor:
        import tensorflow as tf

        if missing is not None:
            times = tf.where(missing, tf.constant(self.fill, tf.int64), times)
        step, cycle = _cycle(self.part)
        return tf.cast(tf.gather(cycle, times // step % len(cycle)), tf.int64)

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        import tensorflow as tf

        return tf.gather(self.loaded_values, self.parts(values, missing))

    def of_times(self, microseconds: np.ndarray) -> np.ndarray:
        step, cycle = _cycle(self.part)
        loaded = self.loaded_values[cycle[microseconds // step % len(cycle)]]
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
        return np.eye(self.period, dtype=np.float32)

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        return self.store(self.parts(values, missing))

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
        return np.stack([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        turns = np.arctan2(loaded[..., 0], loaded[..., 1]) / (2 * np.pi)
        return (turns * self.period).round().astype(np.int64) % self.period
