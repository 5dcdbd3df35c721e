"""CSV text at speed: cells are drawn from pools that were formatted once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

POOL_SIZE = 1 << 16


def header(names: Sequence[str]) -> bytes:
    return ",".join(names).encode() + b"\n"


def lines(columns: Sequence[pa.Array]) -> memoryview:
    last = pc.binary_join_element_wise(columns[-1], "\n", "")
    joined = pc.binary_join_element_wise(*columns[:-1], last, ",")
    _, bounds, data = joined.buffers()
    return memoryview(data)[: np.frombuffer(bounds, np.int32)[len(joined)]]


def number_pool(random: np.random.Generator, mean: float, deviation: float) -> pa.Array:
    return pa.array([f"{number:.4f}" for number in random.normal(mean, deviation, POOL_SIZE)])


def word_pool(random: np.random.Generator, prefix: str, words: int) -> pa.Array:
    """Frequencies fall with rank, by Zipf's law."""
    weights = 1 / np.arange(1, words + 1)
    vocabulary = pa.array([f"{prefix}{word}" for word in random.permutation(words)])
    return vocabulary.take(random.choice(words, POOL_SIZE, p=weights / weights.sum()))
