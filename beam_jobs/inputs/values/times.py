"""Times, as microseconds since 1970 in UTC. A date that does not exist is never rolled over."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.scalars import parse_number
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Spelling, is_text
from beam_jobs.inputs.values import numbers
from beam_jobs.inputs.values.cells import (
    Parsed,
    Problems,
    as_text,
    cast_or_none,
    is_present,
    tidy,
    to_numpy,
    without_words,
)
from beam_jobs.inputs.values.lists import elements_of
from beam_jobs.transforms.arrays import dates, exact, zones

# The formats of times that are counted from 1970, with the nanoseconds in one unit.
EPOCH_UNITS = {"%s": 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PLAUSIBLE_SECONDS = (10**8, 10**10)  # 1973 to 2286, which no two units share
_UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT[-+]?0?|Zulu|Universal)|Z|[-+]00(:?00)?", re.IGNORECASE)
_CLOCK_CHANGE = "is skipped or repeated by a clock change in {}; give it an offset from UTC"
_FAR = "is too far from 1970 for a time"
OPEN_CENTURY = "has a year of two digits, whose century is open; set `input.first_year`, as to 1950"


class TimeSpelling(NamedTuple):
    """What the job, or else the head of the input, has settled about a column of times."""

    format: str | None = None
    day_first: bool | None = None
    first_year: int | None = None
    is_unit_found: bool = False
    is_clock: bool = False  # times of day, which count from midnight
    timezone: str | None = None  # of times without an offset
    needs_zone: str | None = None  # a key of the job that takes these times for local ones

    @staticmethod
    def of(column: Column) -> "TimeSpelling":
        return TimeSpelling(
            column.time_format,
            column.day_first,
            column.first_year,
            column.is_unit_found,
            column.is_clock,
            column.timezone,
            column.needs_zone,
        )


class _Times(NamedTuple):
    micros: np.ndarray
    nanos: np.ndarray | int  # beyond the microsecond
    present: np.ndarray
    problems: Problems
    is_local: np.ndarray | bool = False  # without an offset, so that `micros` are on the clock
    is_date: np.ndarray | bool = False  # without a time of day
    zone: str | None = None  # an offset or zone other than UTC that some of them have


def is_time_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def holds_times(column: pa.Array) -> bool:
    """Whether the column's first values are times. Plain numbers are no times."""
    values = elements_of(column[:1000]).values.drop_null()[:5]
    if not is_text(values.type):
        return is_time_type(values.type) and not pa.types.is_duration(values.type)
    texts = (
        each[:60].decode(errors="replace") for each in values.cast(pa.large_binary()).to_pylist()
    )
    spelled = (text.strip().lower() for text in texts if parse_number(text) is None)
    return any(dates.format_of(text, day_first=True) for text in spelled)


def parse_times(
    values: pa.Array, spelling: Spelling, how: TimeSpelling, as_pairs: bool = False
) -> Parsed:
    if is_time_type(values.type):
        times = _of_typed(values)
    elif how.format in EPOCH_UNITS:
        times = _of_counts(values, spelling, EPOCH_UNITS[how.format], how.is_unit_found)
    else:
        text = as_text(values)
        iso = None if how.format or how.is_clock else _of_iso(text, spelling)
        times = iso or _of_text(text, spelling, how)
    if how.timezone and how.is_clock:
        reason = "has an offset, but its date has none; join the two in one column"
        times.problems.append((times.present & ~np.asarray(times.is_local), reason))
    elif how.timezone:
        times = _in_utc(times, how.timezone)
    elif how.needs_zone and times.zone:
        raise JobError(
            f"{how.needs_zone} depends on local time, and its times have the offset or zone "
            f"{times.zone}. Set `input.timezone` to their zone, such as Europe/Berlin, or to UTC "
            "if the days of UTC are meant.",
            key="input.timezone",
        )
    if not as_pairs:
        return Parsed(pa.array(times.micros, mask=~times.present), times.problems)
    pairs = exact.from_integers(times.micros)
    pairs[:, 1] += times.nanos / 1000
    return Parsed(numbers.pairs_with_nulls(pairs, times.present), times.problems)


