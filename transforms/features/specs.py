"""A feature as the graph sees it: what comes in, what is done to it, and what was learned."""

import math
from dataclasses import dataclass

from transforms.features.grammar import Grammar
from transforms.features.moments import Moments

# A string tensor has no null, so missing text travels as bytes that never occur in UTF-8.
MISSING_TEXT = b"\xff\xfe\xfd\xfc\xfb\xfa\xf9\xf8"


def flag_name(feature: str) -> str:
    return f"{feature}_missing"


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    raw_dtype: str  # of the graph's input
    raw_shape: tuple[int, ...]
    dtype: str  # of the result, unless that is scaled or encoded
    shape: tuple[int, ...] | None = None  # that an encoding is reshaped to
    decode: str | None = None
    resize: bool = False
    scale: str | None = None
    fill: float | int | str | None = None
    flag_missing: bool = False
    encode: str | None = None
    is_dense: bool = False
    separator: str = ","
    oov_buckets: int = 1
    grammar: Grammar | None = None
    vocabulary: tuple[bytes, ...] | None = None  # given, or learned
    moments: Moments | None = None  # learned

    @property
    def has_vocabulary(self) -> bool:
        return self.encode not in (None, "positional")

    @property
    def learns_vocabulary(self) -> bool:
        return self.has_vocabulary and self.vocabulary is None

    @property
    def needs_moments(self) -> bool:
        return self.scale in ("z_score", "min_max") or self.fill == "mean"

    @property
    def takes_flag(self) -> bool:
        """An integer has no NaN, so whether it is missing is an input of its own."""
        return self.fill is not None and not self.raw_dtype.startswith("float")

    @property
    def is_copied(self) -> bool:
        """Whether the result is the raw value itself."""
        changes = self.scale or self.encode or self.fill is not None or self.flag_missing
        return not changes and self.raw_dtype == self.dtype

    @property
    def depth(self) -> int:
        """Slots of an encoding."""
        if self.grammar:
            return self.grammar.depth
        return len(self.vocabulary or ()) + self.oov_buckets

    @property
    def index_shape(self) -> tuple[int, ...]:
        """Shape of an encoding, less its last axis of slots."""
        return (self.grammar.positions,) if self.grammar else self.raw_shape

    @property
    def natural_shape(self) -> tuple[int, ...]:
        if self.encode in (None, "index"):
            return self.raw_shape
        return (*self.index_shape, self.depth)

    @property
    def loaded_shape(self) -> tuple[int, ...]:
        return self.natural_shape if self.shape is None else self.shape

    @property
    def loaded_dtype(self) -> str:
        if self.encode == "index":
            return "int64"
        return "float32" if self.encode or self.scale else self.dtype

    @property
    def stores_one_hot_as_index(self) -> bool:
        return self.encode in ("one_hot", "positional") and not self.is_dense

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.index_shape if self.stores_one_hot_as_index else self.loaded_shape

    @property
    def raw_size(self) -> int:
        return math.prod(self.raw_shape)
