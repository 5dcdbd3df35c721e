"""Hashes for splits and shuffles. They stay the same on every machine and in every release."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.text import flat_bytes

_GOLDEN = 0x9E3779B97F4A7C15


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, which maps 64-bit integers one to one."""
    state = values.astype(np.uint64) + np.uint64(_GOLDEN)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def shuffle_keys(ids: np.ndarray, seed: int) -> np.ndarray:
    """Distinct int64 keys, unrelated to the hash that splits rows."""
    return mix(mix(ids) ^ mix(np.array([seed]))).view(np.int64)


def hash_keys(text: pa.Array) -> np.ndarray:
    """Hashes series keys. Spellings of one number, such as 7 and 7.0, hash alike."""
    encoded = text.dictionary_encode()
    as_text = _hash_text(encoded.dictionary)
    numbers = exact.from_text(encoded.dictionary)
    bits = numbers.view(np.uint64)
    as_number = mix(mix(bits[:, 0]) ^ bits[:, 1])
    return np.where(np.isnan(numbers[:, 0]), as_text, as_number)[encoded.indices.to_numpy()]


def hash_rows(columns: Sequence[pa.Array], rows: int) -> np.ndarray:
    """An int64 of each row's content. A column holds an equal number of values for every row."""
    hashes = np.zeros(rows, np.uint64)
    for values in columns:
        if pa.types.is_dictionary(values.type):
            codes = values.indices.fill_null(-1).to_numpy()
            bits = np.append(_hash_text(values.dictionary), np.uint64(0))[codes]
        elif values.type == pa.large_binary():
            bits = _hash_text(values)
        else:
            numbers = values.fill_null(pa.scalar(0).cast(values.type)).to_numpy(
                zero_copy_only=False
            )
            bits = numbers.view(f"u{numbers.itemsize}").astype(np.uint64)
        cells = (mix(bits) + values.is_null().to_numpy(zero_copy_only=False)).reshape(rows, -1)
        hashes = mix(hashes ^ mix(cells ^ mix(np.arange(cells.shape[1]))).sum(axis=1))
    return hashes.view(np.int64)


def _hash_text(text: pa.Array) -> np.ndarray:
    data, offsets = flat_bytes(text)
    places = np.arange(len(data)) - np.repeat(offsets[:-1], np.diff(offsets))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(places * 256 + data))])
    return mix(np.diff(sums[offsets]))
