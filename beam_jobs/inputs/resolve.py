"""Settles what the job leaves to the data: shapes, packed types, and numbers or times."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.scalars import parse_number
from beam_jobs.errors import InputError, JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import SEARCH_ROWS, Raw, is_list, is_text
from beam_jobs.inputs.values import lists, max_length, numbers, packed, times
from beam_jobs.inputs.values.cells import as_text, plain, tidy, to_numpy
from beam_jobs.transforms.arrays import dates

_LOOKED_AT = 2000  # values that are enough to tell numbers from times


class Resolver:
    """Settles what the job leaves open about a column, from the column's values.

    `scan(name)` gives rows with that column from the start of the input, as far as asked.
    """

    def __init__(self, scan: Callable[[str], Iterable[Raw]]) -> None:
        self._scan = scan
        self.time_formats: dict[str, str] = {}

    def resolve(self, column: Column) -> Column:
        try:
            return self._resolve(column)
        except InputError as error:
            error.key = error.key or column.setting
            raise

    def _resolve(self, column: Column) -> Column:
        _check_settings(column)
        if column.decode or column.max_length:
            values = self._scan(column.source_names[0])
            return (packed if column.decode else max_length).settle(column, values)
        if column.separator is None and column.grammar is None:
            column = self._shaped(column)
        if len(column.shape or ()) > 1 and len(column.source_names) == 1:
            values, _ = next(self._values(column.source_names[0]), (pa.nulls(0), None))
            column = replace(column, holds_bytes=values.type == pa.uint8())
        if column.dtype == "order":
            column = replace(column, dtype=self._order_kind(column))
        if column.dtype == "number":
            values, _ = next(self._values(column.source_names[0]), (pa.nulls(0), None))
            column = replace(column, is_float32=column.is_float32 or values.type == pa.float32())
        if column.dtype in ("time", "timestamp") and not column.time_format:
            column = self._timed(column)
        if column.dtype in ("time", "timestamp") and column.needs_zone and not column.timezone:
            # Any later row can raise the same question, but the head need not wait for a worker.
            for values, raw in itertools.islice(self._values(column.source_names[0]), 1):
                with contextlib.suppress(pa.ArrowNotImplementedError):
                    times.parse_times(values, raw.spelling, times.TimeSpelling.of(column))
        return column

    def _values(self, name: str) -> Iterator[tuple[pa.Array, Raw]]:
        """The elements that are not null, a batch at a time."""
        for raw in self._scan(name):
            if name in raw.columns:
                values = lists.elements_of(raw.columns[name]).values.drop_null()
                if len(values):
                    yield values, raw

    def _shape_of(self, name: str, column: Column) -> tuple[int, ...]:
        rows = 0
        for raw in self._scan(name):
            values, spelling = plain(raw.columns.get(name, pa.nulls(0))), raw.spelling
            if spelling.encoding and values.null_count == len(values) and raw.rows:
                values = pa.nulls(0)  # its type is only the reader's guess
            if is_text(values.type) and column.dtype != "string":
                return lists.shape_of_text(values, raw.spelling)
            if not is_list(values.type) and not pa.types.is_null(values.type):
                return ()
            if (shape := lists.usual_shape(values)) is not None:
                # An Example has only lists, and in JSON a stray list makes lists of all values.
                is_scalar = spelling.wraps_values or spelling.encoding and lists.vary(values)
                return () if math.prod(shape) == 1 and is_scalar else shape
            rows += raw.rows
            if rows > SEARCH_ROWS:
                break
        return ()

    def _shaped(self, column: Column) -> Column:
        names = column.source_names
        if len(names) == 1:
            if column.size > limits.PADDED_VALUES:  # each row that misfits would be padded to it
                found = math.prod(self._shape_of(names[0], column))
                if found != column.size:
                    raise JobError(
                        f"{column.setting}: shape {list(column.shape or ())} holds "
                        f"{column.size:,} values, but the first rows have {found:,}."
                    )
            if column.shape is not None:
                return column
            return replace(column, shape=self._shape_of(names[0], column))
        shapes = [self._shape_of(name, column) for name in names]
        widths = tuple(map(math.prod, shapes))
        if column.shape is None:
            shape = (len(names), *shapes[0]) if len(set(shapes)) == 1 else (sum(widths),)
            column = replace(column, shape=shape)
        if column.size != sum(widths):
            raise JobError(
                f"{column.setting}: shape {list(column.shape or ())} holds {column.size} values, "
                f"but its {len(names)} columns have {sum(widths)}."
            )
        return replace(column, widths=widths) if len(set(widths)) > 1 else column

    def _order_kind(self, column: Column) -> str:
        name = column.source_names[0]
        if column.time_format and column.step and parse_number(column.step) is None:
            return "time"  # a feature gives the format, and the step has a unit
        for values, raw in self._values(name):
            if pa.types.is_time(values.type):
                return "clock"
            if times.is_time_type(values.type):
                return "time"
            if pa.types.is_nested(values.type):
                break
            text = tidy(as_text(values), raw.spelling).drop_null()[:_LOOKED_AT]
            if not len(text):
                continue
            as_numbers = len(text) - numbers.parse_floats(text, raw.spelling).values.null_count
            as_times = (seen := times.Evidence(text)).dates + seen.clocks
            if not as_numbers and not as_times and is_text(values.type):
                raise JobError(
                    f"{column.setting}: {name!r} holds values such as {text[0].as_py()[:60]!r}, "
                    f"which are neither numbers nor times in a known spelling. Give {{column: "
                    f"{name}, format: ...}} for times, or {{column: {name}, dtype: string}} for "
                    "text order."
                )
            return "time" if as_times > as_numbers or _are_dates(column, text) else "number"
        return "number"

    def _timed(self, column: Column) -> Column:
        """The column with the spelling of times that its values show.

        It reads on for as long as every date could have either its day or its month first.
        """
        doubtful = None
        for name in column.source_names:
            for values, raw in self._values(name):
                if times.is_time_type(values.type) or pa.types.is_nested(values.type):
                    break
                text = tidy(pc.unique(as_text(values)), raw.spelling).drop_null()
                if not len(text):
                    continue
                seen = times.Evidence(text if doubtful else text[:_LOOKED_AT])
                if seen.has_order and not doubtful:
                    seen = times.Evidence(text)
                if not doubtful and (unit := self._epoch_unit(column, name, text, raw)):
                    return replace(column, time_format=unit, is_unit_found=True)
                self.time_formats[name] = seen.format
                if seen.clocks > seen.dates:
                    return self._clock(column, name)
                _check_years(column, name, seen)
                if seen.day_first or seen.month_first:
                    return replace(column, day_first=seen.day_first >= seen.month_first)
                doubtful = doubtful or seen.doubtful
                if not doubtful and not seen.has_order:
                    break
        if doubtful:
            day, month = (dates.format_of(doubtful, day_first) for day_first in (True, False))
            raise JobError(
                f"{column.setting}: {doubtful!r} in {column.source_names[0]!r} may have the day or "
                f"the month first, and no row settles it. Give the `format`, {day!r} or {month!r}."
            )
        return column

    def _clock(self, column: Column, name: str) -> Column:
        if column.dtype == "time":
            return replace(column, dtype="clock")
        raise JobError(
            f"{column.setting}: {name!r} holds times of day without a date. Give their `format`, "
            f"{self.time_formats[name]!r}, to read them as times of 1900-01-01."
        )

    def _epoch_unit(self, column: Column, name: str, text: pa.Array, raw: Raw) -> str | None:
        """The unit of times that are plain numbers, other than dates such as 20200131."""
        text = text[:_LOOKED_AT]
        counts = to_numpy(numbers.parse_floats(text, raw.spelling).values.drop_null())
        if 2 * len(counts) <= len(text):
            return None
        if 2 * times.parse_times(text, raw.spelling, times.TimeSpelling()).is_bad.sum() < len(text):
            return None
        if compact := dates.compact_format(text):
            raise JobError(
                f"{column.setting}: {name!r} holds numbers such as {text[0].as_py()}, which may "
                f"spell a time or count from 1970. Set `format` to {compact!r}, or to s, ms, us "
                "or ns.",
                key=column.setting,
                guess=compact,
            )
        unit = times.epoch_unit(counts)
        if unit is None:
            raise JobError(
                f"{column.setting}: {name!r} holds numbers such as {text[0].as_py()}, whose unit "
                "is not evident. Set `format` to s, ms, us or ns if they count from 1970, or to "
                "their spelling, such as '%Y'. A spreadsheet's day numbers must be saved as dates."
            )
        self.time_formats[name] = f"{unit} since 1970"
        return unit


def _are_dates(column: Column, numbers: pa.Array) -> bool:
    """Whether the first order key holds dates such as 20240131, from which 20240201 is one step."""
    compact = dates.compact_format(numbers) if column.name == "order/0" else None
    if not compact:
        return False
    is_usual = compact == dates.format_of(numbers[0].as_py(), day_first=True)
    is_clear = is_usual and bool(dates.read(numbers, compact)["exists"].all())
    if column.step and (not is_clear or parse_number(column.step) is not None):
        name = column.source_names[0]
        raise JobError(
            f"{column.setting}: {name!r} holds numbers such as {numbers[0].as_py()}, which seem to "
            f"spell times. Give {{column: {name}, format: {compact!r}}} and a step with a unit, "
            f"such as 1d; or {{column: {name}, dtype: int64}} if they are plain numbers.",
            key=column.setting,
            guess=compact,
        )
    return is_clear


def _check_years(column: Column, name: str, seen: times.Evidence) -> None:
    if seen.may_be_year_first:
        raise JobError(
            f"{column.setting}: the dates in {name!r} have short years, which may come first "
            "or last. Give the `format`, such as '%d/%m/%y' or '%y-%m-%d'."
        )
    if seen.open_year and column.first_year is None:
        raise JobError(f"{column.setting}: {seen.open_year!r} in {name!r} {times.OPEN_CENTURY}.")


def _check_settings(column: Column) -> None:
    if column.size > limits.OUTPUT_RECORD_BYTES:
        raise JobError(
            f"{column.setting}: one row of shape {list(column.shape or ())} has {column.size:,} "
            "values, and a record has a limit of 2 GB."
        )
    if column.decode and len(column.source_names) > 1:
        raise JobError(f"{column.setting}: `decode` reads one column, not several.")
    if column.time_format and column.time_format not in times.EPOCH_UNITS:
        try:
            dates.check_format(column.time_format)
        except (ValueError, re.error) as error:
            raise JobError(f"{column.setting}: format {column.time_format!r}: {error}.") from None
