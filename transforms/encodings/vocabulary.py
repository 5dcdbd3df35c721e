"""Text by its place in a vocabulary: as that index, as a one-hot, or as a set of tokens."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.encodings.columns import distinct
from beam_jobs.transforms.encodings.plain import plain_text
from beam_jobs.transforms.encodings.specs import MISSING_TEXT, FeatureSpec, OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.stacks import Stack

_KEYS = ("top_k", "min_count", "vocabulary", "oov_buckets", "capacity", "fill")
_SLOTS_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class _Vocabulary(FeatureSpec):
    has_vocabulary = True
    idle_keys: ClassVar[tuple[str, ...]] = ("store",)

    oov_buckets: int = 1

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        return {
            "vocabulary": tuple(token.encode() for token in options.vocabulary or ()) or None,
            "oov_buckets": options.oov_buckets,
            "top_k": options.top_k,
            "min_count": options.min_count,
            "capacity": options.capacity,
        }

    def problems(self) -> Iterator[str]:
        given = self.vocabulary or ()
        if given and (self.top_k or self.min_count):
            yield "a fixed `vocabulary` does not go with `top_k` or `min_count`"
        if len(set(given)) < len(given):
            yield "`vocabulary` has a value twice"
        if self.capacity and (wanted := max(len(given), self.top_k or 0)) > self.capacity:
            yield f"a `capacity` of {self.capacity:,} has no room for {wanted:,} values"

    @property
    def size(self) -> int:
        """The slots for known values."""
        return self.capacity or len(self.vocabulary or ())

    @property
    def depth(self) -> int:
        return self.size + self.oov_buckets

    def find_unknown(self, text: pa.Array, stored: np.ndarray) -> np.ndarray:
        slots = stored.reshape(len(text), -1)
        is_known = slots[:, : self.size].any(axis=1) if self.is_dense else slots[:, 0] < self.size
        is_present = text.is_valid().to_numpy(zero_copy_only=False)
        return (is_present & ~is_known).reshape(len(stored), -1).any(axis=1)

    def condense(self, text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        values, places = distinct(text)
        return values, places[:, None]

    def look_up(self, text: Tensor, stack: "Stack", owners: Tensor | None = None) -> Tensor:
        """Each value's slot. Without buckets an unknown value is, like a missing one, the depth."""
        import tensorflow as tf

        slots, unknown = stack.look_up(text, owners), tf.constant(self.size, tf.int64)
        if self.oov_buckets > 1:
            unknown += tf.strings.to_hash_bucket_fast(text, self.oov_buckets)
        slots = tf.where(slots < 0, unknown, slots)
        return tf.where(text == MISSING_TEXT, np.int64(self.depth), slots)

    @property
    def needs_graph(self) -> bool:
        return self.oov_buckets > 1  # a bucket is chosen by TensorFlow's own hash

    @functools.cached_property
    def _slots(self) -> dict[bytes | None, int]:
        return dict([(None, self.depth), *zip(self.vocabulary or (), itertools.count())])

    def encode_text(self, text: pa.Array) -> np.ndarray:
        slots, unknown = self._slots, self.size
        return np.array([slots.get(token, unknown) for token in text.to_pylist()], np.int64)

    @functools.cached_property
    def _texts(self) -> np.ndarray:
        known = [token.decode(errors="surrogateescape") for token in self.vocabulary or ()]
        return np.array([*known, ""], object)

    def spell(self, slots: np.ndarray) -> np.ndarray:
        used = len(self._texts) - 1
        return self._texts.take(np.where((slots >= 0) & (slots < used), slots, used))

    def set_slots(self, loaded: np.ndarray) -> list[list[int]]:
        """The slots that each value of one row sets."""
        return [np.flatnonzero(hot).tolist() for hot in loaded.reshape(-1, self.depth)]

    def words(self, loaded: np.ndarray) -> str:
        def word(slot: int) -> str:
            return repr(self._texts[slot]) if slot < len(self._texts) - 1 else "(out of vocabulary)"

        return ", ".join(", ".join(map(word, own)) or "(missing)" for own in self.set_slots(loaded))

    def explain(self, loaded: np.ndarray) -> str:
        slots = [str(slot) for own in self.set_slots(loaded) for slot in own]
        listed = ", ".join(slots[:_SLOTS_SHOWN]) + ", ..." * (len(slots) > _SLOTS_SHOWN)
        return self.words(loaded) + f"  (slot{'s' * (len(slots) > 1)} {listed})" * bool(slots)


