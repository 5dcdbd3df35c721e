"""The `input` section: which files, in which format, and how a text file spells its table."""

import codecs
import zoneinfo
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from beam_jobs.config.arrangement import TRAIN, OrderKey, SplitName, train_first
from beam_jobs.config.rows import RowKeys
from beam_jobs.config.section import (
    Character,
    Count,
    MappingOr,
    Name,
    Names,
    Positive,
    Section,
    Text,
    Texts,
    as_list,
)
from beam_jobs.errors import suggest

Format = Literal[
    "csv", "jsonl", "text", "parquet", "arrow", "tfrecord", "npz", "npy", "hdf5", "images"
]
Paths = Annotated[Names, Field(min_length=1)]
Groups = MappingOr[
    Annotated[dict[SplitName, Name], Field(min_length=1), AfterValidator(train_first)], Name
]


class Dialect(Section):
    columns: Annotated[Names, Field(min_length=1)] | None = None
    """Names for the columns of a CSV without a header."""
    header: bool | None = None
    """False for a CSV without a header; its columns are then c0, c1, ..."""
    header_rows: Positive | None = None
    """Rows that the header takes, with those of units. The first has the names."""
    delimiter: Character | None = None
    quoting: bool | None = None
    """False if quotes are plain text; true if they may enclose lines that look like rows."""
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None
    """Of text that is neither UTF-8 nor UTF-16, such as cp1252."""
    timezone: Name | None = None
    """The IANA zone, such as Europe/Berlin, of calendars and of times without an offset."""
    first_year: Annotated[int, Field(ge=1700, le=2100)] | None = None
    """The earliest year that two digits stand for: with 1950, 49 is 2049 and 50 is 1950."""
    total_row: Literal["skip", "keep"] | None = None
    """What becomes of a file's last row if it is labelled as a total."""
    skip_rows: Count | None = None
    """Lines above the header."""
    missing_values: Texts | None = None
    """Spellings that mean 'missing' in any column."""

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spell_tab(cls, given: Any) -> Any:
        return "\t" if given in ("\\t", "tab") else given

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, mark: str) -> str:
        if not mark.isascii() or mark in '"\r\n\0':
            raise ValueError(f"{mark!r} cannot separate the fields of a CSV")
        return mark

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            b"\0\0\0\0".decode(name, "ignore")
            return codecs.lookup(name).name
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding; try utf-8 or cp1252") from None

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            return zoneinfo.ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            known = suggest(name, sorted(zoneinfo.available_timezones()))
            raise ValueError(f"{name!r} is no IANA zone such as Europe/Berlin. {known}") from None

    @model_validator(mode="after")
    def _check_header(self) -> "Dialect":
        if self.header is False and self.header_rows:
            raise ValueError("`header_rows` does not go with `header: false`; see `skip_rows`")
        return self


def _by_split(given: Any) -> Any:
    return given if isinstance(given, dict) else {TRAIN: given}


def _order_key(given: Any) -> Any:
    return given if isinstance(given, dict | OrderKey) else {"column": given}


class Join(Dialect):
    path: Paths
    """The side table: a file, folder, glob or a list of these."""
    format: Format | None = None
    """Taken from each file's name and content by default."""
    by: MappingOr[dict[Name, Name], Names] = ()
    """The columns that must be equal, or a mapping from the input's to the side table's."""
    as_of: (
        Annotated[OrderKey, BeforeValidator(_order_key, json_schema_input_type=str | OrderKey)]
        | None
    ) = None
    """The side table's time column. A row gets the last side row that is not after it."""
    prefix: Text = ""
    """Put before the names of the side table's columns."""

    @property
    def pairs(self) -> dict[str, str]:
        """The side table's column for each of the input's in `by`."""
        return self.by if isinstance(self.by, dict) else {name: name for name in self.by}

    @model_validator(mode="after")
    def _check(self) -> "Join":
        if not self.by and not self.as_of:
            raise ValueError("a join needs `by`, the columns that must be equal, or `as_of`")
        return self


class Input(Dialect, RowKeys):
    path: Annotated[
        dict[SplitName, Paths],
        Field(min_length=1),
        BeforeValidator(_by_split, json_schema_input_type=Paths | dict[str, Paths]),
        AfterValidator(train_first),
    ]
    """A file, folder, glob or a list of these; or a mapping from split name to such."""
    format: Format | None = None
    """Taken from each file's name and content by default."""
    groups: Groups | None = None
    """The HDF5 groups that are each a series: a pattern such as data/*, or an array that lists
    their names; or a mapping from split name to such."""
    join: Annotated[
        tuple[Join, ...], BeforeValidator(as_list, json_schema_input_type=Join | list[Join])
    ] = ()
    """Side tables, whose columns features can read."""

    @model_validator(mode="after")
    def _check_splits(self) -> "Input":
        if isinstance(self.groups, dict) and tuple(self.path) != (TRAIN,):
            raise ValueError("`path` and `groups` both name splits; leave that to one of them")
        return self

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(self.groups if isinstance(self.groups, dict) else self.path)

    @property
    def is_prose(self) -> bool:
        """Whether the files are documents, so that any text may be data."""
        return self.format == "text" or (not self.format and self.document is not None)
