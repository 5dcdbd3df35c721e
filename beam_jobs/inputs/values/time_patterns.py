"""The spellings of times, as regular expressions over lower-case text with one group per field."""

import functools
import re
from typing import NamedTuple

MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
# Hours east of UTC. CST, IST and BST are absent because each names several zones.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_NAME = "(?P<name>" + "|".join([*MONTHS, *(month[:3] for month in MONTHS), "sept"]) + r")\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_OFFSET = r"(?P<sign>[-+])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?"
_ZONE = "(?P<zone>" + "|".join(ZONES) + ")"
_HALF = r"(?P<half>[ap])\.?m\.?"
_SPACE = r"[\s\x{a0}\x{202f}]"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    rf"(?:{_SPACE}*{_HALF})?"
)
_ANY_ZONE = rf"(?: ?{_ZONE})?(?: ?{_OFFSET})?"
_TIME = rf"(?:(?:t|_|,? +|,? at ){_CLOCK}{_ANY_ZONE})?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LEAD = rf"(?:{_WEEKDAY},? +)?"


class Pattern(NamedTuple):
    label: str
    regex: str


# Its `first` and `next` are the day and the month, in an order that other rows must settle.
DAY_AND_MONTH = Pattern(
    "day and month", rf"^{_LEAD}(?P<first>\d\d?)[-/.] ?(?P<next>\d\d?)[-/.] ?{_YEAR}{_TIME}$"
)
COMPACT = Pattern(
    "%Y%m%d",
    r"^(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)(?:[t _-]?(?P<hour>\d\d)(?P<minute>\d\d)"
    rf"(?:(?P<second>\d\d)(?:\.(?P<fraction>\d+))?)?{_ANY_ZONE})?$",
)
USUAL = (
    Pattern(
        "%Y-%m-%d", rf"^{_LEAD}(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}$"
    ),
    DAY_AND_MONTH,
    Pattern("%b %d %Y", rf"^{_LEAD}{_NAME}[-/ ]+{_DAY}(?:, ?|[-/ ]+){_YEAR}{_TIME}$"),
    Pattern("%d %b %Y", rf"^{_LEAD}{_DAY}[-/ ]*{_NAME},?[-/ ]*{_YEAR}{_TIME}$"),
    Pattern("%Y %b %d", rf"^(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}{_TIME}$"),
    Pattern("%c", rf"^{_LEAD}{_NAME} +{_DAY} {_CLOCK}{_ANY_ZONE} (?P<year>\d{{4}})$"),
    Pattern("%Y-%m", r"^(?P<year>\d{4})[-/](?P<month>\d\d?)$"),
    Pattern("%m/%Y", r"^(?P<month>\d\d?)[-/](?P<year>\d{4})$"),
    Pattern("%b %Y", rf"^{_NAME},?[- ](?P<year>\d{{4}})$"),
    COMPACT,
)

_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "m": r"(?P<month>1[0-2]|0?[1-9])",
    "d": r"(?P<day>3[01]|[12]\d|0?[1-9])",
    "j": r"(?P<day_of_year>\d{1,3})",
    "b": _NAME,
    "B": _NAME,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "H": r"(?P<hour>2[0-3]|[01]?\d)",
    "I": r"(?P<hour>1[0-2]|0?[1-9])",
    "M": r"(?P<minute>[0-5]?\d)",
    "S": r"(?P<second>[0-5]?\d)",
    "f": r"(?P<fraction>\d+)",
    "p": _HALF,
    "z": rf"(?:z|{_OFFSET})",
    "Z": _ZONE,
    "%": "%",
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}


@functools.cache
def pattern_of(time_format: str) -> Pattern:
    """The pattern of a strptime format. Raises ValueError for one that cannot be used."""
    spelled = re.sub("%.", lambda match: _SHORTHANDS.get(match[0], match[0]), time_format.strip())
    regex = ""
    for token in re.findall(r"%-?.?|\s+|.", spelled):
        if token.isspace():
            regex += _SPACE + "+"
        elif not token.startswith("%"):
            regex += f"\\x{{{ord(token.lower() if token.isascii() else token):x}}}"
        elif token != "%" and token[-1] in _DIRECTIVES:
            regex += _DIRECTIVES[token[-1]]
        else:
            raise ValueError(f"{token!r} is not one of %" + " %".join(_DIRECTIVES))
    fields = re.findall(r"\?P<(\w+)>", regex)
    if not fields:
        raise ValueError("it has no directive; write it as in '%d/%m/%Y %H:%M'")
    if len(set(fields)) < len(fields):
        raise ValueError("it has a field twice; %m is the month and %M the minute")
    return Pattern(time_format, f"^{regex}$")
