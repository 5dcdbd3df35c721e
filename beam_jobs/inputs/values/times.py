"""Times, as microseconds since 1970 in UTC. A date that does not exist is never rolled over."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.raw import Spelling, is_text
from beam_jobs.inputs.values import numbers
from beam_jobs.inputs.values.cells import Parsed, Problems, is_present, mask, tidy, to_numpy
from beam_jobs.inputs.values.time_patterns import (
    DAY_AND_MONTH,
    MONTHS,
    USUAL,
    ZONES,
    Pattern,
    pattern_of,
)
from transforms.arrays import exact

# The formats of times that are counted from 1970, with the nanoseconds in one unit.
EPOCH_UNITS = {"%s": 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PLAUSIBLE_SECONDS = (10**8, 10**10)  # 1973 to 2286, which no two units share


class _Times(NamedTuple):
    micros: np.ndarray
    nanos: np.ndarray | int  # beyond the microsecond
    present: np.ndarray
    problems: Problems


def is_time_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def parse_times(
    values: pa.Array,
    spelling: Spelling,
    time_format: str | None = None,
    day_first: bool | None = None,
    as_pairs: bool = False,
) -> Parsed:
    if is_time_type(values.type):
        times = _of_typed(values)
    elif time_format in EPOCH_UNITS:
        times = _of_counts(values, EPOCH_UNITS[time_format], spelling)
    else:
        text = values if is_text(values.type) else values.cast(pa.large_string())
        iso = None if time_format or spelling.missing_values else _of_iso(text)
        times = iso or _of_text(tidy(text, spelling), time_format, day_first)
    if not as_pairs:
        return Parsed(pa.array(times.micros, mask=~times.present), times.problems)
    pairs = exact.from_integers(times.micros)
    pairs[:, 1] += times.nanos / 1000
    return Parsed(numbers.pairs_with_nulls(pairs, times.present), times.problems)


def _of_typed(values: pa.Array) -> _Times:
    kind = values.type
    counts = to_numpy(values.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    if pa.types.is_date(kind):
        unit = 86400 * 10**9 if kind.bit_width == 32 else 10**6
    else:
        unit = EPOCH_UNITS[kind.unit]
    return _scale(counts.astype(np.int64, copy=False), unit, is_present(values))


def _scale(counts: np.ndarray, unit: int, present: np.ndarray) -> _Times:
    if unit == 1:
        return _Times(counts // 1000, counts % 1000, present, [])
    most = (2**63 - 1) // (unit // 1000)
    problem = ((counts > most) | (counts < -most), "is too far from 1970 for a time")
    return _Times(counts * (unit // 1000), 0, present, [problem])


def _of_counts(values: pa.Array, unit: int, spelling: Spelling) -> _Times:
    parsed = numbers.parse_exact(values, spelling)
    pairs = np.nan_to_num(parsed.values.values.to_numpy().reshape(-1, 2), posinf=0, neginf=0)
    is_far = np.abs(pairs[:, 0]) >= 2.0**63
    pairs[is_far] = 0
    wholes = np.floor(pairs)
    times = _scale(wholes.astype(np.int64).sum(axis=1), unit, is_present(parsed.values))
    fraction = (pairs - wholes).sum(axis=1) * unit
    # Of a float's fraction of a second, only the microseconds are real.
    nanos = (np.round(fraction, -3) if unit > 1000 else np.round(fraction)).astype(np.int64)
    nanos += times.nanos
    problems = [*parsed.problems, (is_far, "is too far from 1970 for a time"), *times.problems]
    return _Times(times.micros + nanos // 1000, nanos % 1000, times.present, problems)


def epoch_unit(values: np.ndarray) -> str | None:
    """The one unit in which all of `values` are plausible counts from 1970."""
    low, high = _PLAUSIBLE_SECONDS
    for unit in ("s", "ms", "us", "ns"):
        seconds = values * (EPOCH_UNITS[unit] / 1e9)
        if len(values) and low <= seconds.min() and seconds.max() < high:
            return unit
    return None


def _of_iso(text: pa.Array) -> _Times | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            strings = text.cast(pa.large_string())
            strings[:16].cast(kind)
            return _of_typed(strings.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None


def _matches(
    text: pa.Array, patterns: tuple[Pattern, ...]
) -> Iterator[tuple[Pattern, np.ndarray, pa.Array]]:
    """For each pattern, the places of the values that it is the first to fit, and their fields."""
    left = np.flatnonzero(is_present(text))
    for pattern in patterns:
        if not len(left):
            return
        fits = mask(pc.match_substring_regex(text.take(left), pattern.regex))
        if fits.any():
            yield pattern, left[fits], pc.extract_regex(text.take(left[fits]), pattern.regex)
            left = left[~fits]


def _of_text(text: pa.Array, time_format: str | None, day_first: bool | None) -> _Times:
    # Times repeat across series, and extracting fields costs far more than a hash.
    coded = text.dictionary_encode()
    distinct = coded.dictionary
    micros, nanos = np.zeros((2, len(distinct) + 1), np.int64)
    fits, exists, is_open = np.zeros((3, len(distinct) + 1), bool)
    for _, places, fields in _matches(
        distinct, (pattern_of(time_format),) if time_format else USUAL
    ):
        fits[places] = True
        micros[places], nanos[places], exists[places], is_open[places] = _assemble(
            fields, day_first
        )
    which, present = to_numpy(coded.indices), is_present(text)
    unknown = "is not a time in a known spelling; give its `format`"
    impossible = "is not a real date and time"
    if day_first is not None:
        impossible += f" with the {'day' if day_first else 'month'} first, as in the first rows"
    problems = [
        (~fits, f"does not fit the format {time_format!r}" if time_format else unknown),
        (is_open, "may have the day or the month first; give its `format`"),
        (~exists, impossible),
    ]
    problems = [(flags[which] & present, reason) for flags, reason in problems]
    return _Times(micros[which], nanos[which], present, problems)


class _Fields:
    def __init__(self, fields: pa.StructArray) -> None:
        self._fields = fields
        self.names = {field.name for field in fields.type}

    def text(self, name: str) -> pa.Array:
        if name in self.names:
            return self._fields.field(name)
        return pa.repeat(pa.scalar("", pa.large_string()), len(self._fields))

    def number(self, name: str, default: int = 0) -> np.ndarray:
        if name not in self.names:
            return np.full(len(self._fields), default)
        return to_numpy(pc.ascii_lpad(self.text(name), 1, "0").cast(pa.int64()))

    def place_in(self, name: str, words: list[str], letters: int = 9) -> np.ndarray:
        """From 1; 0 for none."""
        text = pc.utf8_slice_codeunits(self.text(name), 0, letters)
        return to_numpy(pc.add(pc.index_in(text, pa.array(words, text.type)), 1)).astype(np.int64)


def _assemble(parts: pa.StructArray, day_first: bool | None) -> tuple[np.ndarray, ...]:
    """Microseconds, nanoseconds, whether the time exists, and whether it has two readings."""
    fields = _Fields(parts)
    year = fields.number("year", 1900)
    month, day = fields.number("month", 1), fields.number("day", 1)
    is_short = to_numpy(pc.binary_length(fields.text("year"))) == 2
    year = year + is_short * np.where(year < 69, 2000, 1900)  # as strptime does
    is_open = np.zeros(len(parts), bool)
    if "name" in fields.names:
        month = fields.place_in("name", [name[:3] for name in MONTHS], 3)
    if "first" in fields.names:
        first, second = fields.number("first"), fields.number("next")
        if day_first is None:
            is_open = (first <= 12) & (second <= 12) & (first != second)
        leads = first > 12 if day_first is None else day_first
        day, month = np.where(leads, first, second), np.where(leads, second, first)
    span = 1
    if "day_of_year" in fields.names:
        day, month, span = fields.number("day_of_year"), np.ones_like(month), 12
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + day - 1
    exists = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1)
    exists &= days < (months + span).astype("datetime64[D]").astype(np.int64)

    hour, minute, second = (fields.number(name) for name in ("hour", "minute", "second"))
    half = fields.place_in("half", ["a", "p"])
    exists &= np.where(half > 0, hour <= 12, hour < 24) & (minute < 60) & (second < 60)
    hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
    zone_hours, zone_minutes = fields.number("zone_hours"), fields.number("zone_minutes")
    exists &= (zone_hours < 24) & (zone_minutes < 60)
    sign = fields.place_in("sign", ["+", "-"])
    named = np.array([0, *ZONES.values()])[fields.place_in("zone", list(ZONES))] * 60
    offset = np.where(sign > 0, (zone_hours * 60 + zone_minutes) * (3 - 2 * sign), named)
    digits = pc.ascii_rpad(pc.utf8_slice_codeunits(fields.text("fraction"), 0, 9), 9, "0")
    nanos = to_numpy(digits.cast(pa.int64()))
    seconds = ((days * 24 + hour) * 60 + minute - offset) * 60 + second
    return seconds * 10**6 + nanos // 1000, nanos % 1000, exists, is_open


class Survey(NamedTuple):
    """What some text shows about its spelling of times."""

    label: str | None  # of the commonest pattern
    fitting: int
    day_first: int  # values that can only be read so
    month_first: int
    doubtful: str | None  # one that can be read either way
    may_be_year_first: bool  # as in 21-03-14


def survey(values: pa.Array, spelling: Spelling) -> Survey:
    text = tidy(values, spelling)
    counts: dict[str, int] = {}
    day_first, month_first, doubtful = 0, 0, None
    may_be_year_first = False
    for pattern, places, parts in _matches(text, USUAL):
        counts[pattern.label] = len(places)
        if pattern is DAY_AND_MONTH:
            first, second = _Fields(parts).number("first"), _Fields(parts).number("next")
            day_first = int(((first > 12) & (first <= 31) & (second <= 12)).sum())
            month_first = int(((second > 12) & (second <= 31) & (first <= 12)).sum())
            # A year changes no more often than a day does.
            years = _Fields(parts).number("year")
            may_be_year_first = years.max() <= 31 and len(set(years)) >= len(set(first))
            if (is_open := (first <= 12) & (second <= 12) & (first != second)).any():
                doubtful = text[int(places[is_open.argmax()])].as_py()
    label = max(counts, key=counts.__getitem__, default=None)
    return Survey(label, sum(counts.values()), day_first, month_first, doubtful, may_be_year_first)
