"""What the job asks of its input: typed columns, whatever the format."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from beam_jobs.config import Feature, Job
from beam_jobs.config.feature import Span
from beam_jobs.config.scalars import is_local_time, parse_step
from beam_jobs.inputs.files import input_folders
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.encodings.grammar import Grammar

START = "start"  # the flag on the first row of a series that has no key
END = "end/"  # the flags on the last row of one
JOIN_KEY = "join/"  # columns that are read only to be matched with a side table

_MAY_BE_TIMES = ("timestamp", "time", "order")
_ELEMENT_TYPES = {
    "float32": pa.float32(),
    "float64": pa.float64(),
    "int64": pa.int64(),
    "int32": pa.int32(),
    "uint16": pa.uint16(),
    "uint8": pa.uint8(),
    "bool": pa.bool_(),
    "timestamp": pa.int64(),
    "string": pa.large_binary(),
    "number": exact.TYPE,
    "time": exact.TYPE,
    "clock": exact.TYPE,
    "order": exact.TYPE,
}


def feature_column(name: str) -> str:
    """The name of a feature's column in blocks. Its prefix keeps it from clashing with another."""
    return f"feature/{name}"


def length_column(name: str) -> str:
    """The column that has the list lengths of a feature with `max_length`."""
    return f"length/{name}"


@dataclass(frozen=True)
class Column:
    """One typed column of a block.

    As requested by `requested_columns`, `sources` may be a `Span`, `shape` None and `dtype`
    "order". The head of the input settles all three.
    """

    name: str
    sources: tuple[str, ...] | Span
    dtype: str  # a feature's dtype; or "number" or "time" for exact order keys
    setting: str  # where the job file asks for it, such as "features.temp"
    shape: tuple[int, ...] | None = ()
    may_be_missing: bool = False  # a null if so, else a bad row
    must_be_finite: bool = False
    is_logged: bool = False  # whether `log` is taken of each value, which must then be over -1
    time_format: str | None = None
    decode: str | None = None
    packed_dtype: str | None = None  # of the values inside `decode: raw` bytes, or of deep pixels
    resize: bool = False
    is_encoded: bool = False
    is_repeated: bool = False  # by the steps of its source row, a join or `fill: previous`
    separator: str | None = None  # joins a list of tokens into the one text that is stored
    grammar: Grammar | None = None
    day_first: bool | None = None  # how the head reads 03/04/2020
    first_year: int | None = None  # of the hundred that two digits stand for
    timezone: str | None = None  # of times without an offset
    needs_zone: str | None = None  # a key of the job that takes these times for local ones
    step: str | None = None  # `every` or `max_gap`, for the first column of `order_by`
    is_unit_found: bool = False  # of a count from 1970
    is_float32: bool = False  # an order key that carries float32's rounding
    is_shape_found: bool = False  # an image's, so the job never asked to drop its colours
    holds_bytes: bool = False  # whether the first rows are arrays of uint8, as frames are
    is_unit_scaled: bool = False  # divided by 255
    folders: tuple[str, ...] = ()  # of the input, which `decode: image_file` may not leave
    max_length: int | None = None
    item_shape: tuple[int, ...] = ()  # of one item of a list with `max_length`
    is_length: bool = False  # whether it holds that list's length, before the cut
    widths: tuple[int, ...] | None = None  # values from each source, where lists are stacked
    tests: tuple[Any, ...] = ()  # the `where` of an aggregated feature
    is_counted: Literal["rows", "values"] | None = None  # what `aggregate: count` counts

    @property
    def source_names(self) -> tuple[str, ...]:
        if isinstance(self.sources, Span):
            raise TypeError(f"{self.setting} has not been resolved against the input")
        return self.sources

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())

    @property
    def is_image(self) -> bool:
        return self.decode in ("image", "image_file")

    @property
    def is_clock(self) -> bool:
        """Whether it is an order key of times of day, which a column of dates may complete."""
        fields = set(re.findall("%-?(.)", self.time_format or "")) - set("zZ")
        is_spelled_so = self.dtype == "time" and bool(fields) and fields <= set("HIMSfpRTX")
        return self.dtype == "clock" or is_spelled_so

    @property
    def is_coded(self) -> bool:
        """Whether it is a series key or other text whose values repeat, and so travel as codes."""
        is_text = self.dtype == "string" and not (self.grammar or self.decode)
        is_category = self.is_one_text and (self.is_encoded or self.name.startswith("key/"))
        return is_text and (is_category or (self.is_repeated and self.name.startswith("feature/")))

    @property
    def is_one_text(self) -> bool:
        """Whether a row of this text has one string, which is taken whole."""
        return self.shape == () and self.separator is None

    @property
    def working_bytes(self) -> int:
        """About what one row takes while it is worked on, apart from the bytes of its text."""
        return self.size * (1 if self.decode else 8)

    @property
    def stored_dtype(self) -> str:
        """Decoded values stay in their packed type until the transform widens them."""
        return self.packed_dtype or ("uint8" if self.is_image else self.dtype)

    @property
    def arrow_type(self) -> pa.DataType:
        """A shaped value is one flat list, in which only the elements can be null."""
        element = _ELEMENT_TYPES[self.stored_dtype]
        if self.is_coded:
            element = pa.dictionary(pa.int32(), element)
        return pa.list_(element, self.size) if self.shape else element