@dataclass(frozen=True, kw_only=True)
class Index(_Vocabulary):
    encode = "index"
    keys = (*_KEYS, "max_length")

    @property
    def index_depth(self) -> int:
        return self.depth

    @property
    def loaded_dtype(self) -> str:
        return "int64"

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        return self.look_up(values, stack)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return self.spell(loaded.round().astype(np.int64))

    def set_slots(self, loaded: np.ndarray) -> list[list[int]]:
        return [[slot] if slot < self.depth else [] for slot in loaded.ravel().tolist()]


@dataclass(frozen=True, kw_only=True)
class OneHot(_Vocabulary, OneHotSpec):
    encode = "one_hot"
    keys = (*_KEYS, "store")
    idle_keys = ()

    @property
    def slots(self) -> int:
        return self.depth

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        return self.store(self.look_up(values, stack))

    def encode_text(self, text: pa.Array) -> np.ndarray:
        return self.store_array(super().encode_text(text))

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        return self.spell(self.strongest(loaded))


@dataclass(frozen=True, kw_only=True)
class MultiHot(_Vocabulary):
    encode = "multi_hot"
    keys = (*_KEYS, "separator")
    takes_one_text = True

    separator: str = ","

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        return super().settings(options) | {"separator": options.separator}

    @property
    def slots(self) -> int:
        return self.depth

    @property
    def natural_shape(self) -> tuple[int, ...]:
        return (self.depth,)

    def _split(self, text: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The non-empty tokens, and the row of each."""
        lists = pc.split_pattern(text, self.separator.encode())
        tokens = pc.list_flatten(lists)
        is_token = pc.greater(pc.binary_length(tokens), 0)
        return tokens.filter(is_token), pc.list_parent_indices(lists).filter(is_token)

    def count_tokens(self, text: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        tokens, rows = self._split(text)
        return tokens, counts[rows.to_numpy()]

    def find_unknown(self, text: pa.Array, stored: np.ndarray) -> np.ndarray:
        if self.oov_buckets:
            return np.asarray(stored[:, self.size :].any(axis=1))
        values, places = distinct(text)
        tokens, rows = self._split(values)
        is_unknown = pc.invert(pc.is_in(tokens, pa.array(self.vocabulary, tokens.type)))
        return np.bincount(rows.filter(is_unknown).to_numpy(), minlength=len(values))[places] > 0

    def encode_text(self, text: pa.Array) -> np.ndarray:
        tokens, rows = self._split(text)
        hot = np.zeros((len(text), self.depth + 1), np.float32)
        hot[rows.to_numpy(), super().encode_text(tokens)] = 1
        return hot[:, :-1]

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        import tensorflow as tf

        text = plain_text(tf.reshape(values, [-1]))
        split = tf.raw_ops.StringSplitV2(input=text, sep=self.separator)
        rows = split.indices[:, 0]
        slots = self.look_up(split.values, stack, rows // tf.shape(values, tf.int64)[1])
        cells = tf.stack([rows, tf.where(split.values == b"", np.int64(self.depth), slots)], axis=1)
        shape = tf.stack([tf.size(text, tf.int64), self.depth + 1])
        counts = tf.scatter_nd(cells, tf.ones_like(slots, tf.float32), shape)
        return tf.minimum(counts[:, : self.depth], 1.0)

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        known = self._texts[:-1]
        return np.array([self.separator.join(known[r[: len(known)] > 0.5]) for r in loaded], object)
