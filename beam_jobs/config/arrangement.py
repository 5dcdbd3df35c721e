"""The sections that say where a row goes: `sequence`, `split`, `shuffle` and `targets`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from beam_jobs.config.scalars import parse_duration, parse_number
from beam_jobs.config.section import Count, Exact, Name, Names, Section, Text, as_list

TRAIN = "train"
V = TypeVar("V")


def _check_split_name(name: str) -> str:
    if not re.fullmatch(r"\w[-\w.]{0,99}", name):
        raise ValueError("a split's name goes into file names: use letters, digits, '_', '-', '.'")
    return name


SplitName = Annotated[Text, AfterValidator(_check_split_name)]


def train_first(by_split: dict[str, V]) -> dict[str, V]:
    return dict(sorted(by_split.items(), key=lambda item: item[0] != TRAIN))


class OrderKey(Section):
    column: Name
    dtype: Literal["int64", "float32", "float64", "timestamp", "string"] | None = None
    """How to compare; numbers or times, as the data has them, by default."""
    format: Name | None = None
    """How a time is spelled, such as '%d/%m/%Y'."""


def _order_keys(given: Any) -> Any:
    return [key if isinstance(key, dict | OrderKey) else {"column": key} for key in as_list(given)]


class Sequence(Section):
    series_by: Names = ()
    """Columns that identify a series."""
    series_per_file: bool = False
    """Each file is a series."""
    starts_when: Name | None = None
    """A flag column that is true on the first row of each series."""
    order_by: Annotated[
        tuple[OrderKey, ...],
        BeforeValidator(_order_keys, json_schema_input_type=str | OrderKey | list[str | OrderKey]),
    ] = ()
    """Columns that order the rows of a series."""
    max_gap: Text | None = None
    """A larger step in the first `order_by` column, such as 1h or 5, starts a new series."""
    every: Text | None = None
    """The step of the first `order_by` column, such as 1h or 5. Skipped steps are inserted."""

    @model_validator(mode="after")
    def _check_distances(self) -> "Sequence":
        for key, text in {"max_gap": self.max_gap, "every": self.every}.items():
            if text is None:
                continue
            if not self.order_by or self.order_by[0].dtype == "string":
                raise ValueError(f"`{key}` needs an `order_by` that starts with numbers or times")
            size = parse_duration(text) or parse_number(text)
            if size is None or size < 0:
                raise ValueError(
                    f"{key} {text!r} is neither a number nor a duration of fixed length, such as "
                    "90s, 15m, 1h or 2d"
                )
            if key == "every" and not float(size):
                raise ValueError("`every` must be more than 0")
        return self


class Split(Section):
    by: Literal["time", "series", "row"]
    fractions: Annotated[dict[SplitName, Exact], AfterValidator(train_first)] | None = None
    """Each split's share; they sum to 1."""
    starts: Annotated[dict[SplitName, Text], Field(min_length=1)] | None = None
    """Where each split begins in `order_by`; earlier rows are in train."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.fractions) if self.fractions else (TRAIN, *(self.starts or ()))

    @model_validator(mode="after")
    def _check(self) -> "Split":
        if (self.fractions is None) == (self.starts is None):
            raise ValueError("give either `fractions` or, for `by: time`, `starts`")
        if self.starts is not None and self.by != "time":
            raise ValueError("`starts` needs `by: time`")
        if self.starts is not None and TRAIN in self.starts:
            raise ValueError("train is the rows before the first start; leave it out of `starts`")
        if self.fractions is not None:
            total = sum(self.fractions.values(), Decimal(0))
            if TRAIN not in self.fractions:
                raise ValueError("`fractions` needs a `train` entry")
            if total != 1:
                raise ValueError(f"`fractions` sum to {total}, not to 1")
            if min(self.fractions.values()) < 0:
                raise ValueError("a fraction cannot be negative")
        return self


class Shuffle(Section):
    seed: Count = 0


class Target(Section):
    feature: Name
    shift: Count = 1
    """How many rows later, in the same series and split."""
