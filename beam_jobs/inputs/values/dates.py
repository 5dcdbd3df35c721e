"""Times that are spelled out, in tidy text. pandas reads each distinct date."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.values.cells import mask, to_numpy

DAY = 86400 * 10**6  # in microseconds
OPEN_YEARS = range(2035, 2069)  # where strptime puts two digits that may as well mean the past

# Hours east of UTC. CST, IST and BST are absent because each names several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|ust|t?ember|ober|[tey])?"
_PARTS = (
    r"^(?P<date>.*?)(?:(?:^|t|_|,? +|,? at )(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?(?:\pZ*(?P<half>[ap])\.?m\.?)?"
    rf"(?: ?(?P<zone>{'|'.join(_ZONES)}))?(?: ?(?P<sign>[-+])(?P<zone_hours>[01]?\d|2[0-3])"
    r"(?::?(?P<zone_minutes>[0-5]\d))?)?(?P<year> \d{4})?)?$"
)
_COMPACT = {
    r"^([12]\d{3})(\d\d)(\d\d)[t _-]?(\d\d)(\d\d)(\d\d)(\D|$)": r"\1-\2-\3 \4:\5:\6\7",
    r"^([12]\d{3})(\d\d)(\d\d)[t _-]?(\d\d)(\d\d)(\D|$)": r"\1-\2-\3 \4:\5\6",
    r"^([12]\d{3})(\d\d)(\d\d)( |$)": r"\1-\2-\3\4",
}
# These leave a date's fields with one space between them, and make no date of 2020.5.
_TO_FIELDS = {r"^\d*\.\d*$": "?", _WEEKDAY: "", _MONTH: r" \1 ", r"(\d)(st|nd|rd|th)\b": r"\1"}
_TO_FIELDS |= {r"[-/., ]+": " ", "^ | $": ""}
_FIELDS = r"^((\d{1,4}|[a-z]{3}) (\d\d?|[a-z]{3}) \d{1,4}|\d{4} \d\d?|(\d\d?|[a-z]{3}) \d{4})$"
_CLEAR = ["%Y %m %d", "%b %d %Y", "%d %b %Y", "%Y %b %d", "%b %d %y", "%d %b %y"]
_CLEAR += ["%Y %m", "%m %Y", "%b %Y"]
_ORDERED = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}  # by `day_first`
_MIDNIGHT = r"(^|[ t_])24(:00(:00([.,]0+)?)?([^:.,\d]|$))"
_FOR_PANDAS = {  # which knows fewer spellings of these fields
    "%a": {r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?": r"\1"},
    "%b": {_MONTH + r"\.?": r"\1"},
    "%p": {r"([ap])\.m\.?": r"\1m"},
    "%z": {r"(:[\d.]+ ?[-+]\d\d)$": r"\1:00"},
    "%Z": {rf"([^a-z]){name}\b": rf"\1{hours:+03}00" for name, hours in _ZONES.items()},
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}


class Moments(NamedTuple):
    """One entry for each text."""

    micros: np.ndarray
    nanos: np.ndarray  # beyond the microsecond
    fits: np.ndarray  # the spelling
    exists: np.ndarray
    has_short_year: np.ndarray


def _rewrite(text: pa.Array, rules: dict[str, str]) -> pa.Array:
    for pattern, replacement in rules.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _to_datetime(text: Any, time_format: str) -> np.ndarray:
    import pandas as pd

    moments = pd.to_datetime(text, format=time_format, utc=True, errors="coerce", cache=False)
    return moments.tz_localize(None).to_numpy()


def plain_format(time_format: str) -> str:
    """Without shorthands. Raises ValueError for a format that cannot be used."""
    plain = re.sub(
        "%(-?)(.)", lambda m: _SHORTHANDS.get(f"%{m[2]}", f"%{m[2]}"), time_format.strip()
    )
    fields = re.findall("%([^%])", plain.replace("%%", ""))
    if not fields:
        raise ValueError("it has no directive; write it as in '%d/%m/%Y %H:%M'")
    if len(set(fields)) < len(fields):
        raise ValueError("it has a field twice; %m is the month and %M the minute")
    _to_datetime(["1"], plain)
    return plain


def read_formatted(text: pa.Array, time_format: str) -> Moments:
    time_format = re.sub(r"%[bB]\.?", "%b", re.sub(r"%[aA]\.?", "%a", plain_format(time_format)))
    is_midnight = mask(pc.match_substring_regex(text, _MIDNIGHT)) & ("%H:" in time_format)
    rules = {"^(now|today)$|.*:6[01]\\b.*": "?"}  # pandas would make times of these
    rules |= {_MIDNIGHT: r"\100\2"} if is_midnight.any() else {}
    for directive in re.findall("%.", time_format):
        rules |= _FOR_PANDAS.get(directive, {})
    spelled = pc.ascii_upper(_rewrite(text, rules)).to_numpy(zero_copy_only=False)
    time_format = time_format.replace("%Z", "%z")
    moments = _to_datetime(spelled, time_format)
    if "%j" in time_format:  # pandas rolls day 366 of a common year over
        eves = _to_datetime(np.char.replace(spelled.astype(str), "366", "365"), time_format)
        years = (eves - np.timedelta64(9, "D")).astype("M8[Y]")
        is_common = (years + 1).astype("M8[D]") - years == np.timedelta64(365, "D")
        is_rolled = is_common & (moments - eves == np.timedelta64(1, "D"))
        moments = np.where(is_rolled, np.datetime64("NaT"), moments)
    micros, exists = moments.astype("M8[us]"), ~np.isnat(moments)
    nanos = np.where(exists, (moments - micros).astype("m8[ns]").astype(np.int64), 0)
    micros = np.where(exists, micros.astype(np.int64), 0) + DAY * is_midnight
    return Moments(micros, nanos, exists, exists, exists & ("%y" in time_format))


class Spelled:
    """Text in any of the usual spellings, as a date and a time of day."""

    def __init__(self, text: pa.Array) -> None:
        if pc.match_substring_regex(text, r"^\d{8}").true_count:
            text = _rewrite(text, _COMPACT)
        self._parts = pc.extract_regex(text, "(?s)" + _PARTS)
        dates = pc.binary_join_element_wise(
            self._parts.field("date"), self._parts.field("year"), pa.scalar("", text.type)
        ).dictionary_encode()
        self._which, self.dates = to_numpy(dates.indices), _rewrite(dates.dictionary, _TO_FIELDS)
        self.is_clock = mask(pc.equal(dates.dictionary, ""))[self._which]
        self.is_date = mask(pc.match_substring_regex(self.dates, _FIELDS))[self._which]

    def days(self, day_first: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each text's date, NaT if there is none such, and the order of the date's fields."""
        dates = self.dates.to_numpy(zero_copy_only=False)
        days, orders = np.full(len(dates), "NaT", "M8[D]"), np.full(len(dates), "", "U8")
        left = np.flatnonzero(mask(pc.match_substring_regex(self.dates, _FIELDS)))
        for order in (*_ORDERED[day_first], *_CLEAR):
            if len(left):
                days[left], orders[left] = _to_datetime(dates[left], order), order
                left = left[np.isnat(days[left])]
        orders[left] = ""
        return days[self._which], orders[self._which]

    def _number(self, name: str) -> np.ndarray:
        return to_numpy(pc.ascii_lpad(self._parts.field(name), 1, "0").cast(pa.int64()))

    def _word(self, name: str, meanings: dict[str, int]) -> np.ndarray:
        words = self._parts.field(name)
        places = pc.index_in(words, pa.array(["", *meanings], words.type))
        return np.array([0, *meanings.values()])[to_numpy(places)]

    def clocks(self) -> Moments:
        """From midnight in UTC. 24:00 is the next one."""
        hour, half = self._number("hour"), self._word("half", {"a": 1, "p": 2})
        digits = pc.utf8_slice_codeunits(self._parts.field("fraction"), 0, 9)
        nanos = to_numpy(pc.ascii_rpad(digits, 9, "0").cast(pa.int64()))
        minutes = np.where(half, hour % 12 + 12 * (half - 1), hour) * 60 + self._number("minute")
        micros = (minutes * 60 + self._number("second")) * 10**6 + nanos // 1000
        exists = np.where(half, hour <= 12, micros <= DAY)
        sign = self._word("sign", {"+": 1, "-": -1})
        offset = sign * (self._number("zone_hours") * 60 + self._number("zone_minutes"))
        micros -= np.where(sign, offset, self._word("zone", _ZONES) * 60) * 60 * 10**6
        return Moments(micros, nanos % 1000, self.is_clock, exists, np.zeros_like(exists))

    def moments(self, day_first: bool) -> Moments:
        clocks, (days, orders) = self.clocks(), self.days(day_first)
        exists = clocks.exists & (days >= np.datetime64("0001-01-01"))
        micros = np.where(exists, days.astype(np.int64) * DAY + clocks.micros, 0)
        return Moments(micros, clocks.nanos, self.is_date, exists, np.char.endswith(orders, "%y"))


