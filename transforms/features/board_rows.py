"""Boards seldom repeat, but their rows do. So only a few rows need encoding."""

import numpy as np
import pyarrow as pa

_WORD_BYTES = 8
_UNUSED = 0xFF  # never occurs in UTF-8
_SLICE_BYTES = 1 << 18  # keeps the arrays in the CPU's cache


def distinct_rows(
    codes: np.ndarray, separator: bytes, rows_per_board: int
) -> tuple[bytes, np.ndarray] | None:
    """From joined boards to fewer, which hold each row once, and where each board finds its rows.

    A row is compared as one 64-bit word, so this gives None if any is longer.

    >>> text, places = distinct_rows(np.frombuffer(b"a1/2/2/1b/2/a1", np.uint8), b"/", 2)
    >>> text, places.tolist()
    (b'a1/2/1b/a1', [[0, 1], [1, 2], [1, 0]])
    """
    words = _rows_as_words(codes, separator[0]) if len(separator) == 1 else None
    if words is None:
        return None
    found = pa.array(words).dictionary_encode()
    boards = -(-len(found.dictionary) // rows_per_board)
    distinct = np.resize(~found.dictionary.to_numpy(), boards * rows_per_board)
    rows = distinct.view(np.uint8).reshape(-1, _WORD_BYTES)
    rows = np.insert(rows, _WORD_BYTES, separator[0], axis=1)
    places = found.indices.to_numpy().reshape(-1, rows_per_board)
    return rows[rows != _UNUSED][:-1].tobytes(), places


def _rows_as_words(codes: np.ndarray, separator: int) -> np.ndarray | None:
    """Inverted, so that the zeros that a shift brings in stand for `_UNUSED`."""
    padded = np.concatenate([np.zeros(_WORD_BYTES, np.uint8), codes, [np.uint8(separator)]])
    word_before = np.ndarray(len(codes) + 1, "<u8", padded, 0, (1,))
    parts, last_end = [], -1
    for start in range(0, len(word_before), _SLICE_BYTES):
        ends = start + np.flatnonzero(padded[_WORD_BYTES + start :][:_SLICE_BYTES] == separator)
        spare_bytes = _WORD_BYTES + 1 - np.diff(ends, prepend=last_end)
        if not len(ends) or spare_bytes.min() < 0:
            return None
        parts.append(~word_before[ends] >> (8 * spare_bytes).view(np.uint64))
        last_end = ends[-1]
    return np.concatenate(parts)
