"""Times that are spelled out, in trimmed lower-case text.

pandas reads them by a strptime format: the job's, or the one that each text's own look implies.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.exact import DAY
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

OPEN_YEARS = range(2035, 2069)  # where strptime puts two digits that may as well mean the past
# `micros` are those on the clock, which is `offset` ahead of UTC; `nanos` go beyond them.
MOMENT = np.dtype(
    [(name, "i8") for name in ("micros", "nanos", "offset")]
    + [(name, "?") for name in ("exists", "has_clock", "has_offset", "has_open_year")]
)

# Hours east of UTC. CST, IST and BST are absent because each names several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONE = "|".join(_ZONES)
_OFFSET = r"[-+](?:2[0-3]|[01]?\d)(?::?[0-5]\d)?(?::[0-5]\d)?"
_ZONED = (
    rf"^(?P<time>.*?)\s*(?P<zone>(?:{_ZONE})? ?{_OFFSET}|[-+]\d{{4}} ?(?:{_ZONE})|{_ZONE})"
    r"(?P<year>(?:\s+\d{4})?)$"
)
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|ust|t?ember|ober|[tey])?"

_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "e": "%d"}
_SHORTHANDS |= {"c": "%a %b %d %H:%M:%S %Y", "x": "%m/%d/%y", "X": "%H:%M:%S"}
_SHORTHANDS |= {"B": "%b", "A": "%a", "Z": "%z"}
# By directive, the ways in which people write it that strptime does not take, and what it takes.
_RESPELLED = {
    "%b": [(rf"{_MONTH}\.?", r"\1")],
    "%a": [(rf"{_WEEKDAY}\.?", r"\1")],
    "%p": [(r"([ap])\.?m\.?", r"\1m"), (r"(^|[ t])00?(:\d)", r"\112\2")],
    "%f": [(r"([.,]\d{9})\d+", r"\1")],
    " ": [(r"\pZ", " ")],
}
# strptime ignores each of these directives unless the format has one of those others.
_NEEDS = {"W": "Yy", "U": "Yy", "a": "djWUV", "w": "djWUV", "u": "djWUV", "I": "p", "p": "HI"}

# The parts of a usual spelling that can be only one thing, in the order that they are sought.
_EVIDENT: dict[str, Any] = {
    r"^\d{8}([t _-]?)\d{6}(?!\d)": r"%Y%m%d\1%H%M%S",
    r"^\d{8}([t _-]?)\d{4}(?!\d)": r"%Y%m%d\1%H%M",
    r"^\d{8}(?= |$)": "%Y%m%d",
    r"(?<!\d)\d\d?:\d\d(?!\d)": "%H:%M",
    r"(?<=-\d\d[t ])\d\d(?=z?$)": "%H",
    r"(?<=%M:)\d\d(?!\d)": "%S",
    r"(?<=%S[.,])\d+": "%f",
    r"%H(.*%[MSf]\s*)[ap]\.?m\.?": r"%I\1%p",
    rf"(%[HMSfp] ?)({_ZONE})\b": lambda found: found[1] + ("%z", "%Z")[found[2] != "z"],
    r"(%[MSfpZ] ?)[-+]\d\d?(:?\d\d)?(?!\d)": r"\1%z",
    f"^{_WEEKDAY}": lambda found: "%a" if len(found[0]) == 3 else "%A",
    _MONTH: lambda found: "%b" if len(found[0]) == 3 else "%B",
    "t(?=%[HI])": "T",
}
_PERIODS = {
    r"\d{4}([- ]?)w\d\d?": r"%G\1W%V",
    r"\d{4}(-?)w\d\d\1\d": r"%G\1W%V\1%u",
    r"\d{4}([- ]?)q\d": r"%Y\1Q%q",
    r"q\d([- /])\d{4}": r"Q%q\1%Y",
}
_FIELDS_AND_SEPARATORS = r"(%.|:%[MS]|\d(st|nd|rd|th)?|[-/.,\s_T]|at )+"
# What its other numbers mean, by their look: Y has four digits, n one or two, and b is a month.
_ORDERS = {"nnY": "dmY", "nnn": "dmy", "Ynn": "Ymd", "Yn": "Ym", "nY": "mY", "": ""}
_ORDERS |= {"bnY": "dY", "nbY": "dY", "bnn": "dy", "nbn": "dy", "Ybn": "Yd", "bY": "Y"}
# Times that pass for whole numbers. Each directive has a fixed width in them.
_COMPACT = (
    *("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S%f", "%Y%m", "%G%V"),
    *("%Y%j", "%Y%j%H", "%Y%j%H%M%S", "%y%m%d", "%y%m%d%H%M", "%y%m%d%H%M%S", "%y%m%d%H%M%S%f"),
    *("%d%m%Y%H", "%m%d%Y%H", "%d%m%Y%H%M", "%m%d%Y%H%M"),
)
_DIGITS = {
    **dict.fromkeys("YG", r"(19|20)\d\d"),
    **dict.fromkeys("MS", r"[0-5]\d"),
    "y": r"\d\d",
    "m": "(0[1-9]|1[0-2])",
    "V": r"(0[1-9]|[1-4]\d|5[0-3])",
    "d": r"(0[1-9]|[12]\d|3[01])",
    "j": r"(00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])",
    "H": r"([01]\d|2[0-4])",
    "f": r"\d{2,3}",
}
_ALL_DIGITS_ALIKE = bytes.maketrans(b"0123456789", b"1" * 10)


def check_format(time_format: str) -> None:
    """Raises ValueError for a format that is faulty, or that would be partly ignored."""
    fields = re.findall("%([^%])", _plain_format(time_format).replace("%%", "").replace("%z", ""))
    if not fields:
        raise ValueError("it has no directive; write it as in '%d/%m/%Y %H:%M'")
    if len(set(fields)) < len(fields) or {"q", "m"} <= set(fields):
        raise ValueError("it has a field twice; %m is the month and %M the minute")
    for field in fields:
        if field in _NEEDS and not set(_NEEDS[field]) & set(fields):
            raise ValueError(f"%{field} means nothing without %{' or %'.join(_NEEDS[field])}")
    read(pa.array(["1 z"]), time_format)


def read(text: pa.Array, time_format: str, first_year: int | None = None) -> np.ndarray:
    """A MOMENT for each text. Without a date it lies in 1900-01-01."""
    import pandas

    plain, moments = _plain_format(time_format), np.zeros(len(text), MOMENT)
    moments["has_clock"], moments["has_offset"] = bool(re.search("%[HI]", plain)), "%z" in plain
    for pattern, new in (pair for key in _RESPELLED if key in plain for pair in _RESPELLED[key]):
        text = pc.replace_substring_regex(text, pattern, new)
    if "%z" in plain:
        text, moments["offset"] = _without_zones(text)
    is_open = text.is_valid().to_numpy(zero_copy_only=False)
    for spelling, suffix, days_later in _readings(re.sub(r"\s*%z", "", plain)):
        if not len(places := np.flatnonzero(is_open & ~moments["exists"])):
            break
        # In upper case, pandas finds the T of ISO 8601, and does not take "now" for the present.
        texts = pc.ascii_upper(text.take(places)).to_numpy(zero_copy_only=False) + suffix
        found = pandas.to_datetime(texts, format=spelling, errors="coerce", cache=False)
        times = found.to_numpy().astype("M8[us]")
        exists = ~np.isnat(times) & ~_is_rolled_over(times, texts, spelling)
        if days_later:
            exists &= times == times.astype("M8[D]")
        if "%y" in spelling and first_year:
            times, exists = _from_year(times, exists, first_year)
        elif "%y" in spelling:
            moments["has_open_year"][places] = exists & np.isin(_years(times), OPEN_YEARS)
        moments["micros"][places] = np.where(exists, times.view(np.int64) + days_later * DAY, 0)
        moments["nanos"][places[exists]] = found[exists].nanosecond
        moments["exists"][places] = exists
    return moments


def _plain_format(time_format: str) -> str:
    """The format without shorthands, and with %z for a zone that it spells out, as in '%H:%MZ'."""
    plain = re.sub("%-?(.)", lambda m: _SHORTHANDS.get(m[1], f"%{m[1]}"), time_format.strip())
    plain = re.sub(rf"(?<=%[MSfp]) ?((?i:{_ZONE})|[-+]\d\d:?\d\d)$", "%z", plain)
    return re.sub(r"(%[ab])\.", r"\1", plain)


def _readings(plain: str) -> Iterator[tuple[str, str, int]]:
    """Formats to try in turn, each with what completes a text for it, and the days to add."""
    if "%q" in plain:
        for quarter in range(4):
            yield f"{plain.replace('%q', str(quarter + 1))} %m", f" {3 * quarter + 1}", 0
    elif re.search("%[WUV]", plain) and not re.search("%[awudj]", plain):
        yield f"{plain} %w", " 0" if "%U" in plain else " 1", 0
    elif "%p" in plain:
        yield plain.replace("%H", "%I"), "", 0
        yield plain.replace("%I", "%H"), "", 0  # 13:05 PM
    else:
        yield plain, "", 0
        if "%H" in plain:
            yield plain.replace("%H", "24"), "", 1


def _years(times: np.ndarray) -> np.ndarray:
    return times.astype("M8[Y]").view(np.int64) + 1970


def _is_rolled_over(times: np.ndarray, texts: np.ndarray, spelling: str) -> np.ndarray:
    """Which of the times strptime has rolled over into the next year.

    It takes day 366 or week 53 of a year that has none for the start of the next.
    """
    if not re.search("%[jWU]", spelling) or not re.search("%[Yy]", spelling):
        return np.zeros(len(times), bool)
    years = np.strings.zfill((_years(times) % (10_000 if "%Y" in spelling else 100)).astype(str), 2)
    is_early = times - times.astype("M8[Y]") < np.timedelta64(14, "D")
    return is_early & (np.strings.find(texts.astype(str), years) < 0)


def _from_year(times: np.ndarray, exists: np.ndarray, first_year: int) -> tuple[np.ndarray, ...]:
    """The times in the hundred years from `first_year`, where 29 February may not exist."""
    months = times.astype("M8[M]")
    moved = months - np.where(exists, (_years(times) - first_year) // 100, 0) * 1200
    times = moved + (times - months)
    return times, exists & (times.astype("M8[M]") == moved)


def _without_zones(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The times on the clock, or null where there is no zone; and their offsets from UTC."""
    time, zone, year = pc.extract_regex(text, _ZONED).flatten()
    zones = zone.fill_null("z").dictionary_encode()
    seconds = np.array([_seconds_east(zone) for zone in zones.dictionary.to_pylist()], np.int64)
    clocks = pc.binary_join_element_wise(time, year, pa.scalar("", time.type))
    return clocks, seconds[zones.indices.to_numpy()] * 10**6


