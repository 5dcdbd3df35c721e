"""The tests of `where`, which `input` and aggregated features share."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from beam_jobs.config.scalars import parse_number, parse_time
from beam_jobs.config.section import MappingOr, Name, Section, Text, as_list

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

    def limit(self, text: str, zone: str | None = None) -> Decimal | int:
        """`min` or `max` as a number, or as microseconds since 1970."""
        value = parse_time(text, self.format, zone) if self.compares_times else parse_number(text)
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


Tests = dict[Name, MappingOr[Condition, Values]]
