"""What `init` makes of one column, and what a column's name lets on."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

FEW_ROWS = 20  # below this, that all values differ shows nothing
MOST_ONE_HOT = 100
MOST_DISTINCT = 0.9  # a column with a larger share of distinct values names its rows
FREE_TEXT = "free text"

EPISODE_WORDS = {"episode", "series", "session", "trajectory", "sequence", "game", "run", "trial"}
ENTITY_WORDS = {"user", "customer", "patient", "subject", "store", "shop", "product", "sku"}
ENTITY_WORDS |= {"sensor", "device", "station", "machine", "meter", "ticker", "symbol", "account"}
ENTITY_WORDS |= EPISODE_WORDS

_IDENTIFIERS = {"id", "item", "uuid", "guid", "uid", "aid", "key", "idx", "index"}
_IDENTIFIERS |= {f"{word}id" for word in (*ENTITY_WORDS, "item", "movie", "order")}


@dataclass(frozen=True)
class NumericColumn:
    values: np.ndarray  # float64 `[rows, elements]`, NaN where missing
    are_integers: bool  # that int64 holds
    stored_type: pa.DataType
    missing_words: tuple[str, ...] = ()


@dataclass(eq=False)
class Guess:
    """A column as a feature, with what its first values show."""

    column: str
    settings: dict[str, Any]  # of its feature
    remark: str
    is_kept: bool = True  # if not, the settings are how to use it after all
    kind: str = ""  # number, category, flag, time, clock or token, where a row has one such value
    cells: pa.Array = None  # as the head has them
    numbers: NumericColumn | None = None  # the same, if each is one number
    keys: pa.Array | None = None  # the same, if they may name a series
    order: np.ndarray | None = None  # the same as numbers or microseconds, if they may order one
    order_settings: dict[str, str] = field(default_factory=dict)  # that `order_by` then needs
    distinct: int = 0  # numbers among those of the head
    has_missing: bool = False
    has_mean: bool = True  # which `fill: previous` needs before the first value
    fill: dict[str, Any] = field(default_factory=dict)  # the settings that allow missing values
    missing_words: list[str] = field(default_factory=list)  # for `input.missing_values`
    input: dict[str, Any] = field(default_factory=dict)  # other keys that it needs there

    @property
    def is_image(self) -> bool:
        return self.settings.get("decode") in ("image", "image_file")

    @property
    def feature(self) -> dict[str, Any]:
        """The settings, with a fill only where values were seen to be missing."""
        return self.settings | (self.fill if self.has_missing else {})

    def left_out(self, reason: str) -> "Guess":
        """Marks the column as unused. Its values are never written, so `reason` must hold none."""
        self.is_kept, self.remark = False, reason
        return self


@dataclass
class Keys:
    """A section of the job file, with a remark on the keys that need a look."""

    values: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def set(self, key: str, value: Any, remark: str = "") -> None:
        self.values[key], self.remarks[key] = value, remark


def unusable(column: str, reason: str) -> Guess:
    return Guess(column, {"dtype": "string"}, reason, is_kept=False)


def stem_of(name: str) -> str:
    """The name with `#` for each number in it, which numbered columns share."""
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
