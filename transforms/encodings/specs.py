"""What every encoding has to say about a feature."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.encodings.grammar import Grammar
from beam_jobs.transforms.encodings.moments import Moments

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.stacks import Stack

Tensor = Any  # a tf.Tensor. Only graph code imports TensorFlow, and only when it is called.

# A string tensor has no null, so missing text travels as bytes that never occur in UTF-8.
MISSING_TEXT = b"\xff\xfe\xfd\xfc\xfb\xfa\xf9\xf8"
MADE_UP_FILLS = ("mean", "previous")

# The types that a serialized tensor may have, by their numbers in TensorFlow's DataType.
TENSOR_TYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
    22: "uint32",
}


def flag_name(feature: str) -> str:
    return f"{feature}_missing"


def length_name(feature: str) -> str:
    return f"{feature}_length"


class Form(NamedTuple):
    """The type and shape of one row's value."""

    dtype: str
    shape: tuple[int, ...]


class Scaling(NamedTuple):
    """What was learned for numbers: a value x becomes `(x - origin - centre) / unit`.

    Each array has a row for each series key that has its own, and then one for all other rows.
    """

    origin: np.ndarray
    fill: np.ndarray  # stands in for `x - origin` where x is missing
    centre: np.ndarray
    unit: np.ndarray


