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
from beam_jobs.transforms.features.board_rows import distinct_rows
from beam_jobs.transforms.features.grammar import Grammar
from beam_jobs.transforms.features.grammar_check import before_stop
from beam_jobs.transforms.features.specs import OneHotSpec, Tensor

if TYPE_CHECKING:
    from beam_jobs.transforms.features.tables import Stack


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
    )
    takes_one_text = True
    warns_of_missing = True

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

    def condense(self, text: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """All boards as one string: a tensor of many would add half to the cost of encoding."""
        separator, width = (self.grammar.row_separator or "").encode(), self.grammar.row_width
        if not width or text.null_count or self.flag_missing:
            return text, None
        boards = pa.LargeListArray.from_arrays([0, len(text)], before_stop(self.grammar, text))
        joined = pc.binary_join(boards, pa.scalar(separator, text.type))
        fewer = distinct_rows(flat_bytes(joined)[0], separator, self.grammar.positions // width)
        return (pa.array([fewer[0]], text.type), fewer[1]) if fewer else (joined, None)

    def graph(self, values: Tensor, missing: Tensor | None, stack: "Stack") -> Tensor:
        from beam_jobs.transforms.features import positional

        return self.store(positional.encode(values[0], self.grammar, self.name, stack.is_trusted))

    def invert(self, loaded: np.ndarray, series: np.ndarray | None = None) -> np.ndarray:
        """A position may be empty, so its strongest channel counts only above a half."""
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
