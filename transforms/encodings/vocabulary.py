"""Text by its place in a vocabulary: as that index, as a one-hot, or as a set of tokens."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.encodings.plain import plain_text
from beam_jobs.transforms.encodings.specs import FeatureSpec, OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.tables import Stack

_KEYS = ("top_k", "min_count", "vocabulary", "oov_buckets")
_SLOTS_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class _Vocabulary(FeatureSpec):
    has_vocabulary = True
    idle_keys: ClassVar[tuple[str, ...]] = ("store",)

    oov_buckets: int = 1
    is_limited: bool = False

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        return {
            "vocabulary": tuple(token.encode() for token in options.vocabulary or ()) or None,
            "oov_buckets": options.oov_buckets,
            "is_limited": bool(options.top_k or options.min_count),
        }

    def problems(self) -> Iterator[str]:
        if self.vocabulary and self.is_limited:
            yield "a fixed `vocabulary` does not go with `top_k` or `min_count`"
        if len(set(self.vocabulary or ())) < self.size:
            yield "`vocabulary` has a value twice"

    @property
    def size(self) -> int:
        return len(self.vocabulary or ())

    @property
    def depth(self) -> int:
        return self.size + self.oov_buckets

    def find_unknown(self, text: pa.Array, stored: np.ndarray) -> np.ndarray:
        slots = stored.reshape(len(text), -1)
        is_known = slots[:, : self.size].any(axis=1) if self.is_dense else slots[:, 0] < self.size
        is_present = text.is_valid().to_numpy(zero_copy_only=False)
        return (is_present & ~is_known).reshape(len(stored), -1).any(axis=1)

    def condense(self, text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        distinct = text.dictionary_encode("encode")
        return distinct.dictionary, distinct.indices.to_numpy()[:, None]

    def look_up(self, text: Tensor, stack: "Stack", owners: Tensor | None = None) -> Tensor:
        """Each value's slot. Without buckets an unknown value is, like a missing one, the depth."""
        import tensorflow as tf

        slots, unknown = stack.look_up(text, owners), tf.constant(self.size, tf.int64)
        if self.oov_buckets > 1:
            unknown += tf.strings.to_hash_bucket_fast(text, self.oov_buckets)
        return tf.where(slots < 0, unknown, tf.minimum(slots, self.depth))

    @functools.cached_property
    def _texts(self) -> np.ndarray:
        known = [token.decode(errors="surrogateescape") for token in self.vocabulary or ()]
        return np.array([*known, ""], object)

    def spell(self, slots: np.ndarray) -> np.ndarray:
        return self._texts.take(np.where((slots >= 0) & (slots < self.size), slots, self.size))

    def set_slots(self, loaded: np.ndarray) -> list[list[int]]:
        """For each value of one row."""
        return [np.flatnonzero(hot).tolist() for hot in loaded.reshape(-1, self.depth)]

    def words(self, loaded: np.ndarray) -> str:
        def word(slot: int) -> str:
            return repr(self._texts[slot]) if slot < self.size else "(out of vocabulary)"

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

    def tokens_of(self, text: pa.Array) -> pa.Array:
        return self._split(text)[0]

    def find_unknown(self, text: pa.Array, stored: np.ndarray) -> np.ndarray:
        if self.oov_buckets:
            return np.asarray(stored[:, self.size :].any(axis=1))
        tokens, rows = self._split(text)
        is_unknown = pc.invert(pc.is_in(tokens, pa.array(self.vocabulary, tokens.type)))
        return np.bincount(rows.filter(is_unknown).to_numpy(), minlength=len(stored)) > 0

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
        return np.array([self.separator.join(known[r[: self.size] > 0.5]) for r in loaded], object)