def format_of(example: str, day_first: bool) -> str:
    """The strptime format of one tidy text in a usual spelling.

    >>> format_of("fri, 14-feb-20 3:04 pm", True), format_of("20200214t150400z", True)
    ('%a, %d-%b-%y %I:%M %p', '%Y%m%dT%H%M%S%z')
    """
    _, (order,) = Spelled(pa.array([example])).days(day_first)
    hour = "%I" if re.search(r"\d\s*[ap]\.?m", example) else "%H"
    rules: dict[str, Any] = {
        r"^\d{8}(\D?)(\d{4})?(\d\d)?(?=\D|$)": lambda m: (
            "%Y%m%d" + m[1] + "%H%M" * bool(m[2]) + "%S" * bool(m[3])
        ),
        r"\d\d?:\d\d(:\d\d)?": lambda m: f"{hour}:%M" + ":%S" * bool(m[1]),
        r"(?<=%S[.,])\d+": "%f",
        r"(%[MSf]\D*?)(z|[-+]\d\d?:?(\d\d)?)(?!\w)": r"\1%z",
        r"(%[MSf]\s*)[ap]\.?m\.?": r"\1%p",
        rf"\b(?<!%)({'|'.join(_ZONES)})\b(?!%)": "%Z",
        _WEEKDAY: lambda m: "%a" if len(m[0]) == 3 else "%A",
        _MONTH: lambda m: "%b" if len(m[0]) == 3 else "%B",
        r"t(?=%[HI])": "T",
    }
    for pattern, replacement in rules.items():
        example = re.sub(pattern, replacement, example, count=1)
    numbers = iter(order.replace("%b", "").split())
    return re.sub(r"\d+", lambda m: next(numbers, m[0]), example)
