"""The keys of `input` that say what becomes of a source row: whether it stays, and its steps."""

import hashlib
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from beam_jobs import storage
from beam_jobs.config import tokenizer
from beam_jobs.config.conditions import Tests
from beam_jobs.config.feature import Span
from beam_jobs.config.section import MappingOr, Name, Section, as_list

TOKEN = "token"  # the column that `tokenize` gives
LOSS = "loss"  # the column that it adds with `prompt` or `chat`
TEXT = "text"  # the column of a text file
_TEXT_TOKENS = ("characters", "words")
BUILT_IN = (*_TEXT_TOKENS, "bytes")
NO_TOKEN = "none"
CHAT_FILES = ("chat_template.jinja", "tokenizer_config.json", "special_tokens_map.json")

_NAME = r"""[^\s{}"'][^{}"'\n]*"""
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


class Tokenize(Section):
    column: Name = TEXT
    """The column that holds the documents."""
    by: Name
    """`characters`, `words`, `bytes`, or the path of a Hugging Face tokenizer.json."""
    begin: Name | None = None
    """Put before each document: text that makes one token, a token's number, or `none`."""
    end: Name | None = None
    """Put after each document, and given like `begin`."""
    prompt: Name | None = None
    """Text before each document, in which {NAME} is a column. Its tokens have no `loss`."""
    chat: Name | None = None
    """In place of `column`: a list of {role, content}, for the model's own chat template."""

    @model_validator(mode="after")
    def _check(self) -> "Tokenize":
        if not self.chat:
            return self
        if not self.file:
            raise ValueError("`chat` needs the model's tokenizer.json as `by`")
        for key in sorted({"begin", "end"} & self.model_fields_set):
            raise ValueError(
                f"a chat template writes its own first and last tokens; remove `{key}`"
            )
        for key in sorted({"column", "prompt"} & self.model_fields_set):
            raise ValueError(f"`chat` takes the place of `{key}`; remove one")
        return self

    @property
    def gives_text(self) -> bool:
        return self.by in _TEXT_TOKENS

    @property
    def file(self) -> str | None:
        return None if self.by in BUILT_IN else self.by

    @property
    def chat_files(self) -> dict[str, str]:
        """The paths, by name, at which a chat's template and its special tokens may lie."""
        folder = self.by.rpartition("/")[0]
        return {name: storage.join(folder, name) for name in CHAT_FILES if self.chat}

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that tokenizing gives."""
        return (TOKEN, LOSS) if self.prompt or self.chat else (TOKEN,)

    @property
    def default_dtypes(self) -> dict[str, str]:
        """The types of features that read those columns and name none."""
        dtypes = {LOSS: "bool"} if self.gives_text else {TOKEN: "int64", LOSS: "bool"}
        return {name: dtype for name, dtype in dtypes.items() if name in self.outputs}

    @property
    def sources(self) -> dict[str, str]:
        """The columns that tokenizing reads, each with the key that names it."""
        if self.chat:
            return {f"{self.chat}.role": "chat", f"{self.chat}.content": "chat"}
        return dict.fromkeys(self.prompt_parts[1::2], "prompt") | {self.column: "column"}

    @property
    def prompt_parts(self) -> list[str]:
        """The prompt as text and names of columns in turn.

        >>> Tokenize(by="bytes", prompt='{{a}} {"b": {c}}').prompt_parts
        ['{a} {"b": ', 'c', '}']
        """
        first, *rest = _PLACEHOLDER.split(self.prompt or "")
        parts = [first]
        for escaped, name, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            if name:
                parts += [name, text]
            else:
                parts[-1] += escaped + text
        return parts

    def file_sha256(self) -> str | None:
        """The checksum of the tokenizer's file, if there is one."""
        return hashlib.sha256(tokenizer.read(self.file)).hexdigest() if self.file else None

    def sha256(self) -> str | None:
        """The checksums of all files that decide the tokens, joined."""
        beside = (storage.read(path) for path in self.chat_files.values() if storage.stat(path))
        own = self.file_sha256()
        return own and own + "".join(hashlib.sha256(content).hexdigest() for content in beside)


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
