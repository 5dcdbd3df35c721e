"""`input.where`: which source rows stay."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.conditions import Condition
from beam_jobs.config.input import Input
from beam_jobs.config.scalars import is_local_time, parse_number, parse_time
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault, Raw, Spelling, is_text, whole
from beam_jobs.inputs.values import lists, numbers, times
from beam_jobs.inputs.values.batch import Findings, printable
from beam_jobs.inputs.values.cells import is_present, mask, to_numpy, without
from beam_jobs.inputs.values.convert import convert_columns
from beam_jobs.transforms.arrays import exact

PREFIX = "where/"
Rule = Condition | tuple[str, ...]

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED = r"^\s*[-+]?0\d"
# Text that is compared as it stands although it would read as a number, such as 007 or 279e3.
_CODE = rf"{_PADDED}|^\d+[eE]\d|\d{{31}}|^\D*$"


def columns_of(options: Input, others: Sequence[Column]) -> list[Column]:
    """A column for each test of `input.where`."""
    return [column_of(name, rule, options, others) for name, rule in options.where.items()]


def column_of(
    name: str, rule: Rule, options: Input, others: Sequence[Column], section: str = "input"
) -> Column:
    """What a test reads. It takes its spelling of times from `others`, if one gives that."""
    time_format = next(
        (c.time_format for c in others if c.sources == (name,) and c.time_format), None
    )
    limits = [text for text in (rule.min, rule.max) if text] if isinstance(rule, Condition) else []
    time_format = getattr(rule, "format", None) or time_format
    if isinstance(rule, Condition) and limits:
        dtype = "time" if rule.compares_times else "number"
    else:
        dtype = "time" if any(map(_DATE.match, _listed(rule))) else "string"
    given = (text for text in (*limits, *_listed(rule)) if parse_number(text) is None)
    setting = f"{section}.where.{name}"
    return Column(
        PREFIX + name,
        (name,),
        dtype,
        setting,
        may_be_missing=True,
        time_format=time_format if dtype == "time" else None,
        first_year=options.first_year,
        timezone=options.timezone,
        needs_zone=setting if any(is_local_time(text, time_format) for text in given) else None,
    )


def _listed(rule: Rule) -> tuple[str, ...]:
    return rule.excluded or () if isinstance(rule, Condition) else rule


@dataclass(frozen=True)
class Test:
    column: Column
    rule: Rule

    def passes(self, raw: Raw, findings: Findings) -> np.ndarray:
        """Which rows pass the test.

        A missing value equals "" and lies in no range. An unreadable one is a finding.
        """
        (name,), rule = self.column.source_names, self.rule
        values = lists.single_values(raw, name, findings, "but `where` tests one")
        if not isinstance(rule, Condition):
            return self._is_listed(values, raw.spelling, findings)
        if self.column.dtype == "number" and pa.types.is_temporal(values.type):
            raise JobError(f"{self.column.setting} holds times; give limits such as 2015-01-31.")
        passes = np.ones(raw.rows, bool)
        if rule.excluded:
            passes &= ~self._is_listed(values, raw.spelling, findings)
        if rule.min or rule.max:
            # A float32 0.1 lies above a `max` of 0.1, but its spelling does not.
            values = values.cast(pa.string()) if values.type == pa.float32() else values
            passes &= self._is_within(replace(raw, columns={name: values}), rule, findings)
        return passes

    def check_padding(self, head: Raw) -> None:
        """Refuses a listed 3 where the input's head has only 03, which is other text."""
        values = lists.single_values(head, self.column.source_names[0], Findings(head.rows, {}), "")
        if not is_text(values.type):
            return
        text, listed = values.unique().drop_null(), _listed(self.rule)
        padded = text.filter(pc.match_substring_regex(text, _PADDED))
        padded = padded.filter(pc.invert(pc.is_in(padded, pa.array(listed).cast(text.type))))
        for number in _numbers(listed) if len(padded) else ():
            is_same = _are_among(padded, ".", [number])
            if is_same.any() and not _are_among(_without_codes(text), ".", [number]).any():
                cell = printable(padded[int(is_same.argmax())])
                raise JobError(
                    f"{self.column.setting}: the column has {cell}, which is other text than "
                    f"{number}. List '{cell}', or test numbers with `min` and `max`.",
                    key=self.column.setting,
                )

    def _is_within(self, raw: Raw, rule: Condition, findings: Findings) -> np.ndarray:
        values = whole(convert_columns([self.column], raw, findings).column(0))
        pairs, passes = values.values.to_numpy().reshape(-1, 2), is_present(values)
        for text, sign in ((rule.min, 1), (rule.max, -1)):
            if text:
                limit = exact.from_decimal(rule.limit(text, self.column.timezone))
                nearest, rest = (sign * (pairs - limit)).T
                passes &= (nearest > 0) | ((nearest == 0) & (rest >= 0))
        return passes

    def _is_listed(self, values: pa.Array, spelling: Spelling, findings: Findings) -> np.ndarray:
        listed = _listed(self.rule)
        listed += spelling.missing_values if "" in listed else ()
        spellings = [each for text in listed for each in _spellings(text)]
        is_dated = pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
        found = mask(values.is_null(nan_is_null=True)) & ("" in listed)
        if is_dated or self.column.dtype == "time":
            found |= self._has_listed_time(values, spelling)
        if is_text(values.type):
            coded = values.cast(pa.large_binary()).dictionary_encode(null_encoding="encode")
            text, which = coded.dictionary, coded.indices.to_numpy()
            is_number, is_open = _has_listed_number(text, spelling, _numbers(listed))
            found |= (mask(pc.is_in(text, pa.array(spellings, text.type))) | is_number)[which]
            name = self.column.source_names[0]
            reason = "may be a fraction or a number of thousands; set `input.decimal`"
            findings.add_all(is_open[which] & ~found, lambda row: Fault(name, values[row], reason))
        elif not is_dated and not pa.types.is_null(values.type):
            found |= mask(pc.is_in(values, pa.array(_of_type(spellings, values.type), values.type)))
        return found

    def _has_listed_time(self, values: pa.Array, spelling: Spelling) -> np.ndarray:
        column = self.column
        wanted = [
            parse_time(text, column.time_format, column.timezone) for text in _listed(self.rule)
        ]
        parsed = times.parse_times(values, spelling, times.TimeSpelling.of(column))
        is_wanted = np.isin(to_numpy(parsed.values), [time for time in wanted if time is not None])
        return is_wanted & is_present(parsed.values) & ~parsed.is_bad