def _seconds_east(zone: str) -> int:
    if not (offset := re.search(r"([-+])([\d:]+)", zone)):
        return _ZONES[zone] * 3600
    digits = offset[2].replace(":", "")
    pairs = re.findall("..", "0" * (len(digits) % 2) + digits)
    return sum(int(offset[1] + pair) * 60 ** (2 - place) for place, pair in enumerate(pairs))


@functools.lru_cache(4096)
def format_of(example: str, day_first: bool) -> str:
    """The strptime format of one tidy text in a usual spelling; else it is empty.

    >>> format_of("fri, 14-feb-20 3:04 pm", True), format_of("20200214t150400z", True)
    ('%a, %d-%b-%y %I:%M %p', '%Y%m%dT%H%M%S%z')
    """
    if "%" in example or re.fullmatch(r"-?\d*[.,]\d*", example):
        return ""
    for pattern, directives in _PERIODS.items():
        if found := re.fullmatch(pattern, example):
            return found.expand(directives)
    for pattern, directives in _EVIDENT.items():
        example = re.sub(pattern, directives, example, count=1)
    looks = "".join(
        "b" if "%" in field else {1: "n", 2: "n", 4: "Y"}.get(len(field), "?")
        for field in re.findall(r"%[bB]|\d+", example)
    )
    order = _ORDERS.get(looks)
    is_twice = "%Y" in example and looks or example.count("%M") > 1
    if order is None or is_twice or not re.fullmatch(_FIELDS_AND_SEPARATORS, example):
        return ""
    letters = iter(order if day_first else order.replace("dm", "md"))
    return re.sub(r"\d+", lambda _: f"%{next(letters)}", example)


