"""One entry of `features`."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from beam_jobs import limits
from beam_jobs.config.conditions import Tests
from beam_jobs.config.scalars import parse_value
from beam_jobs.config.section import (
    Character,
    Count,
    MappingOr,
    Name,
    Names,
    Positive,
    Section,
    Text,
    as_list,
)
from beam_jobs.transforms import encodings
from beam_jobs.transforms.encodings.calendar import PERIODS
from beam_jobs.transforms.encodings.grammar import Grammar
from beam_jobs.transforms.encodings.specs import MADE_UP_FILLS, FeatureSpec, flag_name, length_name

Dtype = Literal[
    "float32", "float64", "int64", "int32", "uint16", "uint8", "bool", "string", "timestamp"
]

_IMAGES = ("image", "image_file")
_OWNED_KEYS = {key: None for each in encodings.ENCODINGS for key in each.keys}


class Span(Section):
    """All columns from `first` to `last`, in the file's order."""

    first: Name
    last: Name


Sources = MappingOr[Span, Annotated[Names, Field(min_length=1)]]
Alphabet = MappingOr[Annotated[dict[Character, Count], Field(min_length=1)], Name]
Shape = Annotated[
    tuple[Positive, ...],
    Field(max_length=8),
    BeforeValidator(as_list, json_schema_input_type=int | list[int]),
]


