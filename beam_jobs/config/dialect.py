"""The keys of `input` that say how a text file spells its table."""

import codecs
import zoneinfo
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from beam_jobs.config.section import Character, Count, Name, Names, Positive, Section, Texts
from beam_jobs.errors import suggest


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
