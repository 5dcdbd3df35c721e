"""Local times and UTC, both as microseconds since 1970.

The zones are those of `zoneinfo`, because Arrow's have no summer time after 2037.
"""

import datetime
import zoneinfo
from collections.abc import Callable

import numpy as np

from beam_jobs.transforms.arrays.exact import DAY

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_YEARS_2_TO_9998 = (-718_797 * DAY, 2_932_531 * DAY)  # which `datetime` can shift by a day


def to_local(micros: np.ndarray, zone: str) -> np.ndarray:
    """What the clocks of `zone` show at some moments."""
    clocks = zoneinfo.ZoneInfo(zone)
    return micros + _offsets(micros, lambda time: clocks.fromutc(time.replace(tzinfo=clocks)))


def to_utc(micros: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The moments at which the clocks of `zone` show some times, and whether each is the only one.

    A time that a clock change skips or repeats has the offset from before the change. So a
    midnight always gives its day's first moment.

    >>> local = np.array(["2024-03-31T01:30", "2024-03-31T02:30"], "M8[us]").view(np.int64)
    >>> moments, is_unique = to_utc(local, "Europe/Berlin")
    >>> moments.view("M8[us]").astype("M8[m]").astype(str).tolist(), is_unique.tolist()
    (['2024-03-31T00:30', '2024-03-31T01:30'], [True, False])
    """
    clocks = zoneinfo.ZoneInfo(zone)
    before = _offsets(micros, lambda time: time.replace(tzinfo=clocks))
    after = _offsets(micros, lambda time: time.replace(tzinfo=clocks, fold=1))
    return micros - before, before == after


def _offsets(
    micros: np.ndarray, localize: Callable[[datetime.datetime], datetime.datetime]
) -> np.ndarray:
    """A zone's offset from UTC at each time, in microseconds.

    It asks the zone twice for each day, and for each time only on the day of a clock change.
    """

    def ask(times: np.ndarray) -> np.ndarray:
        aware = (localize(_EPOCH + time * _MICROSECOND) for time in times.tolist())
        offsets = [(time.utcoffset() or datetime.timedelta()) // _MICROSECOND for time in aware]
        return np.array(offsets, np.int64)

    micros = micros.clip(*_YEARS_2_TO_9998)
    days, day_of = np.unique(micros // DAY, return_inverse=True)
    first, last = ask(days * DAY), ask((days + 1) * DAY - 1)
    offsets, changes = first[day_of], (first != last)[day_of]
    seconds, second_of = np.unique(micros[changes] // 10**6, return_inverse=True)
    offsets[changes] = ask(seconds * 10**6)[second_of]
    return offsets