class Feature(Section):
    sources: Sources | None = Field(None, alias="from")
    """Source column; the feature's name by default. A list or {first, last} stacks columns."""
    dtype: Dtype | None = None
    """Type of the value; float32 by default."""
    shape: Shape | None = None
    """Shape of one row's value; taken from the data by default. Also reshapes an encoding."""
    format: Name | None = None
    """How a timestamp is spelled, such as '%d/%m/%Y'."""
    decode: Literal["raw", "image", "image_file", "tensor"] | None = None
    """Unpacks a bytes column: little-endian values, an image or its path, or a tensor."""
    resize: bool = False
    """Scales images of another size to `shape`, instead of refusing them."""
    scale: Literal["z_score", "min_max", "quantile", "unit"] | None = None
    """Standardises, maps the range to 0..1 or 98% of values to -1..1, or divides by 255."""
    log: bool = False
    """Takes log(1 + x), before any `scale`."""
    fill: Text | None = None
    """A value, `mean` or `previous` for missing numbers, else bad rows; `previous` for text."""
    scale_by: Literal["series"] | None = None
    """Takes the statistics of `scale` and `fill: mean` for each `series_by` key."""
    aggregate: Literal["sum", "mean", "min", "max", "count", "first", "last"] | None = None
    """Merges the values within each step of `sequence.every` into one."""
    where: Tests = Field(default_factory=dict)
    """With `aggregate`: the tests of `input.where`, for this feature alone."""
    calendar: Literal[tuple(PERIODS)] | None = None  # type: ignore[valid-type]
    """That part of a time, in `input.timezone` or UTC, counted from 0."""
    max_length: Positive | None = None
    """Cuts or pads a list to this many values, and adds the feature NAME_length."""
    flag_missing: bool = False
    """Adds the boolean feature NAME_missing."""
    encode: Literal[encodings.names()] | None = None  # type: ignore[valid-type]
    """Encodes the column's text, or its `calendar` part."""
    store: Literal["index", "dense"] | None = None
    """Keeps an encoding compact on disk (the default), or stores the one-hot itself."""
    separator: Name = ","
    """What stands between the tokens of a multi_hot value."""
    top_k: Positive | None = None
    """Keeps only this many of the most frequent values."""
    min_count: Positive | None = None
    """Keeps only values seen this often."""
    capacity: Positive | None = None
    """Gives the vocabulary this many slots, which runs with --after go on to fill."""
    vocabulary: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """A fixed list of values, in slot order."""
    oov_buckets: Count = 1
    """Slots at the end for values outside the vocabulary."""
    alphabet: Alphabet | None = None
    """Characters in channel order, or a mapping from character to channel."""
    positions: Positive | None = None
    """Number of positions of a positional encoding."""
    depth: Positive | None = None
    """Channels per position; the highest channel plus one by default."""
    skips: Literal["digits", "numbers", "none"] = "digits"
    """Whether '12' skips one and two positions, skips twelve, or is not allowed."""
    row_separator: Character | None = None
    """The character between rows of a positional string."""
    row_width: Positive | None = None
    """Positions in each row."""
    stop: Character | None = None
    """Reading ends at this character."""

    @property
    def value_dtype(self) -> Dtype:
        """The type of the raw value, before any scaling or encoding."""
        if self.calendar:
            return "timestamp"
        return "string" if self.encode else self.dtype or "float32"

    @property
    def raw_shape(self) -> tuple[int, ...] | None:
        """The column's shape; None if the data decides. With `encode`, `shape` is the result's."""
        if self.encode:
            return () if self._kind.takes_one_text else None
        return self.shape

    @property
    def makes_up_values(self) -> bool:
        return self.fill in MADE_UP_FILLS

    def fill_value(self, zone: str | None = None) -> float | int | str | None:
        """`fill` in the feature's own type, or "mean" or "previous"."""
        if self.fill is None or self.makes_up_values:
            return self.fill
        return parse_value(self.fill, self.value_dtype, self.format, zone)

    @property
    def encoding(self) -> FeatureSpec:
        """The feature as far as its own keys fix it."""
        return self.encoding_in(None)

    def encoding_in(self, zone: str | None) -> FeatureSpec:
        """`encoding` in a job with this `input.timezone`."""
        kind = self._kind
        dtype = "int64" if self.value_dtype == "timestamp" else self.value_dtype
        return kind(
            raw_dtype=dtype,
            dtype=dtype,
            shape=self.shape if self.encode else None,
            resize=self.resize,
            fill=self.fill_value(zone),
            zone=zone if self.calendar and zone != "UTC" else None,
            flag_missing=self.flag_missing,
            max_length=self.max_length,
            is_dense=self.store == "dense" and "store" in kind.keys,
            **kind.settings(self),
        )

    @property
    def grammar(self) -> Grammar | None:
        return self.encoding.grammar

    def added_names(self, name: str) -> list[str]:
        """The features that come with this one."""
        return [flag_name(name)] * self.flag_missing + [length_name(name)] * bool(self.max_length)

    def idle_keys(self) -> Iterator[tuple[str, str]]:
        """The keys that are given but have no effect, and why."""
        for key in _OWNED_KEYS:
            if key in self.model_fields_set and key not in self._kind.keys:
                yield key, f"with `encode: {self.encode}`" if self.encode else "on this feature"
        if self.dtype and self.dtype != self.value_dtype:
            yield "dtype", f"with {self._reading}"
        if self.scale_by and not self.encoding.needs_moments:
            yield "scale_by", "without a `scale` or a `fill` that is learned from train"

    @property
    def _reading(self) -> str:
        return "`calendar`, which reads times" if self.calendar else "`encode`, which reads text"

    @property
    def _kind(self) -> type[FeatureSpec]:
        source = "time" if self.calendar else "text" if self.value_dtype == "string" else "number"
        if kind := encodings.find(self.encode, source):
            return kind
        if self.calendar:
            raise ValueError(
                f"`calendar` goes with `encode: {' or '.join(encodings.names(source))}`"
            )
        raise ValueError(f"`encode: {self.encode}` needs `calendar`")

    @model_validator(mode="after")
    def _check(self) -> "Feature":
        for problem in self._problems():
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        kind = self._kind
        yield from self._problems_of_aggregate()
        if not self.encode:
            yield from self._problems_of_values()
        for key in _OWNED_KEYS:
            is_set = getattr(self, key) != type(self).model_fields[key].default
            if is_set and key not in (*kind.keys, *kind.idle_keys):
                yield self._misplaced(key)
        # These may describe the column or the result.
        dtypes = (None, self.value_dtype, "int64", "float32")
        if (self.encode or self.calendar) and self.dtype not in dtypes:
            yield f"remove `dtype: {self.dtype}`: it does not go with {self._reading}"
        if self.flag_missing and self.fill is None and self.value_dtype != "string":
            yield "`flag_missing` needs `fill`: what is stored for a missing number"
        if self.max_length and (self.decode or (self.encode and self.shape is not None)):
            yield f"`max_length` does not go with `{'decode' if self.decode else 'shape'}`"
        if self.value_dtype == "string" and self.fill not in (None, "previous"):
            yield "text takes only `fill: previous`; else missing text is stored empty"
        encoding = self.encoding
        if encoding.slots and (width := math.prod(encoding.natural_shape)) > limits.ONE_HOT_WIDTH:
            yield f"its one-hot is {width:,} wide; the limit is {limits.ONE_HOT_WIDTH:,}"
        yield from encoding.problems()

    def _problems_of_aggregate(self) -> Iterator[str]:
        how, dtype = self.aggregate, self.value_dtype
        if self.where and not how:
            yield "`where` on a feature needs `aggregate`; `input.where` leaves out whole rows"
        if how in (None, "first", "last"):
            return
        if self.decode or self.max_length:
            yield "`decode` and `max_length` go with `aggregate: first` or `last`"
        if how == "count" and (dtype in ("string", "timestamp", "bool") or self.shape):
            yield "`aggregate: count` gives one number, whatever its column holds"
        if dtype == "string":
            yield f"text has no {how}; use `aggregate: first`, `last` or `count`"
        if how == "sum" and dtype in ("timestamp", "bool"):
            yield f"a sum is no {dtype}; use `aggregate: max`, or a `dtype` of numbers"
        if how == "mean" and not dtype.startswith("float"):
            yield f"a mean is no {dtype}; use `dtype: float32` or `float64`"

    def _misplaced(self, key: str) -> str:
        if self.calendar:
            return f"`{key}` does not go with `calendar`"
        if users := encodings.names("text", key):
            return f"`{key}` needs `encode: {' or '.join(users)}`"
        return f"`{key}` does not go with {self._reading if self.encode else '`dtype: string`'}"

    def _problems_of_values(self) -> Iterator[str]:
        dtype = self.value_dtype
        if self.format and dtype != "timestamp":
            yield "`format` needs `dtype: timestamp`"
        if self.resize and (self.decode not in _IMAGES or self.shape is None):
            yield "`resize` needs `decode: image` or `image_file`, and `shape`"
        if self.scale and dtype == "string":
            yield "text cannot be scaled; use `encode`"
        if self.decode and dtype in ("string", "timestamp"):
            yield f"`decode` gives numbers, not `dtype: {dtype}`"
        if self.decode and (self.fill not in (None, "previous") or self.flag_missing):
            yield "`decode` goes with no `flag_missing`, and no `fill` but `previous`"
        if self.decode in _IMAGES and self.shape is not None:
            if len(self.shape) not in (2, 3) or self.shape[2:] not in ((), (1,), (3,), (4,)):
                yield "an image's shape is [height, width] or [height, width, 1|3|4]"
            if math.prod(self.shape[:2]) > limits.IMAGE_PIXELS:
                yield f"the limit on an image is {limits.IMAGE_PIXELS:,} pixels"
