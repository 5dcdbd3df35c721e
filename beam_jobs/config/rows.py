"""The keys of `input` that say what becomes of a source row: whether it stays, and its steps."""

import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from beam_jobs.config import tokenizer
from beam_jobs.config.conditions import Tests
from beam_jobs.config.feature import Span
from beam_jobs.config.section import MappingOr, Name, Section, as_list

TOKEN = "token"  # the column that `tokenize` gives
TEXT = "text"  # the column of a text file
_TEXT_TOKENS = ("characters", "words")
BUILT_IN = (*_TEXT_TOKENS, "bytes")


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
    where: Tests = Field(default_factory=dict)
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
