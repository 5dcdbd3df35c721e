"""Strings in which letters stand at positions, such as boards. `grammar.py` has their rules."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings.grammar import Grammar, before_stop
from beam_jobs.transforms.encodings.specs import OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.encodings.stacks import Stack

_WORD_BYTES = 8
_UNUSED = 0xFF  # never occurs in UTF-8
_SLICE_BYTES = 1 << 18  # keeps the arrays in the CPU's cache
_SLOT_BITS = 17
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_NO_WORD = np.uint64(1 << 63)  # a row's unused bytes come last, and never first


@dataclass(frozen=True, kw_only=True)
class Positional(OneHotSpec):
    encode = "positional"
    keys = (
        "alphabet",
        "positions",
        "depth",
        "skips",
        "row_separator",
        "row_width",
        "stop",
        "store",
        "fill",
    )
    takes_one_text = True
    missing_looks_real = True

    grammar: Grammar

    @classmethod
    def settings(cls, options: Any) -> dict[str, Any]:
        channels = options.alphabet
        if channels is None or options.positions is None:
            raise ValueError("`encode: positional` needs `alphabet` and `positions`")
        if not isinstance(options.sources or (), tuple) or len(options.sources or ()) > 1:
            raise ValueError("`encode: positional` reads one column")
        if isinstance(channels, str):
            if len(set(channels)) < len(channels):
                raise ValueError(f"the alphabet {channels!r} has a character twice")
            channels = {character: channel for channel, character in enumerate(channels)}
        grammar = Grammar(
            channels=tuple(sorted(channels.items())),
            positions=options.positions,
            depth=options.depth or max(channels.values()) + 1,
            skips=options.skips,
            row_separator=options.row_separator,
            row_width=options.row_width,
            stop=options.stop,
        )
        return {"grammar": grammar}

    def problems(self) -> Iterator[str]:
        given, width = math.prod(self.loaded_shape), math.prod(self.natural_shape)
        if given != width:
            yield (
                f"shape {list(self.loaded_shape)} holds {given} values, but "
                f"{self.grammar.positions} positions x depth {self.slots} are {width}"
            )

    @property
    def slots(self) -> int:
        return self.grammar.depth

    @property
    def index_shape(self) -> tuple[int, ...]:
        return (self.grammar.positions,)

    @property
    def likeness(self) -> object:
        return self.name  # which the error for a bad string gives

    @property
    def needs_graph(self) -> bool:
        return True

    def condense(self, text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """All boards as one string: a tensor of many would add half to the cost of encoding."""
        text = text.cast(pa.large_binary())
        separator, width = (self.grammar.row_separator or "").encode(), self.grammar.row_width
        if not width or text.null_count or self.flag_missing:
            return text, None
        boards = pa.LargeListArray.from_arrays([0, len(text)], before_stop(self.grammar, text))
        joined = pc.binary_join(boards, pa.scalar(separator, text.type))
        fewer = distinct_rows(flat_bytes(joined)[0], separator, self.grammar.positions // width)
        return (pa.array([fewer[0]], text.type), fewer[1]) if fewer else (joined, None)

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        from beam_jobs.transforms.encodings import positional_graph

        return self.store(
            positional_graph.encode(values[0], self.grammar, self.name, stack.is_trusted)
        )

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        """The strings that loaded values stand for.

        A position may be empty, so its strongest channel counts only above a half.
        """
        channels = np.where(loaded.max(axis=-1) > 0.5, loaded.argmax(axis=-1), self.slots)
        return np.array([respell(self.grammar, row) for row in channels.tolist()], object)

    def words(self, loaded: np.ndarray) -> str:
        return repr(super().words(loaded)) if loaded.any() else "(empty or missing)"


def respell(grammar: Grammar, channels: list[int]) -> str:
    """A string that has these channels set. Of characters that share a channel, it has the first.

    >>> respell(Grammar((("a", 1), ("b", 2)), positions=6, depth=3), [1, 3, 2, 3, 3, 3])
    'a1b'
    """
    letters = {channel: letter for letter, channel in reversed(grammar.channels)}
    cells = [letters.get(channel, "") for channel in channels]
    if grammar.row_separator is None or grammar.row_width is None or not any(cells):
        while cells and not cells[-1]:
            cells.pop()
        return _spell_row(cells, grammar.skips)
    width = grammar.row_width
    rows = (cells[start : start + width] for start in range(0, len(cells), width))
    return grammar.row_separator.join(_spell_row(row, grammar.skips) for row in rows)


def _spell_row(cells: list[str], skips: str) -> str:
    text = ""
    for letter, run in itertools.groupby(cells):
        length = len(list(run))
        if letter:
            text += letter * length
        elif skips == "numbers":
            text += str(length)
        else:
            text += "9" * (length // 9) + str(length % 9 or "")
    return text


def distinct_rows(
    codes: np.ndarray, separator: bytes, rows_per_board: int
) -> tuple[bytes, np.ndarray] | None:
    """From joined boards to fewer, which hold each row once, and where each board finds its rows.

    Boards seldom repeat, but their rows do. A row is compared as one 64-bit word, so this gives
    None if any is longer.

    >>> text, places = distinct_rows(np.frombuffer(b"a1/2/2/1b/2/a1", np.uint8), b"/", 2)
    >>> len(text), np.array(text.split(b"/"))[places].tolist()
    (10, [[b'a1', b'2'], [b'2', b'1b'], [b'2', b'a1']])
    """
    words = _rows_as_words(codes, separator[0]) if len(separator) == 1 else None
    if words is None:
        return None
    distinct, places = _factorize(words)
    boards = -(-len(distinct) // rows_per_board)
    distinct = np.resize(~distinct, boards * rows_per_board)
    rows = distinct.view(np.uint8).reshape(-1, _WORD_BYTES)
    rows = np.insert(rows, _WORD_BYTES, separator[0], axis=1)
    return rows[rows != _UNUSED][:-1].tobytes(), places.reshape(-1, rows_per_board)


def _factorize(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct words, and each word's place among them.

    Each word is hashed to one slot, which is several times faster than Arrow's probing. Only the
    few that lose their slot to another word are left to Arrow.
    """
    slots = words * _SCATTER
    slots = np.right_shift(slots, 64 - _SLOT_BITS, out=slots).view(np.int64)
    table = np.full(1 << _SLOT_BITS, _NO_WORD)
    table[slots] = words
    is_used = table != _NO_WORD
    places = (is_used.cumsum(dtype=np.int32) - 1).take(slots)
    lost = np.flatnonzero(table.take(slots) != words)
    rest = pa.array(words[lost]).dictionary_encode()
    places[lost] = rest.indices.to_numpy() + np.count_nonzero(is_used)
    return np.append(table[is_used], rest.dictionary.to_numpy()), places


def _rows_as_words(codes: np.ndarray, separator: int) -> np.ndarray | None:
    """Each row's bytes as one 64-bit word; None if a row is too long for that.

    The words are inverted, so that the zeros that a shift brings in stand for `_UNUSED`.
    """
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
