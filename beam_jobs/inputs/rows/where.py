"""`input.where`: which source rows stay."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.conditions import Condition
from beam_jobs.config.rows import RowKeys
from beam_jobs.config.scalars import parse_number, parse_time
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Raw, is_text, whole
from beam_jobs.inputs.values import lists
from beam_jobs.inputs.values.batch import Findings, printable
from beam_jobs.inputs.values.cells import is_present, mask
from beam_jobs.inputs.values.convert import convert_columns
from beam_jobs.transforms.arrays import exact

PREFIX = "where/"


def columns_of(options: RowKeys, others: Sequence[Column]) -> list[Column]:
    """One for each test. A column's spelling of times needs saying only once in a job."""
    formats = {column.sources: column.time_format for column in others if column.time_format}
    columns = []
    for name, test in options.where.items():
        column = Column(
            PREFIX + name, (name,), "string", f"input.where.{name}", may_be_missing=True
        )
        if isinstance(test, Condition) and test.compares_times:
            column = replace(column, dtype="time", time_format=test.format or formats.get((name,)))
        elif isinstance(test, Condition) and (test.min or test.max):
            column = replace(column, dtype="number")
        columns.append(column)
    return columns


@dataclass(frozen=True)
class Test:
    column: Column
    rule: Condition | tuple[str, ...]

    def passes(self, raw: Raw, findings: Findings) -> np.ndarray:
        """A missing value equals "" and lies in no range. An unreadable one is a finding."""
        (name,), rule = self.column.source_names, self.rule
        values = lists.single_values(raw, name, findings, "but `input.where` tests one")
        if not isinstance(rule, Condition):
            return self._is_among(values, _with_missing(rule, raw), findings)
        if self.column.dtype == "number" and pa.types.is_temporal(values.type):
            raise JobError(f"{self.column.setting} holds times; give limits such as 2015-01-31.")
        passes = np.ones(raw.rows, bool)
        if rule.excluded:
            passes &= ~self._is_among(values, _with_missing(rule.excluded, raw), findings)
        if rule.min or rule.max:
            # A float32 0.1 lies above a `max` of 0.1, but its spelling does not.
            values = values.cast(pa.string()) if values.type == pa.float32() else values
            passes &= self._is_within(replace(raw, columns={name: values}), rule, findings)
        return passes

    def _is_within(self, raw: Raw, rule: Condition, findings: Findings) -> np.ndarray:
        values = whole(convert_columns([self.column], raw, findings).column(0))
        pairs, passes = values.values.to_numpy().reshape(-1, 2), is_present(values)
        for text, sign in ((rule.min, 1), (rule.max, -1)):
            if text:
                nearest, rest = (sign * (pairs - exact.from_decimal(rule.limit(text)))).T
                passes &= (nearest > 0) | ((nearest == 0) & (rest >= 0))
        return passes

    def _is_among(self, values: pa.Array, listed: Sequence[str], findings: Findings) -> np.ndarray:
        spellings = [spelling for text in listed for spelling in _spellings(text)]
        if is_text(values.type) or pa.types.is_null(values.type):
            text = values.cast(pa.large_binary()).fill_null(b"")
            found = mask(pc.is_in(text, pa.array(spellings, text.type)))
            self._warn_of_equal_numbers(text.filter(~found), listed, findings)
            return found
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("us"), safe=False)
            wanted = pa.array(map(parse_time, listed), values.type).drop_null()
        else:
            wanted = pa.array(_of_type(spellings, values.type), values.type)
        is_missing = mask(values.is_null(nan_is_null=True))
        return mask(pc.is_in(values, wanted)) | (is_missing & ("" in listed))

    def _warn_of_equal_numbers(
        self, others: pa.Array, listed: Sequence[str], findings: Findings
    ) -> None:
        numbers = [number for number in map(parse_number, listed) if number is not None]
        if not numbers:
            return
        others, wanted = others.unique(), exact.from_text(pa.array([f"{n:f}" for n in numbers]))
        is_equal = np.isin(exact.from_text(others).view(complex), wanted.view(complex))
        if is_equal.any():
            findings.warnings.append(
                f"{self.column.setting}: values are compared as text, so "
                f"{printable(others[int(is_equal.argmax())])!r} is not among those given, although "
                "it is the same number as one. List it too, or test numbers with `min` and `max`."
            )


def _with_missing(listed: tuple[str, ...], raw: Raw) -> tuple[str, ...]:
    return (*listed, *raw.spelling.missing_values) if "" in listed else listed


def _spellings(text: str) -> list[str]:
    """Other tools write true as True, and 7 as 7.0."""
    if text.lower() in ("true", "false"):
        return [text.lower(), text.title(), text.upper()]
    if whole_number := re.fullmatch(r"([-+]?\d+)(\.0)?", text):
        return [whole_number[1], f"{whole_number[1]}.0"]
    return [text]


def _of_type(texts: Iterable[str], kind: pa.DataType) -> list[object]:
    values = []
    for text in texts:
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values.append(pa.scalar(text).cast(kind).as_py())
    return values


def filter_rows(tests: Sequence[Test], raw: Raw) -> tuple[np.ndarray, Findings]:
    """The rows that fail a test; and the faults of the others, for only those are validated."""
    filtered = np.zeros(raw.rows, bool)
    faults, warnings = dict(raw.faults), list[str]()
    for test in tests:
        concerned = (None, *test.column.source_names)
        found = Findings(raw.rows, {r: f for r, f in raw.faults.items() if f.column in concerned})
        filtered |= ~test.passes(raw, found) & ~found.is_bad
        faults, warnings = found.faults | faults, warnings + found.warnings
    findings = Findings(raw.rows, {row: f for row, f in faults.items() if not filtered[row]})
    findings.is_bad |= filtered
    findings.warnings = warnings
    return filtered, findings
