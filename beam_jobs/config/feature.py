"""One entry of `features`."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from beam_jobs import limits
from beam_jobs.config.scalars import parse_value
from beam_jobs.config.section import Character, Count, Name, Names, Positive, Section, Text, as_list
from transforms.features.grammar import Grammar

Dtype = Literal[
    "float32", "float64", "int64", "int32", "uint16", "uint8", "bool", "string", "timestamp"
]

_VOCABULARY_KEYS = ("top_k", "min_count", "vocabulary", "oov_buckets")
_POSITIONAL_KEYS = ("alphabet", "positions", "depth", "skips", "row_separator", "row_width", "stop")
_KEYS_OF_ENCODING = {
    None: (),
    "one_hot": (*_VOCABULARY_KEYS, "store"),
    "multi_hot": (*_VOCABULARY_KEYS, "store", "separator"),
    "index": (*_VOCABULARY_KEYS, "store"),
    "positional": (*_POSITIONAL_KEYS, "store"),
}


class Span(Section):
    """All columns from `first` to `last`, in the file's order."""

    first: Name
    last: Name


def _either(given: Any) -> str:
    return "<mapping>" if isinstance(given, dict | Span) else "<plain>"


Sources = Annotated[
    Annotated[Span, Tag("<mapping>")] | Annotated[Names, Field(min_length=1), Tag("<plain>")],
    Discriminator(_either),
]
Alphabet = Annotated[
    Annotated[dict[Character, Count], Field(min_length=1), Tag("<mapping>")]
    | Annotated[Name, Tag("<plain>")],
    Discriminator(_either),
]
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
    """Unpacks a bytes column: little-endian values, or PNG and JPEG."""
    resize: bool = False
    """Scales images of another size to `shape`, instead of refusing them."""
    scale: Literal["z_score", "min_max", "unit"] | None = None
    """Standardises, maps to 0..1, or divides by 255. The result is float32."""
    fill: Text | None = None
    """A value, or `mean`, for missing numbers, which are otherwise bad rows."""
    scale_by: Literal["series"] | None = None
    """Takes the statistics of `scale` and `fill: mean` for each `series_by` key."""
    calendar: Literal["minute", "hour", "weekday", "day", "month", "day_of_year"] | None = None
    """That part of a time, in UTC, counted from 0."""
    max_length: Positive | None = None
    """Cuts or pads a list to this many values, and adds the feature NAME_length."""
    flag_missing: bool = False
    """Adds the boolean feature NAME_missing."""
    encode: Literal["one_hot", "multi_hot", "index", "positional"] | None = None
    """Reads the column as text and encodes it."""
    store: Literal["index", "dense"] | None = None
    """Keeps an encoding compact on disk (the default), or stores the one-hot itself."""
    separator: Name = ","
    """What stands between the tokens of a multi_hot value."""
    top_k: Positive | None = None
    """Keeps only this many of the most frequent values."""
    min_count: Positive | None = None
    """Keeps only values seen this often."""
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
        return "string" if self.encode else self.dtype or "float32"

    @property
    def is_dense(self) -> bool:
        """Whether a one-hot is stored as such. multi_hot and index have only one form."""
        return self.store == "dense" and self.encode in ("one_hot", "positional")

    @property
    def grammar(self) -> Grammar | None:
        if self.alphabet is None or self.positions is None:
            return None
        channels = self.alphabet
        if isinstance(channels, str):
            if len(set(channels)) < len(channels):
                raise ValueError(f"the alphabet {channels!r} has a character twice")
            channels = {character: channel for channel, character in enumerate(channels)}
        return Grammar(
            channels=tuple(sorted(channels.items())),
            positions=self.positions,
            depth=self.depth or max(channels.values()) + 1,
            skips=self.skips,
            row_separator=self.row_separator,
            row_width=self.row_width,
            stop=self.stop,
        )

    @property
    def fill_value(self) -> float | int | str | None:
        """`fill` in the feature's own type, or "mean"."""
        if self.fill is None or (self.fill == "mean" and self.value_dtype != "string"):
            return self.fill
        return parse_value(self.fill, self.value_dtype, self.format)

    @model_validator(mode="after")
    def _check(self) -> "Feature":
        self._check_encoding_keys()
        if self.encode == "positional":
            self._check_positional()
        elif self.encode:
            self._check_vocabulary()
        else:
            self._check_plain()
        return self

    def _is_set(self, key: str) -> bool:
        return getattr(self, key) != type(self).model_fields[key].default

    def _check_encoding_keys(self) -> None:
        for key in (*_VOCABULARY_KEYS, *_POSITIONAL_KEYS, "store", "separator"):
            if self._is_set(key) and key not in _KEYS_OF_ENCODING[self.encode]:
                users = [name for name, keys in _KEYS_OF_ENCODING.items() if name and key in keys]
                raise ValueError(f"`{key}` needs `encode: {' or '.join(users)}`")
        if not self.encode:
            return
        for key in ("scale", "decode", "fill", "format", "resize"):
            if self._is_set(key):
                raise ValueError(f"`{key}` does not go with `encode`, which reads text")
        # These may describe the column or the result; either way they change nothing.
        if self.dtype not in (None, "string", "int64", "float32"):
            raise ValueError(f"`encode` reads the column as text; remove `dtype: {self.dtype}`")

    def _check_positional(self) -> None:
        grammar = self.grammar
        if grammar is None:
            raise ValueError("`encode: positional` needs `alphabet` and `positions`")
        width = grammar.positions * grammar.depth
        if width > limits.ONE_HOT_WIDTH:
            raise ValueError(
                f"positions x depth is {width:,}; the limit is {limits.ONE_HOT_WIDTH:,}"
            )
        if isinstance(self.sources, Span) or len(self.sources or ()) > 1:
            raise ValueError("`encode: positional` reads one column")
        if self.shape is not None and math.prod(self.shape) != width:
            raise ValueError(
                f"shape {list(self.shape)} holds {math.prod(self.shape)} values, but "
                f"{grammar.positions} positions x depth {grammar.depth} are {width}"
            )

    def _check_vocabulary(self) -> None:
        if self.oov_buckets > limits.ONE_HOT_WIDTH and self.encode != "index":
            raise ValueError(f"the limit on a one-hot's width is {limits.ONE_HOT_WIDTH:,}")
        if self.vocabulary is None:
            return
        if self.top_k or self.min_count:
            raise ValueError("a fixed `vocabulary` does not go with `top_k` or `min_count`")
        if len(set(self.vocabulary)) < len(self.vocabulary):
            raise ValueError("`vocabulary` has a value twice")

    def _check_plain(self) -> None:
        dtype = self.value_dtype
        if self.format and dtype != "timestamp":
            raise ValueError("`format` needs `dtype: timestamp`")
        if self.resize and (self.decode != "image" or self.shape is None):
            raise ValueError("`resize` needs `decode: image` and `shape`")
        if self.scale and dtype == "string":
            raise ValueError("text cannot be scaled; use `encode`")
        if self.decode and dtype in ("string", "timestamp"):
            raise ValueError(f"`decode` gives numbers, not `dtype: {dtype}`")
        if self.decode and (self.fill is not None or self.flag_missing):
            raise ValueError("`fill` and `flag_missing` do not go with `decode`")
        if self.decode == "image" and self.shape is not None:
            if len(self.shape) not in (2, 3) or self.shape[2:] not in ((), (1,), (3,), (4,)):
                raise ValueError("an image's shape is [height, width] or [height, width, 1|3|4]")
            if math.prod(self.shape[:2]) > limits.IMAGE_PIXELS:
                raise ValueError(f"the limit on an image is {limits.IMAGE_PIXELS:,} pixels")
        if dtype == "string":
            if self.fill is not None:
                raise ValueError("`fill` is for numbers; missing text is stored empty")
            return
        if self.flag_missing and self.fill is None:
            raise ValueError("`flag_missing` needs `fill`: what is stored for a missing number")
        if self.fill_value == "mean" and not (self.scale or dtype.startswith("float")):
            raise ValueError(f"a mean is no {dtype}; give `fill` a value, or add `scale`")
