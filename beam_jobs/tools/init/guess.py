"""What is made of one column, and what its name lets on."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.config.input import Input

FEW_ROWS = 20  # below this, that all values differ shows nothing
MOST_ONE_HOT = 100
MOST_DISTINCT = 0.9  # a column with a larger share of distinct values names its rows
FREE_TEXT = "free text"

_IDENTIFIERS = {"id", "item", "uuid", "guid", "uid", "key", "idx", "index"}


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # float64 `[rows, elements]`, NaN where missing
    are_integers: bool  # that int64 holds
    stored_type: pa.DataType
    missing_words: tuple[str, ...] = ()


@dataclass(eq=False)
class Guess:
    column: str
    settings: dict[str, Any]  # of its feature
    remark: str
    is_kept: bool = True  # if not, the settings are how to use it after all
    kind: str = ""  # number, category, flag, time, clock or token, where a row has one such value
    cells: pa.Array = None  # as they were sampled
    numbers: Numbers | None = None  # the same, if each is one number
    keys: pa.Array | None = None  # the same, if they may name or order a series
    distinct: int = 0  # numbers among those sampled
    unreadable: float = 0  # the share of sampled values that only decoding would show to be bad
    missing_words: list[str] = field(default_factory=list)  # for `input.missing_values`
    input: dict[str, Any] = field(default_factory=dict)  # other keys that it needs there

    @property
    def is_image(self) -> bool:
        return self.settings.get("decode") in ("image", "image_file")

    def left_out(self, reason: str) -> "Guess":
        self.is_kept, self.remark = False, reason
        return self


@dataclass
class InputKeys:
    """The `input` section, with a remark on the keys that need a look."""

    values: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def set(self, key: str, value: Any, remark: str = "") -> None:
        self.values[key], self.remarks[key] = value, remark

    def options(self, **others: Any) -> Input:
        return Input.model_validate(self.values | others)


def unusable(column: str, reason: str) -> Guess:
    return Guess(column, {"dtype": "string"}, reason, is_kept=False)


def stem_of(name: str) -> str:
    """What numbered columns share."""
    return re.sub(r"\d+", "#", name)


def words_of(name: str) -> list[str]:
    """
    >>> words_of("userID"), words_of("Body Mass (g)")
    (['user', 'id'], ['body', 'mass', 'g'])
    """
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_identifier(name: str) -> bool:
    words = words_of(name)
    if len(words) > 1 and words[-1] in ("index", "key"):  # heat_index measures something
        return False
    return bool(words) and (words[-1] in _IDENTIFIERS or words[0] in ("id", "unnamed"))


def shown(values: pa.Array, most: int = 3) -> str:
    distinct = values.drop_null().unique()
    texts = [str(value) for value in distinct[:most].to_pylist()]
    short = [text if len(text) <= 20 else f"{text[:17]}..." for text in texts]
    return ", ".join(short) + ", ..." * (len(distinct) > most)
