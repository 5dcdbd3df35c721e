"""The sections that say where a row goes: `sequence`, `split`, `shuffle` and `targets`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from beam_jobs.config.scalars import parse_step
from beam_jobs.config.section import Count, Exact, Name, Names, Positive, Section, Text, as_list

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
    ends_when: Names = ()
    """Flag columns. A series ends on a row where any is true."""
    order_by: Annotated[
        tuple[OrderKey, ...],
        BeforeValidator(_order_keys, json_schema_input_type=str | OrderKey | list[str | OrderKey]),
    ] = ()
    """Columns that order the rows of a series. An empty list says that file order is meant."""
    irregular: bool = False
    """Says that rows are events: ties keep their input order, and any step is meant."""
    max_gap: Text | None = None
    """A larger step in the first `order_by` column, such as 1h or 5, starts a new series."""
    every: Text | None = None
    """The step of the first `order_by` column, such as 1h, 1mo or 5. Skipped steps are inserted."""
    until: Text | None = None
    """With `every`: each series goes on to this time or number, or with `end` to the last step."""
    min_rows: Positive | None = None
    """Leaves out the keys that have fewer rows than this in the input."""

    @property
    def names_series(self) -> bool:
        return bool(self.series_by or self.series_per_file or self.starts_when or self.ends_when)

    @property
    def states_order(self) -> bool:
        """Whether `order_by` is given, if only as the empty list that stands for file order."""
        return "order_by" in self.model_fields_set

    @model_validator(mode="after")
    def _check_distances(self) -> "Sequence":
        for key, text in {"max_gap": self.max_gap, "every": self.every}.items():
            if text is None:
                continue
            if not self.order_by or self.order_by[0].dtype == "string":
                raise ValueError(f"`{key}` needs an `order_by` that starts with numbers or times")
            step = parse_step(text)
            if step is None or step[0] < 0:
                raise ValueError(
                    f"{key} {text!r} is neither a number nor a duration, such as 90s, 15m, 1h, "
                    "2d, 1w, 1bd, 1mo, 1q or 1y"
                )
            if key == "every" and not float(step[0]):
                raise ValueError("`every` must be more than 0")
        if self.until and not self.every:
            raise ValueError("`until` needs `every`, the step by which each series goes on")
        if self.until and self.max_gap:
            raise ValueError(
                "`until` fills every series to its end, and `max_gap` would break it; remove one"
            )
        return self


class Split(Section):
    by: Literal["time", "series", "row"]
    fractions: Annotated[dict[SplitName, Exact], AfterValidator(train_first)] | None = None
    """Each split's share; they sum to 1."""
    starts: Annotated[dict[SplitName, Text], Field(min_length=1)] | None = None
    """Where each split begins in `order_by`; earlier rows are in train."""
    last: Annotated[dict[SplitName, Positive], Field(min_length=1)] | None = None
    """Each split's number of rows at the end of each series; earlier rows are in train."""
    per_series: bool = False
    """Cuts each series by its own length, instead of all series at one time."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.fractions or (TRAIN, *(self.starts or self.last or ())))

    @model_validator(mode="after")
    def _check(self) -> "Split":
        if [self.fractions, self.starts, self.last].count(None) != 2:
            raise ValueError("give either `fractions` or, for `by: time`, `starts` or `last`")
        for key, later in {"starts": self.starts, "last": self.last}.items():
            if later and self.by != "time":
                raise ValueError(f"`{key}` needs `by: time`")
            if later and TRAIN in later:
                raise ValueError(f"train is the rows before the others; leave it out of `{key}`")
        if self.per_series and not (self.by == "time" and self.fractions):
            raise ValueError("`per_series` needs `by: time` and `fractions`")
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
