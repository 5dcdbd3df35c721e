"""Numbers, times and durations as a job file spells them."""

import contextlib
import functools
import math
import re
from decimal import Decimal, InvalidOperation

import pyarrow as pa

from beam_jobs.transforms.arrays import dates, zones

_SECOND = 10**6
_MICROSECONDS = {
    "us": 1,
    "ms": 1000,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "min": 60 * _SECOND,
    "h": 3600 * _SECOND,
    "d": 86400 * _SECOND,
    "w": 7 * 86400 * _SECOND,
}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?(us|ms|min|s|m|h|d|w) ?")
INTEGER_RANGES = {
    "int64": range(-(2**63), 2**63),
    "int32": range(-(2**31), 2**31),
    "uint16": range(2**16),
    "uint8": range(2**8),
}
_BOOLEANS = {"true": 1, "1": 1, "yes": 1, "false": 0, "0": 0, "no": 0}
_FLOAT32_MAX = 3.4028235e38


def parse_number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < 309 else None


@functools.lru_cache(1024)
def parse_time(text: str, spelling: str | None = None, zone: str | None = None) -> int | None:
    """Microseconds since 1970 of a time that begins with its year, or is in the format `spelling`.

    Without an offset the time is local to `zone`, or else UTC.

    >>> parse_time("2024-Q2", zone="Europe/Berlin") == parse_time("2024-03-31T22:00Z")
    True
    """
    text = text.strip().lower()
    usual = dates.format_of(text, day_first=False)
    formats = [usual] * usual.startswith(("%Y", "%G"))
    if spelling:
        formats.insert(usual.startswith("%Y-%m-%d"), spelling)
    for time_format in formats:
        with contextlib.suppress(ValueError, re.error):
            moment = dates.read(pa.array([text]), time_format)
            if moment["exists"][0] and zone and not moment["has_offset"][0]:
                return int(zones.to_utc(moment["micros"], zone)[0][0])
            if moment["exists"][0]:
                return int(moment["micros"][0] - moment["offset"][0])
    return None


def is_local_time(text: str, spelling: str | None = None) -> bool:
    """Whether `text` is a time without an offset, which is another moment in each zone."""
    return parse_time(text, spelling) != parse_time(text, spelling, "Etc/GMT+1")


def parse_duration(text: str) -> Decimal | None:
    """Microseconds in a duration with units.

    >>> int(parse_duration("1h30m"))
    5400000000
    """
    if not text or _DURATION_PART.sub("", text):
        return None
    parts = _DURATION_PART.findall(text)
    return sum((Decimal(amount) * _MICROSECONDS[unit] for amount, unit in parts), Decimal(0))


def parse_step(text: str) -> tuple[Decimal, str] | None:
    """A length of `every` or `max_gap`, as an amount and its unit.

    The unit is one of the calendar, "us" for a fixed duration, or "" for a plain number.

    >>> [parse_step(text)[1] for text in ("3mo", "1d", "24h", "0.5")]
    ['mo', 'd', 'us', '']
    """
    if of_calendar := re.fullmatch(r"(\d{1,6}) ?(d|w|bd|mo|q|y)", text):
        return Decimal(of_calendar[1]), of_calendar[2]
    if (duration := parse_duration(text)) is not None:
        return duration, "us"
    return None if (number := parse_number(text)) is None else (number, "")


def parse_value(
    text: str, dtype: str, spelling: str | None = None, zone: str | None = None
) -> float | int:
    """`text` as a value of a numeric feature's `dtype`."""
    number = parse_number(text)
    value: float | int | None = None
    if dtype == "bool":
        value = _BOOLEANS.get(text.lower())
    elif dtype == "timestamp" and number is None:
        value = parse_time(text, spelling, zone)
    elif dtype.startswith("float"):
        limit = _FLOAT32_MAX if dtype == "float32" else math.inf
        if text.lower() in ("nan", ".nan"):
            value = math.nan
        elif number is not None and abs(float(number)) < limit:
            value = float(number)
    elif number is not None and number == int(number):
        allowed = INTEGER_RANGES.get(dtype, INTEGER_RANGES["int64"])
        value = int(number) if int(number) in allowed else None
    if value is None:
        raise ValueError(f"{text!r} is not a {dtype} value")
    return value
