"""The keys of `input` that say what becomes of a source row: whether it stays, and its steps."""

import hashlib
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from beam_jobs.config import tokenizer
from beam_jobs.config.feature import Span
from beam_jobs.config.scalars import parse_number, parse_time
from beam_jobs.config.section import MappingOr, Name, Section, Text, as_list

TOKEN = "token"  # the column that `tokenize` gives
TEXT = "text"  # the column of a text file
_TEXT_TOKENS = ("characters", "words")
BUILT_IN = (*_TEXT_TOKENS, "bytes")

Values = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=Text | list[Text]),
]


class Condition(Section):
    excluded: Values | None = Field(None, alias="not")
    """A value, or a list of values, that the column must not have."""
    min: Name | None = None
    """The least number or earliest time that passes."""
    max: Name | None = None
    """The greatest number or latest time that passes."""
    format: Name | None = None
    """How the column spells a time, such as '%d/%m/%Y'."""

    @property
    def compares_times(self) -> bool:
        limits = filter(None, (self.min, self.max))
        return bool(self.format) or any(parse_number(text) is None for text in limits)

    def limit(self, text: str) -> Decimal | int:
        """`min` or `max` as a number, or as microseconds since 1970."""
        value = parse_time(text, self.format) if self.compares_times else parse_number(text)
        if value is None:
            raise ValueError(
                f"`min` and `max` are both numbers, or both times such as 2015-01-31; not {text!r}"
            )
        return value

    @model_validator(mode="after")
    def _check(self) -> "Condition":
        limits = [self.limit(text) for text in (self.min, self.max) if text]
        if not limits and (self.format or not self.excluded):
            raise ValueError("a test is a value, a list, {not: ...} or {min: ..., max: ...}")
        if limits != sorted(limits):
            raise ValueError("`min` is above `max`, so no row would pass")
        return self


class Tokenize(Section):
    column: Name = TEXT
    """The column that holds the documents."""
    by: Name
    """`characters`, `words`, `bytes`, or the path of a Hugging Face tokenizer.json."""
    end: Name | None = None
    """Put after each document: text that makes one token, or a token's number."""

    @property
    def gives_text(self) -> bool:
        return self.by in _TEXT_TOKENS

    @property
    def file(self) -> str | None:
        return None if self.by in BUILT_IN else self.by

    def sha256(self) -> str | None:
        """Of the tokenizer's file, if there is one."""
        return hashlib.sha256(tokenizer.read(self.file)).hexdigest() if self.file else None


class RowKeys(Section):
    where: dict[Name, MappingOr[Condition, Values]] = Field(default_factory=dict)
    """Keeps the rows that pass every test: a value, a list, {not: ...} or {min: ..., max: ...}."""
    steps: Annotated[
        tuple[MappingOr[Span, Name], ...],
        BeforeValidator(as_list, json_schema_input_type=str | Span | list[str | Span]),
    ] = ()
    """Columns whose first axis is time, or a {first, last} range of columns. Each step is a row."""
    trim: bool = False
    """Cuts the step columns, or the arrays of one episode, to the shortest."""
    document: Literal["file", "line", "paragraph"] | None = None
    """What a row of `format: text` is; a file by default."""
    tokenize: Tokenize | None = None
    """Turns each document into steps, in the column `token`."""

    @property
    def has_steps(self) -> bool:
        return bool(self.steps or self.tokenize)
