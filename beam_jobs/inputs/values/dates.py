"""Times that are spelled out, in tidy text.

All are read by a strptime format: the job's, or the one that each text's own look implies. Arrow
cuts the text into the format's fields, and `strptime` reads each distinct date.
"""

import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.values.cells import is_present, mask, to_numpy
from beam_jobs.transforms.arrays.exact import DAY
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

OPEN_YEARS = range(2035, 2069)  # where strptime puts two digits that may as well mean the past
# `nanos` are those beyond the microsecond.
MOMENT = np.dtype([("micros", "i8"), ("nanos", "i8"), ("exists", "?"), ("has_open_year", "?")])

# Hours east of UTC. CST, IST and BST are absent because each names several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_OFFSET = r"[-+](?:2[0-3]|[01]?\d)(?::?[0-5]\d)?(?::[0-5]\d)?"
_WEEKDAY = r"(?P<a>mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = (
    "(?P<b>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|ust|t?ember|ober|[tey])?"
)

# What each directive matches. A group is named as the directive that reads it.
_DATE_FIELDS = {
    **{letter: rf"(?P<{letter}>\d{{4}})" for letter in "YG"},
    **{letter: rf"(?P<{letter}>5[0-3]|[0-4]?\d)" for letter in "UWV"},
    **{letter: rf"(?P<{letter}>[0-7])" for letter in "uw"},
    **dict.fromkeys("bB", _MONTH + r"\.?"),
    **dict.fromkeys("aA", _WEEKDAY + r"\.?"),
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>1[0-2]|0?[1-9])",
    "d": r"(?P<d>3[01]|[12]\d|[0 ]?[1-9])",
    "j": r"(?P<j>\d{1,3})",
}
_FIELDS = _DATE_FIELDS | {
    "H": r"(?P<H>2[0-3]|[01]?\d|24)",
    "I": r"(?P<I>1[0-2]|0?\d)",
    "M": r"(?P<M>[0-5]?\d)",
    "S": r"(?P<S>[0-5]?\d)",
    "f": r"(?P<f>\d{1,9})\d*",
    "p": r"(?P<p>[ap])\.?m\.?",
    "z": f"(?P<z>z|{_OFFSET})",
    "Z": f"(?P<Z>{'|'.join(_ZONES)}|{_OFFSET})",
    "%": "%",
}
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "e": "%d"}
_SHORTHANDS |= {"c": "%a %b %d %H:%M:%S %Y", "x": "%m/%d/%y", "X": "%H:%M:%S"}

# The parts of a usual spelling that can be only one thing, in the order that they are sought.
_EVIDENT: dict[str, Any] = {
    r"^\d{8}([t _-]?)\d{6}(?!\d)": r"%Y%m%d\1%H%M%S",
    r"^\d{8}([t _-]?)\d{4}(?!\d)": r"%Y%m%d\1%H%M",
    r"^\d{8}(?= |$)": "%Y%m%d",
    r"(?<!\d)\d\d?:\d\d(?!\d)": "%H:%M",
    r"(?<=%M:)\d\d(?!\d)": "%S",
    r"(?<=%S[.,])\d+": "%f",
    r"%H(.*%[MSf]\s*)[ap]\.?m\.?": r"%I\1%p",
    rf"(%[MSfp] ?)({'|'.join(_ZONES)})\b": lambda found: found[1] + ("%z", "%Z")[found[2] != "z"],
    r"(%[MSfpZ] ?)[-+]\d\d?(:?\d\d)?(?!\d)": r"\1%z",
    f"^{_WEEKDAY}": lambda found: "%a" if len(found[0]) == 3 else "%A",
    _MONTH: lambda found: "%b" if len(found[0]) == 3 else "%B",
    "t(?=%[HI])": "T",
}
_FIELDS_AND_SEPARATORS = r"(%.|:%[MS]|\d(st|nd|rd|th)?|[-/.,\s_T]|at )+"
# What its other numbers mean, by their look: Y has four digits, n one or two, and b is a month.
_ORDERS = {"nnY": "dmY", "nnn": "dmy", "Ynn": "Ymd", "Yn": "Ym", "nY": "mY", "": ""}
_ORDERS |= {"bnY": "dY", "nbY": "dY", "bnn": "dy", "nbn": "dy", "Ybn": "Yd", "bY": "Y"}
_ALL_DIGITS_ALIKE = bytes.maketrans(b"0123456789", b"1" * 10)