@dataclass(frozen=True, kw_only=True)
class FeatureSpec:
    """A feature: what comes in, what is done to it, and what was learned for it.

    A subclass gives what its options fix. The name and the raw form are added once the input is
    known, and the vocabulary or the scaling once it is fitted.
    """

    encode: ClassVar[str | None] = None  # its name in the job file
    source: ClassVar[str] = "text"  # what it reads: "text", "number" or "time"
    keys: ClassVar[tuple[str, ...]] = ()  # of the job file, apart from those of every feature
    idle_keys: ClassVar[tuple[str, ...]] = ()  # accepted, but without effect
    takes_one_text: ClassVar[bool] = False  # for each row, and never a list
    has_vocabulary: ClassVar[bool] = False
    missing_looks_real: ClassVar[bool] = False  # whether a missing value is stored as a real one

    name: str = ""
    raw_dtype: str = "string"  # of the graph's input
    raw_shape: tuple[int, ...] = ()
    dtype: str = "string"  # of the value, before any scaling or encoding
    shape: tuple[int, ...] | None = None  # that an encoding is reshaped to
    decode: str | None = None
    resize: bool = False
    fill: float | int | str | None = None
    flag_missing: bool = False
    max_length: int | None = None
    is_dense: bool = False  # whether a one-hot is stored as such
    is_read_from_bytes: bool = False  # whether the input has arrays of uint8 for these floats
    separator: str | None = None
    grammar: Grammar | None = None
    series_inputs: tuple[str, ...] = ()  # the text inputs whose keys have statistics of their own
    zone: str | None = None  # in which a time's parts are taken, if not in UTC
    top_k: int | None = None
    min_count: int | None = None
    capacity: int | None = None
    vocabulary: tuple[bytes, ...] | None = None  # given, or learned
    scaling: Scaling | None = None

    # Options

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        """This encoding's own fields, from a feature of the job file."""
        return {}

    def problems(self) -> Iterator[str]:
        """Why its options cannot go together."""
        yield from ()

    @property
    def encodes_text(self) -> bool:
        return self.encode is not None and self.source == "text"

    # Fitting

    @property
    def learns_vocabulary(self) -> bool:
        return self.has_vocabulary and self.vocabulary is None

    @property
    def needs_moments(self) -> bool:
        return False

    @property
    def needs_percentiles(self) -> bool:
        return False

    @property
    def learns(self) -> bool:
        return self.learns_vocabulary or self.needs_moments

    def count_tokens(self, text: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """From values and their counts to what a vocabulary counts in them."""
        return text, counts

    def measured(self, values: np.ndarray) -> np.ndarray:
        """What statistics are taken of, for these values."""
        return values

    def scaling_of(
        self, moments: Moments, tails: np.ndarray | None = None, borrows: bool = True
    ) -> Scaling:
        """The scaling for these moments and percentiles, whose last row is the overall one.

        With `borrows`, a series that never changes takes the overall unit.
        """
        raise NotImplementedError

    def find_unknown(self, text: pa.Array, stored: np.ndarray) -> np.ndarray:
        """Which rows of `stored` have a value that is outside the vocabulary."""
        return np.zeros(len(stored), bool)

    # Stored form

    @property
    def index_depth(self) -> int | None:
        """If indices are stored, the one that means "nothing here"."""
        return None

    @property
    def buckets(self) -> int | None:
        """If categories are stored, how many there are."""
        return None if self.index_depth is None else self.index_depth + 1

    @property
    def slots(self) -> int:
        """The length of the last axis of a one-hot; 0 for anything else."""
        return 0

    @property
    def is_rescaled(self) -> bool:
        """Whether numbers load in other units than they came in."""
        return False

    @property
    def is_standardized(self) -> bool:
        """Whether numbers load in units of their own spread."""
        return False

    @property
    def natural_shape(self) -> tuple[int, ...]:
        return self.raw_shape

    @property
    def loaded_shape(self) -> tuple[int, ...]:
        return self.natural_shape if self.shape is None else self.shape

    @property
    def loaded_dtype(self) -> str:
        return "float32" if self.encode else self.dtype

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.loaded_shape

    @property
    def stored_dtype(self) -> str:
        return self.loaded_dtype if self.index_depth is None else "int64"

    @property
    def pixel_dtype(self) -> str | None:
        """The narrow type in which records keep the raw values, if readers can do the rest."""
        return None

    @property
    def pixel_divisor(self) -> int | None:
        """What readers then divide by."""
        return None

    @property
    def has_standardized_pixels(self) -> bool:
        """Whether readers apply `scaling`. A 1 then follows a row's pixels, as padding has a 0."""
        return bool(self.pixel_dtype and self.is_standardized)

    @property
    def raw_size(self) -> int:
        return math.prod(self.raw_shape)

    # Graph

    @property
    def takes_flag(self) -> bool:
        """Whether a separate input says that a value is missing, since an integer has no NaN."""
        return self.fill is not None and not self.raw_dtype.startswith(("float", "string"))

    @property
    def inputs(self) -> dict[str, Form]:
        return self._with_companions(Form(self.raw_dtype, self.raw_shape), self.takes_flag)

    @property
    def outputs(self) -> dict[str, Form]:
        return self._with_companions(Form(self.stored_dtype, self.stored_shape), self.flag_missing)

    def _with_companions(self, form: Form, has_flag: bool) -> dict[str, Form]:
        forms = {self.name: form}
        if has_flag:
            forms[flag_name(self.name)] = Form("bool", self.raw_shape)
        if self.max_length:
            forms[length_name(self.name)] = Form("int64", ())
        return forms

    @property
    def is_copied(self) -> bool:
        """Whether the result is the raw value itself."""
        return False

    @property
    def has_rules(self) -> bool:
        """Whether the graph refuses some values, unless it trusts them."""
        return self.grammar is not None

    @property
    def likeness(self) -> object:
        """Equal for features that the same operations can transform together."""
        # Each list comes to the serving model with a width of its own, and each vocabulary that
        # may grow has a table of its own.
        if self.max_length or self.capacity:
            return self.name
        learned: dict[str, Any] = dict.fromkeys(("top_k", "min_count", "vocabulary", "scaling"))
        return dataclasses.replace(self, name="", **learned), self.slots, self.index_depth

    def condense(self, text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """The text in a form that leaves the writer's graph less to do.

        If needed, it comes with `[rows, parts]` places in the graph's result. With several parts to
        a row, each row of the result counts as that many places.
        """
        return text, None

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        """`[features, batch, *raw_shape]` values of like features to what is stored for them."""
        return values

    def expand(self, stored: Tensor) -> Tensor:
        """What is stored to what is loaded, but for its shape."""
        return stored

    # The graph's twin in NumPy, for readers that have no TensorFlow

    @property
    def needs_graph(self) -> bool:
        """Whether the feature has no twin."""
        return False

    def encode_text(self, text: pa.Array) -> np.ndarray:
        """What is stored for each of these strings."""
        raise NotImplementedError

    def encode_numbers(
        self, values: np.ndarray, missing: np.ndarray | None, series: np.ndarray | None
    ) -> np.ndarray:
        """What is stored for `[rows, elements]` values. `series` are their rows of `scaling`."""
        raise NotImplementedError

    # Inverse and display

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        """`[rows, *natural_shape]` values, or a model's guesses of them, to what the input said.

        `series` has each row's place in `scaling`.
        """
        return loaded

    def of_times(self, microseconds: np.ndarray) -> np.ndarray | None:
        """What is loaded for these times, if the feature follows from a time alone."""
        return None

    def words(self, loaded: np.ndarray) -> str:
        """One row in words."""
        return ", ".join(map(str, self.invert(loaded.reshape(-1, *self.natural_shape)).flat))

    def explain(self, loaded: np.ndarray) -> str:
        """One row in `words`, and where they are in the row."""
        return self.words(loaded)


@dataclass(frozen=True, kw_only=True)
class OneHotSpec(FeatureSpec):
    """Loads as one-hots, which are stored as their indices unless `store: dense`."""

    @property
    def index_shape(self) -> tuple[int, ...]:
        return self.raw_shape

    @property
    def index_depth(self) -> int | None:
        return None if self.is_dense else self.slots

    @property
    def natural_shape(self) -> tuple[int, ...]:
        return (*self.index_shape, self.slots)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.loaded_shape if self.is_dense else self.index_shape

    def store(self, indices: Tensor) -> Tensor:
        return self._one_hot(indices) if self.is_dense else indices

    def store_array(self, indices: np.ndarray) -> np.ndarray:
        """What is stored for these indices: the twin of `store` in NumPy."""
        if not self.is_dense:
            return indices
        return (indices[..., None] == np.arange(self.slots)).astype(np.float32)

    def expand(self, stored: Tensor) -> Tensor:
        return stored if self.is_dense else self._one_hot(stored)

    def _one_hot(self, indices: Tensor) -> Tensor:
        import tensorflow as tf

        return tf.one_hot(indices, self.slots)

    def strongest(self, loaded: np.ndarray) -> np.ndarray:
        """The index of each one-hot; one past the last where it is all zeros."""
        return np.where(loaded.any(axis=-1), loaded.argmax(axis=-1), self.slots)


Specs = Sequence[FeatureSpec]


def group_alike(specs: Iterable[FeatureSpec]) -> list[list[FeatureSpec]]:
    """The features in groups that the same operations can transform together."""
    groups = defaultdict(list)
    for spec in specs:
        groups[spec.likeness].append(spec)
    return list(groups.values())


def series_inputs(specs: Specs) -> tuple[str, ...]:
    """The names under which the graph takes the series key, if any feature needs it."""
    return max((spec.series_inputs for spec in specs), key=len, default=())
