"""Settles what the job leaves to the data: shapes, packed types, and numbers or times."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.feature import Span
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Raw, is_list, is_text
from beam_jobs.inputs.values import lists, numbers, times
from beam_jobs.inputs.values.cells import plain, tidy, to_numpy
from beam_jobs.inputs.values.image_header import image_shape
from beam_jobs.inputs.values.time_patterns import DAY_AND_MONTH, pattern_of

SEARCH_ROWS = 2_000_000  # how far to look for the first value of a sparse column
_IMAGES_LOOKED_AT = 64
_LOOKED_AT = 2000  # values that are enough to tell numbers from times


class Resolver:
    """`scan(name)` gives rows with that column from the start of the input, as far as asked."""

    def __init__(self, scan: Callable[[str], Iterable[Raw]]) -> None:
        self._scan = scan
        self.time_formats: dict[str, str] = {}
        self.warnings: list[str] = []

    def resolve(self, column: Column) -> Column:
        check_settings(column)
        if column.decode == "image":
            return self._image(column)
        if column.decode == "raw":
            return self._raw(column)
        if column.separator is None and column.grammar is None:
            column = self._shaped(column)
        if column.dtype == "order":
            column = replace(column, dtype=self.order_kind(column))
        if column.dtype in ("time", "timestamp") and not column.time_format:
            column = self._timed(column)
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
            values, format = plain(raw.columns.get(name, pa.nulls(0))), raw.detected.get("format")
            if format == "jsonl" and values.null_count == len(values):
                values = pa.nulls(0)  # its type is only the reader's guess
            if is_text(values.type) and column.dtype != "string":
                return lists.shape_of_text(values, raw.spelling)
            if not is_list(values.type) and not pa.types.is_null(values.type):
                return ()
            if (shape := lists.usual_shape(values)) is not None:
                # An Example has only lists, and in JSON a stray list makes lists of all values.
                is_scalar = format == "tfrecord" or format == "jsonl" and lists.vary(values)
                return () if math.prod(shape) == 1 and is_scalar else shape
            rows += raw.rows
            if rows > SEARCH_ROWS:
                break
        return ()

    def _shaped(self, column: Column) -> Column:
        names = column.source_names
        if len(names) == 1:
            if column.shape is not None:
                return column
            return replace(column, shape=self._shape_of(names[0], column))
        shapes = [self._shape_of(name, column) for name in names]
        widths = tuple(map(math.prod, shapes))
        if column.shape is None:
            shape = (len(names), *shapes[0]) if len(set(shapes)) == 1 else (sum(widths),)
            column = replace(column, shape=shape)
        if column.size != sum(widths):
            raise _stack_mismatch(column, sum(widths))
        return replace(column, widths=widths) if len(set(widths)) > 1 else column

    def _image(self, column: Column) -> Column:
        if column.shape is not None:
            return column
        name = column.source_names[0]
        shapes: list[tuple[int, int, int]] = []
        for values, _ in itertools.islice(self._values(name), _IMAGES_LOOKED_AT):
            if is_text(values.type):
                found = map(image_shape, values.cast(pa.large_binary())[:_LOOKED_AT].to_pylist())
                shapes += [s for s in found if s and 0 < s[0] * s[1] <= limits.IMAGE_PIXELS]
            if len(shapes) >= _IMAGES_LOOKED_AT:
                break
        if shapes:
            ((size, _),) = Counter(shape[:2] for shape in shapes).most_common(1)
            channels = {shape[2] for shape in shapes}
            depth = channels.pop() if len(channels) == 1 else 3
            return replace(column, shape=(*size, depth), is_shape_sampled=True)
        raise DataError(
            f"{column.setting}: the column {name!r} holds no PNG or JPEG image within the limit "
            f"of {limits.IMAGE_PIXELS:,} pixels."
        )

    def _raw(self, column: Column) -> Column:
        if column.shape is not None and column.packed_dtype:
            return column
        name = column.source_names[0]
        values, _ = next(self._values(name), (pa.nulls(0), None))
        if not is_text(values.type):
            raise JobError(f"{column.setting}: `decode` needs bytes, which {name!r} does not hold.")
        lengths = Counter(pc.binary_length(values[:_LOOKED_AT]).to_pylist())
        if column.shape is not None:
            is_narrow = lengths[column.size] > lengths[4 * column.size]
            return replace(column, packed_dtype="uint8" if is_narrow else "float32")
        ((length, _),) = lengths.most_common(1)
        if not column.packed_dtype:
            raise JobError(
                f"{column.setting}: {length} raw bytes may hold values of any type. "
                "Give `dtype` or `shape`."
            )
        return replace(column, shape=(max(length // np.dtype(column.packed_dtype).itemsize, 1),))

    def order_kind(self, column: Column) -> str:
        name = column.source_names[0]
        for values, raw in self._values(name):
            if not is_text(values.type):
                return "time" if times.is_time_type(values.type) else "number"
            text = tidy(values, raw.spelling).drop_null()[:_LOOKED_AT]
            if not len(text):
                continue
            as_numbers = len(text) - numbers.parse_floats(text, raw.spelling).values.null_count
            as_times = times.survey(text, raw.spelling).fitting
            if not as_numbers and not as_times:
                raise JobError(
                    f"{column.setting}: {name!r} holds values such as {text[0].as_py()[:60]!r}, "
                    f"which are neither numbers nor times in a known spelling. Give {{column: "
                    f"{name}, format: ...}} for times, or {{column: {name}, dtype: string}} for "
                    "text order."
                )
            return "number" if as_numbers >= as_times else "time"
        return "number"

    def _timed(self, column: Column) -> Column:
        """Reads on for as long as every date could have either its day or its month first."""
        doubtful = None
        for name in column.source_names:
            for values, raw in self._values(name):
                if times.is_time_type(values.type) or pa.types.is_nested(values.type):
                    break
                text = values if is_text(values.type) else values.cast(pa.large_string())
                text = tidy(pc.unique(text), raw.spelling).drop_null()
                if not len(text):
                    continue
                seen = times.survey(text if doubtful else text[:_LOOKED_AT], raw.spelling)
                if seen.label == DAY_AND_MONTH.label and not doubtful:
                    seen = times.survey(text, raw.spelling)
                if not doubtful and (unit := self._epoch_unit(column, name, text, raw, seen)):
                    return replace(column, time_format=unit)
                if seen.day_first or seen.month_first:
                    return self._ordered(column, name, seen)
                doubtful = doubtful or seen.doubtful
                if not doubtful and seen.label != DAY_AND_MONTH.label:
                    self.time_formats[name] = seen.label or "unknown"
                    break
        if doubtful:
            raise JobError(
                f"{column.setting}: {doubtful!r} in {column.source_names[0]!r} may have the day or "
                "the month first, and no row settles it. Give the `format`, such as '%d/%m/%Y' or "
                "'%m/%d/%Y'."
            )
        return column

    def _ordered(self, column: Column, name: str, seen: times.Survey) -> Column:
        day_first = seen.day_first >= seen.month_first
        if day_first and seen.may_be_year_first:
            raise JobError(
                f"{column.setting}: the dates in {name!r} have short years, which may come first "
                "or last. Give the `format`, such as '%d/%m/%y' or '%y-%m-%d'."
            )
        self.time_formats[name] = "%d/%m/%Y" if day_first else "%m/%d/%Y"
        return replace(column, day_first=day_first)

    def _epoch_unit(
        self, column: Column, name: str, text: pa.Array, raw: Raw, seen: times.Survey
    ) -> str | None:
        """For times that are plain numbers, other than dates such as 20200131."""
        text = text[:_LOOKED_AT]
        counts = to_numpy(numbers.parse_floats(text, raw.spelling).values.drop_null())
        if 2 * len(counts) <= len(text):
            return None
        problems = times.parse_times(text, raw.spelling).problems
        if seen.fitting and 2 * np.any([flags for flags, _ in problems], axis=0).sum() < len(text):
            return None
        unit = times.epoch_unit(counts)
        if unit is None:
            raise JobError(
                f"{column.setting}: {name!r} holds numbers such as {text[0].as_py()}, whose unit "
                "is not evident. Set `format` to s, ms, us or ns if they count from 1970, or to "
                "their spelling, such as '%Y'."
            )
        self.time_formats[name] = f"{unit} since 1970"
        if unit != "us":
            self.warnings.append(
                f"{column.setting}: the numbers in {name!r} are read as {unit} since 1970. "
                f"`format: {unit}` says so; s, ms, us and ns are known."
            )
        return unit


def check_settings(column: Column) -> None:
    if column.size > limits.OUTPUT_RECORD_BYTES:
        raise JobError(
            f"{column.setting}: one row of shape {list(column.shape or ())} has {column.size:,} "
            "values, and a record has a limit of 2 GB."
        )
    if column.decode and len(column.source_names) > 1:
        raise JobError(f"{column.setting}: `decode` reads one column, not several.")
    if column.time_format and column.time_format not in times.EPOCH_UNITS:
        try:
            pattern_of(column.time_format)
        except ValueError as error:
            raise JobError(f"{column.setting}: format {column.time_format!r}: {error}.") from None


def _stack_mismatch(column: Column, values: int) -> JobError:
    return JobError(
        f"{column.setting}: shape {list(column.shape or ())} holds {column.size} values, but its "
        f"{len(column.source_names)} columns have {values}."
    )


def resolve_without_sample(columns: Sequence[Column]) -> tuple[Column, ...]:
    """For rows that cannot be looked at beforehand. Each table settles its own "order"."""
    return tuple(map(_resolve_blindly, columns))


def _resolve_blindly(column: Column) -> Column:
    if isinstance(column.sources, Span):
        raise JobError(
            f"{column.setting}: rows in memory have no order of columns for `first` and `last`. "
            "List the columns."
        )
    check_settings(column)
    count = len(column.sources)
    if column.decode and (
        column.shape is None or column.decode == "raw" and not column.packed_dtype
    ):
        needed = "`shape`" if column.shape is None else "`dtype`"
        raise JobError(
            f"{column.setting}: `decode` needs {needed} when there is no file to sample."
        )
    if column.shape is None:
        return replace(column, shape=(count,) if count > 1 else ())
    if column.size % count and column.separator is None:
        raise _stack_mismatch(column, count)
    return column
