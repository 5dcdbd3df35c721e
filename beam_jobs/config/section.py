"""What all sections of the job file share: strictness, and the scalar types."""

import datetime
import os
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from beam_jobs.errors import suggest


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        super().__init__(f"unknown key. {suggest(key, known)}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                raise UnknownKeyError(str(key), known)
        return {key: value for key, value in given.items() if value is not None}


def _as_text(value: Any) -> Any:
    """Spells the values of a Python mapping as a job file would."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, int | float | Decimal) else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Name = Annotated[Text, Field(min_length=1)]
Names = Annotated[
    tuple[Name, ...], BeforeValidator(as_list, json_schema_input_type=Name | list[Name])
]
Character = Annotated[Text, Field(min_length=1, max_length=1)]
Count = Annotated[int, Field(ge=0, lt=2**62), BeforeValidator(_refuse_bool)]
Positive = Annotated[int, Field(ge=1, lt=2**62), BeforeValidator(_refuse_bool)]
Exact = Annotated[Decimal, Field(allow_inf_nan=False, max_digits=40)]
Texts = Annotated[
    tuple[Text, ...], BeforeValidator(as_list, json_schema_input_type=Text | list[Text])
]

_M = TypeVar("_M")
_P = TypeVar("_P")
# Only the form that was given is validated, so that a mistake gets one message.
MappingOr = Annotated[
    Annotated[_M, Tag("<mapping>")] | Annotated[_P, Tag("<plain>")],
    Discriminator(lambda given: "<mapping>" if isinstance(given, dict | Section) else "<plain>"),
]