def compact_format(text: pa.Array) -> str | None:
    """A format that over nine in ten of some whole numbers fit.

    >>> compact_format(pa.array(["2024010123"])), compact_format(pa.array(["1700000000"]))
    ('%Y%m%d%H', None)
    """
    for time_format in _COMPACT:
        pattern = "".join(_DIGITS[field] for field in time_format[1::2])
        if pc.match_substring_regex(text, f"^{pattern}$").true_count > 0.9 * len(text):
            return time_format
    return None


class Spelled:
    """Text in any mix of the usual spellings. Few formats serve it, as digits do not matter."""

    def __init__(self, text: pa.Array) -> None:
        codes, offsets = flat_bytes(text)
        alike = np.frombuffer(codes.tobytes().translate(_ALL_DIGITS_ALIKE), np.uint8)
        is_count = pc.match_substring_regex(text, r"^[03-9]\d{7}")  # no year begins so
        looks = pc.if_else(is_count, b"", from_flat_bytes(alike, offsets)).dictionary_encode()
        self._text, self._which = text, looks.indices.to_numpy()
        self._looks = [look[:100].decode(errors="replace") for look in looks.dictionary.to_pylist()]
        self.is_date = self._has("%[YyG]")
        self.is_clock = self._has("^%[HI]") & ~self.is_date
        self.is_ordered = self._has("%d[^%]*%m")  # so that the day and the month may be swapped

    def _formats(self, day_first: bool) -> np.ndarray:
        return np.array([format_of(look, day_first) for look in self._looks], object)

    def _has(self, pattern: str) -> np.ndarray:
        return np.array([re.search(pattern, own) for own in self._formats(True)], bool)[self._which]

    def moments(self, day_first: bool, first_year: int | None, wanted: np.ndarray) -> np.ndarray:
        """A MOMENT for each text, which exists only where it is `wanted`."""
        moments, formats = np.zeros(len(self._text), MOMENT), self._formats(day_first)
        for own in set(formats) - {""}:
            places = np.flatnonzero((formats == own)[self._which] & wanted)
            moments[places] = read(self._text.take(places), own, first_year)
        return moments