@functools.lru_cache(256)
def pattern_of(time_format: str) -> str:
    """A regular expression with a group for each field. Raises ValueError for a faulty format."""
    plain = re.sub("%-?(.)", lambda m: _SHORTHANDS.get(m[1], f"%{m[1]}"), time_format.strip())
    pattern = ""
    for token in re.findall(r"%[aAbB]\.|%.?|\s+|.", plain):
        if token.isspace():
            pattern += r"[\s\pZ]+"
        elif not token.startswith("%"):
            pattern += rf"\x{{{ord(token.lower() if token.isascii() else token):x}}}"
        elif token[1:2] in _FIELDS:
            pattern += _FIELDS[token[1]]
        else:
            raise ValueError(f"{token!r} is not one of %" + " %".join(_FIELDS))
    fields = re.findall(r"\?P<(\w)>", pattern)
    if not fields:
        raise ValueError("it has no directive; write it as in '%d/%m/%Y %H:%M'")
    if len(set(fields)) < len(fields):
        raise ValueError("it has a field twice; %m is the month and %M the minute")
    return f"^{pattern}$"


def read(text: pa.Array, time_format: str, first_year: int | None) -> np.ndarray:
    """A MOMENT for each text. Without a date it lies in 1900-01-01, and 24:00 is the next day."""
    found = pc.extract_regex(text, pattern_of(time_format))
    fields = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))
    rows = len(found) - found.null_count

    def number(name: str) -> np.ndarray:
        return to_numpy(fields[name].cast(pa.int64())) if name in fields else np.zeros(rows, int)

    hour = number("H") + number("I") % 12
    if "p" in fields:
        hour = np.where(hour > 12, hour, hour % 12 + 12 * mask(pc.equal(fields["p"], "p")))
    if "f" in fields:
        fields["f"] = pc.ascii_rpad(fields["f"], 9, "0")
    micros, nanos = np.divmod(number("f"), 1000)
    micros += ((hour * 60 + number("M")) * 60 + number("S")) * 10**6
    days = _days({n: fields[n] for n in fields if n in _DATE_FIELDS}, first_year)
    exists = ~np.isnat(days) & (micros <= DAY)
    if zone := fields.get("z", fields.get("Z")):
        micros -= _each_distinct(zone, _seconds_east, np.int64) * 10**6
    has_open_year = np.isin(2000 + number("y"), OPEN_YEARS) & (first_year is None)

    moments = np.zeros(len(text), MOMENT)
    micros = np.where(exists, days.astype(np.int64) * DAY + micros, 0)
    moments[is_present(found)] = np.rec.fromarrays([micros, nanos, exists, exists & has_open_year])
    return moments


def _each_distinct(text: pa.Array, meaning: Callable[[Any], Any], dtype: Any) -> np.ndarray:
    coded = text.dictionary_encode()
    return np.array([*map(meaning, coded.dictionary.to_pylist())], dtype)[to_numpy(coded.indices)]


def _days(fields: dict[str, pa.Array], first_year: int | None) -> np.ndarray:
    if not fields:
        return np.array("1900-01-01", "M8[D]")
    space = pa.scalar(" ", next(iter(fields.values())).type)
    dates, order = pc.binary_join_element_wise(*fields.values(), space), "%" + " %".join(fields)
    return _each_distinct(dates, lambda date: _day(date, order, first_year), "M8[D]")


@functools.lru_cache(2**16)
def _day(date: str, order: str, first_year: int | None) -> np.datetime64 | None:
    try:
        day = datetime.datetime.strptime(date, order).date()
        if first_year and "%y" in order:
            day = day.replace(year=first_year + (day.year - first_year) % 100)
    except ValueError:
        return None
    is_rolled_over = "366" in date.split() and day.month == 1  # day 366 of a common year
    return None if is_rolled_over else np.datetime64(day)


def _seconds_east(zone: str) -> int:
    if zone in _ZONES:
        return _ZONES[zone] * 3600
    digits = zone[1:].replace(":", "")
    pairs = re.findall("..", "0" * (len(digits) % 2) + digits)
    return sum(int(zone[0] + pair) * 60 ** (2 - place) for place, pair in enumerate(pairs))


@functools.lru_cache(4096)
def format_of(example: str, day_first: bool) -> str:
    """The strptime format of one tidy text in a usual spelling; else it is empty.

    >>> format_of("fri, 14-feb-20 3:04 pm", True), format_of("20200214t150400z", True)
    ('%a, %d-%b-%y %I:%M %p', '%Y%m%dT%H%M%S%z')
    """
    if "%" in example or re.fullmatch(r"-?\d*[.,]\d*", example):
        return ""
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


class Spelled:
    """Text in any mix of the usual spellings. Few formats serve it, as digits do not matter."""

    def __init__(self, text: pa.Array) -> None:
        codes, offsets = flat_bytes(text)
        alike = np.frombuffer(codes.tobytes().translate(_ALL_DIGITS_ALIKE), np.uint8)
        is_count = pc.match_substring_regex(text, r"^[03-9]\d{7}")  # no year begins so
        looks = pc.if_else(is_count, b"", from_flat_bytes(alike, offsets)).dictionary_encode()
        self._text, self._which = text, to_numpy(looks.indices)
        self._looks = [look[:100].decode(errors="replace") for look in looks.dictionary.to_pylist()]
        self.is_date = self._has("%[Yy]")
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