def names_images(job: Job) -> bool:
    return any(feature.decode == "image_file" for feature in job.features.values())


def _length_of(column: Column) -> Column:
    name = length_column(column.name.removeprefix(feature_column("")))
    return Column(
        name,
        column.sources,
        "int64",
        column.setting,
        column.shape,
        max_length=column.max_length,
        is_length=True,
    )


def requested_columns(job: Job) -> list[Column]:
    folders = input_folders(job.input) if names_images(job) else ()
    columns = [
        _as_aggregated(_of_feature(name, feature, folders), feature, job)
        for name, feature in job.features.items()
    ]
    columns += [_length_of(column) for column in columns if column.max_length]
    sequence = job.sequence
    for number, source in enumerate(sequence.series_by):
        columns.append(Column(f"key/{number}", (source,), "string", "sequence.series_by"))
    for number, key in enumerate(sequence.order_by):
        kinds = {None: "time" if key.format else "order", "timestamp": "time", "string": "string"}
        columns.append(
            Column(
                f"order/{number}",
                (key.column,),
                kinds.get(key.dtype, "number"),
                "sequence.order_by",
                must_be_finite=True,
                time_format=key.format,
                is_float32=key.dtype == "float32",
                needs_zone=None if number else _local_key(job, key.format),
                step=None if number else sequence.every or sequence.max_gap,
            )
        )
    if sequence.starts_when:
        columns.append(Column(START, (sequence.starts_when,), "bool", "sequence.starts_when"))
    for number, source in enumerate(sequence.ends_when):
        columns.append(Column(f"{END}{number}", (source,), "bool", "sequence.ends_when"))
    # A column's spelling of times needs saying only once.
    formats = {c.sources: c.time_format for c in reversed(columns) if c.time_format}
    return [
        replace(
            column,
            time_format=column.time_format
            or (formats.get(column.sources) if column.dtype in _MAY_BE_TIMES else None),
            first_year=job.input.first_year,
            timezone=job.input.timezone,
        )
        for column in columns
    ]


def _local_key(job: Job, time_format: str | None) -> str | None:
    """A key of the job that depends on the zone of the first `order_by` column."""
    sequence = job.sequence
    for key, text in {"every": sequence.every, "max_gap": sequence.max_gap}.items():
        amount, unit = parse_step(text or "0") or (0, "")
        if unit and (unit != "us" or amount >= exact.DAY):
            return f"sequence.{key}"
    starts = job.split.starts.values() if job.split and job.split.starts else ()
    if any(is_local_time(text, time_format) for text in starts):
        return "split.starts"
    is_local = sequence.until and is_local_time(sequence.until, time_format)
    return "sequence.until" if is_local else None


def _as_aggregated(column: Column, feature: Feature, job: Job) -> Column:
    """The column as it is read if its feature is aggregated.

    A source row may lack a value of what is aggregated. Rows are counted by their times.
    """
    if feature.aggregate == "count":
        sources = feature.sources or (job.sequence.order_by[0].column,)
        return replace(
            column, sources=sources, shape=(), is_counted="values" if feature.sources else "rows"
        )
    is_optional = feature.aggregate and not (feature.decode or feature.max_length)
    return replace(column, may_be_missing=True) if is_optional else column


def _of_feature(name: str, feature: Feature, folders: tuple[str, ...]) -> Column:
    dtype, encoding = feature.value_dtype, feature.encoding
    return Column(
        name=feature_column(name),
        sources=feature.sources or (name,),
        dtype=dtype,
        setting=f"features.{name}",
        shape=feature.raw_shape,
        may_be_missing=dtype == "string" or feature.fill is not None,
        must_be_finite=bool(feature.scale or feature.log or feature.makes_up_values),
        is_logged=feature.log and not feature.aggregate,
        time_format=feature.format,
        needs_zone=f"features.{name}.calendar" if feature.calendar else None,
        decode=feature.decode,
        packed_dtype=feature.dtype if feature.decode == "raw" else None,
        resize=feature.resize,
        is_unit_scaled=feature.scale == "unit",
        folders=folders,
        max_length=feature.max_length,
        is_encoded=encoding.encodes_text,
        is_repeated=feature.fill == "previous",
        separator=encoding.separator,
        grammar=encoding.grammar,
    )
