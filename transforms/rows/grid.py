"""Steps in time: fixed durations and plain numbers, and local days, weeks, months and years.

Times are the pairs of `arrays.exact`. A grid maps them to positions on a line on which all its
steps are equally long, so that counting and inserting steps is the same for every unit.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from beam_jobs.transforms.arrays import exact, zones
from beam_jobs.transforms.arrays.exact import DAY

HOUR = DAY // 24
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_DAYS = {"d": 1, "w": 7, "bd": 1}
_FIRST_MONDAY = 4 * DAY  # 5 January 1970
_RECENT = np.array([50 * 365 * DAY])  # when zones no longer had offsets of odd minutes


@dataclass(frozen=True)
class Grid:
    """Steps of `amount` units. They start at any row, or if `is_aligned`, at round times."""

    amount: Fraction
    unit: str  # of the calendar; "us" for a fixed duration; "" for plain numbers
    zone: str | None = None
    is_aligned: bool = False
    is_float32: bool = False  # whether the times carry float32's rounding

    @property
    def usual_length(self) -> float:
        """A step's length in microseconds or plain numbers, taking a month as 31 days."""
        days = _DAYS.get(self.unit) or 31 * _MONTHS.get(self.unit, 0)
        return float(self.amount * (days * DAY or 1))

    def count(self, earlier: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole steps from some times to others, and whether nothing is left over."""
        return self._count(self._positions(earlier), self._positions(later))

    def count_between(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`count` from each time to the next."""
        if self.is_aligned:
            return np.diff(self.numbers(times)).astype(float), np.ones(len(times) - 1, bool)
        positions = self._positions(times)
        steps, is_whole = self._count(positions[:-1], positions[1:])
        if self.unit == "bd":
            is_weekday = (self.to_local(times) - _FIRST_MONDAY) // DAY % 7 < 5
            is_whole &= is_weekday[:-1] & is_weekday[1:]
        return steps, is_whole

    def is_exceeded(self, times: np.ndarray) -> np.ndarray:
        """Whether it is more than one step from each time to the next."""
        positions = self._positions(times)
        errors = self._errors(positions)
        return exact.steps(positions) > self._size + errors[:-1] + errors[1:]

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times that many steps later.

        >>> day = exact.from_integers(np.array(["2024-01-31"], "M8[us]").view(np.int64))
        >>> later = Grid(Fraction(1), "mo").after(day, np.array([1]))
        >>> str(micros(later).view("M8[us]")[0])
        '2024-02-01T00:00:00.000000'
        """
        if self.is_aligned:
            return self.starts(self.numbers(times) + steps.astype(np.int64))
        positions, elapsed = self._positions(times), steps * self._size
        if self._is_fixed:
            # Rounded up, or 0.7 + 0.1 would miss a split that starts at 0.8.
            errors = self._errors(positions) + (elapsed % 1 != 0) * np.spacing(elapsed)
            return exact.add(positions, elapsed + errors)
        return self._from_calendar(micros(positions) + elapsed.astype(np.int64))

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """The number of the aligned step that holds each time."""
        if not self.unit and (self.amount.denominator > 1 or (times[:, 0] % 1).any()):
            scaled = (times[:, 0] + exact.rounding(times, self.is_float32)) / float(self.amount)
            nearest = np.rint(scaled)
            is_start = nearest * self.amount.numerator / self.amount.denominator == times[:, 0]
            return np.where(is_start, nearest, np.floor(scaled)).astype(np.int64)
        if self._is_fixed:
            return (micros(times) - self._origin) // self._whole_size
        numbers = (self._to_calendar(times) - self._origin) // self._whole_size
        if self.unit == "us" and self._whole_size % HOUR:
            # A clock that is put back shows a step's start twice; the step starts only once.
            numbers += times[:, 0] >= self.starts(numbers + 1)[:, 0]
        return numbers

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        """The first moments of aligned steps."""
        if not self.unit and self.amount.denominator > 1:
            return exact.from_floats(
                numbers * float(self.amount.numerator) / self.amount.denominator
            )
        places = numbers * self._whole_size + self._origin
        return exact.from_integers(places) if self._is_fixed else self._from_calendar(places)

    def to_local(self, times: np.ndarray) -> np.ndarray:
        """Microseconds as the zone's clocks show them."""
        return zones.to_local(micros(times), self.zone) if self.zone else micros(times)

    def _to_utc(self, local: np.ndarray) -> np.ndarray:
        return zones.to_utc(local, self.zone)[0] if self.zone else local

    @property
    def _is_fixed(self) -> bool:
        """Whether the steps are equally long in UTC. Aligned ones of hours follow the clock."""
        if self.unit == "us":
            return not (self.is_aligned and self.zone and self.amount > HOUR)
        return not self.unit or (self.unit in ("d", "w") and not self.zone)

    @property
    def _size(self) -> float:
        return 1.0 if self.is_aligned else float(self.amount * (_DAYS.get(self.unit, 0) * DAY or 1))

    @property
    def _whole_size(self) -> int:
        return max(int(self.amount * (_DAYS.get(self.unit, 0) * DAY or 1)), 1)

    @property
    def _origin(self) -> int:
        """A place at which an aligned step starts."""
        if self.unit == "us" and self.zone and self._is_fixed:
            return int((_RECENT - zones.to_local(_RECENT, self.zone))[0])
        return _FIRST_MONDAY if self.unit == "w" else 0

    def _positions(self, times: np.ndarray) -> np.ndarray:
        if self.is_aligned:
            return exact.from_integers(self.numbers(times))
        return times if self._is_fixed else exact.from_integers(self._to_calendar(times))

    def _errors(self, positions: np.ndarray) -> np.ndarray:
        if self.unit or self.is_aligned:
            return np.zeros(len(positions))
        return exact.rounding(positions, self.is_float32)

    def _count(self, earlier: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = self._size
        distances = (later[:, 0] - earlier[:, 0]) + (later[:, 1] - earlier[:, 1])
        steps = np.rint(distances / size)
        if (is_whole := distances == steps * size).all():
            return steps, is_whole
        # Times that were made by adding up a fraction gather an error with each step.
        error = self._errors(earlier) + self._errors(later) + (size % 1 != 0) * np.spacing(size)
        slack = np.minimum(np.maximum(steps, 1) * error, size / 4)
        is_whole = np.abs(distances - steps * size) <= slack
        return np.where(is_whole, steps, np.floor(distances / size)), is_whole

    def _to_calendar(self, times: np.ndarray) -> np.ndarray:
        """Months, quarters or years since 1970; or else local microseconds, less any weekends."""
        local = self.to_local(times)
        if self.unit in _MONTHS:
            return local.view("M8[us]").astype("M8[M]").view(np.int64) // _MONTHS[self.unit]
        if self.zone and not self.is_aligned and len(late := np.flatnonzero(local % DAY == HOUR)):
            # Where a clock change skips midnight, the day's first moment stands for it.
            is_first = self._to_utc(local[late] - HOUR) == micros(times[late])
            local[late[is_first]] -= HOUR
        if self.unit == "bd":
            weeks, within = np.divmod(local - _FIRST_MONDAY, 7 * DAY)
            return weeks * 5 * DAY + np.minimum(within, 5 * DAY - 1)  # a weekend ends its Friday
        return local

    def _from_calendar(self, places: np.ndarray) -> np.ndarray:
        if self.unit in _MONTHS:
            places = (places * _MONTHS[self.unit]).view("M8[M]").astype("M8[us]").view(np.int64)
        if self.unit == "bd":
            weeks, within = np.divmod(places, 5 * DAY)
            places = weeks * 7 * DAY + within + _FIRST_MONDAY
        return exact.from_integers(self._to_utc(places))


def micros(times: np.ndarray) -> np.ndarray:
    """Exact times or numbers, rounded down to integers."""
    whole = np.floor(times[:, 0])
    if not times[:, 1].any():
        return whole.astype(np.int64)
    return whole.astype(np.int64) + np.floor(times[:, 0] - whole + times[:, 1]).astype(np.int64)