def _numbers(listed: Iterable[str]) -> list[str]:
    return [
        text for text in listed if parse_number(text) is not None and not re.search(_CODE, text)
    ]


def _without_codes(text: pa.Array) -> pa.Array:
    return without(text, mask(pc.match_substring_regex(text, _CODE)))


def _are_among(text: pa.Array, decimal: str, listed: Sequence[str]) -> np.ndarray:
    parsed = numbers.parse_exact(text, Spelling(decimal))
    wanted = np.stack([exact.from_decimal(Decimal(number)) for number in listed])
    is_equal = np.isin(parsed.values.values.to_numpy().view(complex), wanted.view(complex))
    return is_equal & is_present(parsed.values) & ~parsed.is_bad


def _has_listed_number(
    text: pa.Array, spelling: Spelling, listed: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Which texts spell a listed number, and which do so under only one of two readings."""
    if not listed:
        return np.zeros(len(text), bool), np.zeros(len(text), bool)
    text = _without_codes(text)
    by_mark = {mark: _are_among(text, mark, listed) for mark in ".,"}
    is_either = mask(pc.match_substring_regex(text, numbers.EITHER_MARK.pattern))
    is_open = is_either & (spelling.decimal is None)
    if not spelling.may_group_by_points:
        is_open &= mask(pc.match_substring(text, ","))
    is_any = by_mark["."] | by_mark[","]
    return np.where(
        is_either, by_mark[spelling.decimal or "."] & ~is_open, is_any
    ), is_open & is_any


def _spellings(text: str) -> list[str]:
    """The spellings that count as a listed value.

    Other tools write true as True, a UUID in either case, and 7.0 as 7.
    """
    if re.fullmatch(r"(?i)true|false|[\da-f]{8}(-[\da-f]{4}){4}[\da-f]{8}", text):
        return [text, text.lower(), text.title(), text.upper()]
    number = parse_number(text) if _numbers([text]) else None
    return [text, str(int(number))] if number is not None and number == int(number) else [text]


def _of_type(texts: Iterable[str], kind: pa.DataType) -> list[object]:
    values = []
    for text in texts:
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values.append(pa.scalar(text).cast(kind).as_py())
    return values


def filter_rows(tests: Sequence[Test], raw: Raw) -> tuple[np.ndarray, Findings]:
    """The rows that fail a test; and the faults of the others, for only those are validated."""
    filtered = np.zeros(raw.rows, bool)
    faults = dict(raw.faults)
    for test in tests:
        concerned = (None, *test.column.source_names)
        found = Findings(raw.rows, {r: f for r, f in raw.faults.items() if f.column in concerned})
        filtered |= ~test.passes(raw, found) & ~found.is_bad
        faults = found.faults | faults
    findings = Findings(raw.rows, {row: f for row, f in faults.items() if not filtered[row]})
    findings.is_bad |= filtered
    return filtered, findings