def _in_utc(times: _Times, timezone: str) -> _Times:
    if not (is_local := times.present & times.is_local).any():
        return times
    micros, is_unique = zones.to_utc(times.micros, timezone)
    is_open = is_local & ~(is_unique | times.is_date)
    problems = [*times.problems, (is_open, _CLOCK_CHANGE.format(timezone))]
    return times._replace(micros=np.where(is_local, micros, times.micros), problems=problems)


def clocks_in_utc(days: pa.Array, clocks: pa.Array, timezone: str) -> Parsed:
    """Local times of day as the time since their days began, which a clock change shortens."""
    starts, pairs = exact.from_arrow(days)[:, 0].astype(np.int64), exact.from_arrow(clocks)
    since_midnight = np.where(pairs[:, 0] < 0, pairs[:, 0] % exact.DAY, pairs[:, 0])
    midnights = zones.to_local(starts, timezone) // exact.DAY * exact.DAY
    moments, is_unique = zones.to_utc(midnights + since_midnight.astype(np.int64), timezone)
    elapsed = np.stack([moments - starts, pairs[:, 1]], axis=1)
    return Parsed(exact.to_arrow(elapsed), [(~is_unique, _CLOCK_CHANGE.format(timezone))])


def _of_typed(values: pa.Array) -> _Times:
    kind = values.type
    counts = to_numpy(values.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    if pa.types.is_date(kind):
        unit = 86400 * 10**9 if kind.bit_width == 32 else 10**6
    else:
        unit = EPOCH_UNITS[kind.unit]
    times = _scale(counts.astype(np.int64, copy=False), unit, is_present(values))
    if zone := getattr(kind, "tz", None):
        return times._replace(zone=None if _UTC.fullmatch(zone) else zone)
    is_date = pa.types.is_date(kind)
    return times._replace(is_local=not pa.types.is_duration(kind), is_date=is_date)


def _scale(counts: np.ndarray, unit: int, present: np.ndarray) -> _Times:
    if unit == 1000:
        return _Times(counts, 0, present, [])
    if unit == 1:
        return _Times(counts // 1000, counts % 1000, present, [])
    most = (2**63 - 1) // (unit // 1000)
    problem = ((counts > most) | (counts < -most), _FAR)
    return _Times(counts * (unit // 1000), 0, present, [problem])


def _of_counts(values: pa.Array, spelling: Spelling, unit: int, is_found: bool) -> _Times:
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
    problems = [*parsed.problems, (is_far, _FAR), *times.problems]
    for name, other in EPOCH_UNITS.items() if is_found else ():
        if other != unit and name != "%s":
            reason = f"counts {name} since 1970, unlike the first rows; a column has one unit"
            problems.append((_is_plausible(pairs[:, 0], other), reason))
    return _Times(times.micros + nanos // 1000, nanos % 1000, times.present, problems)


def _is_plausible(counts: np.ndarray, unit: int) -> np.ndarray:
    low, high = _PLAUSIBLE_SECONDS
    return (low <= (seconds := counts * (unit / 1e9))) & (seconds < high)


def epoch_unit(counts: np.ndarray) -> str | None:
    """The one unit in which all of `counts` are plausible counts from 1970."""
    units = ("s", "ms", "us", "ns")
    return next((unit for unit in units if _is_plausible(counts, EPOCH_UNITS[unit]).all()), None)


def _of_iso(text: pa.Array, spelling: Spelling) -> _Times | None:
    """Parses ISO 8601 quickly if either all times have an offset or none has; else gives None."""
    text = without_words(text, spelling.missing_values)
    # Only ASCII can be read as a time, so the bytes need no check that they are UTF-8.
    text = text.view(pa.string() if text.type in (pa.binary(), pa.string()) else pa.large_string())
    if (typed := cast_or_none(text, pa.timestamp("us"))) is not None:
        is_date = to_numpy(pc.binary_length(text)) == len("2020-01-31")
        return _of_typed(typed)._replace(is_date=is_date)
    if (typed := cast_or_none(text, pa.timestamp("us", "UTC"))) is None:
        return None
    for utc in ("Z", "+00:00", "+00", "+0000", "-00:00", "-00", "-0000"):
        if (is_utc := pc.ends_with(text, utc)).true_count or text.null_count:
            text = text.filter(pc.invert(is_utc))
    zone = re.findall(r"[-+][\d:]+$", text[0].as_py())[0] if len(text) else None
    return _of_typed(typed)._replace(zone=zone)


def _of_text(text: pa.Array, spelling: Spelling, how: TimeSpelling) -> _Times:
    # Times repeat across series, and reading one costs far more than a hash.
    coded = text.dictionary_encode(null_encoding="encode")
    distinct, which = tidy(coded.dictionary, spelling), coded.indices.to_numpy()
    known = is_present(distinct)
    if not known.any():
        return _Times(np.zeros(len(text), np.int64), 0, known[which], [])
    if how.format:
        read = dates.read(distinct, how.format, how.first_year)
        problems = [(~read["exists"], f"does not fit the format {how.format!r}")]
    else:
        read, problems = _of_usual(dates.Spelled(distinct), how)
    problems.append((read["has_open_year"], OPEN_CENTURY))
    offsets = read["offset"][read["exists"] & (read["offset"] != 0)]
    return _Times(
        micros=(read["micros"] - read["offset"])[which],
        nanos=read["nanos"][which],
        present=known[which],
        problems=[((flags & known)[which], reason) for flags, reason in problems],
        is_local=~read["has_offset"][which],
        is_date=~read["has_clock"][which],
        zone=f"UTC{offsets[0] / 3600e6:+g}" if len(offsets) else None,
    )


def _of_usual(spelled: dates.Spelled, how: TimeSpelling) -> tuple[np.ndarray, Problems]:
    fits = spelled.is_clock if how.is_clock else spelled.is_date
    read = spelled.moments(how.day_first is not False, how.first_year, fits)
    problems = [(~fits, "is not a time in a known spelling; give its `format`")]
    impossible = "is not a real date and time"
    if how.is_clock:
        read["micros"] -= np.datetime64("1900-01-01", "us").astype(np.int64)
        problems = [(~fits, "is not a time of day")]
    elif how.day_first is None:
        other = spelled.moments(False, how.first_year, spelled.is_ordered)
        reason = "may have the day or the month first; give its `format`"
        problems.append((_differ(read, other), reason))
        read = np.where(read["exists"], read, other)
    else:
        impossible += f" with the {'day' if how.day_first else 'month'} first, as in the first rows"
    return read, [*problems, (~read["exists"], impossible)]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first["exists"] & second["exists"] & (first["micros"] != second["micros"])


class Evidence:
    """What some tidy text without nulls shows about its spelling of times."""

    def __init__(self, text: pa.Array) -> None:
        spelled = dates.Spelled(text)
        self.dates, self.clocks = int(spelled.is_date.sum()), int(spelled.is_clock.sum())
        self.has_order = bool(spelled.is_ordered.any())
        first = spelled.moments(True, None, spelled.is_date)
        second = spelled.moments(False, None, spelled.is_ordered)
        # How many can only be read so, and one that can be read either way.
        self.day_first = int((spelled.is_ordered & first["exists"] & ~second["exists"]).sum())
        self.month_first = int((second["exists"] & ~first["exists"]).sum())
        self.doubtful = _first(text, _differ(first, second))
        self.open_year = _first(text, first["has_open_year"] | second["has_open_year"])
        self.example = _first(text, first["exists"] | second["exists"] | spelled.is_clock)
        is_day_first = self.day_first >= max(self.month_first, 1)
        self.may_be_year_first = is_day_first and _ends_as_day(text.filter(spelled.is_ordered))

    @property
    def format(self) -> str:
        """The first value's format, with the day first unless more dates have the month there."""
        return dates.format_of(self.example or "", self.day_first >= self.month_first) or "unknown"


def _ends_as_day(ordered: pa.Array) -> bool:
    """Whether the last number of dates such as 21-03-14 can be the day.

    A year changes no more often than a day does.
    """
    found = pc.extract_regex(ordered, r"(?P<first>\d+)\D+\d+\D+(?P<last>\d+)").drop_null()
    firsts, lasts = (set(map(int, field.unique().to_pylist())) for field in found.flatten())
    return max(lasts, default=99) <= 31 and len(lasts) >= len(firsts)


def _first(text: pa.Array, flags: np.ndarray) -> str | None:
    return text[int(flags.argmax())].as_py() if flags.any() else None
