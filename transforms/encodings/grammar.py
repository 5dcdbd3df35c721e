"""The rules of a positional string, and a check of whole arrays against them without TensorFlow."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.text import flat_bytes

DIGITS = "0123456789"

_WORTH_A_PATTERN = 16384  # strings; compiling one takes a few milliseconds
_SLICE_BYTES = 1 << 17  # keeps the per-character arrays in the CPU's cache


@dataclass(frozen=True)
class Grammar:
    """A letter sets its channel at the position and moves on by one; a digit moves on by its value.

    With channels a=1 and b=2, "a1b2b" sets (0, 1), (2, 2) and (5, 2).
    """

    channels: tuple[tuple[str, int], ...]
    positions: int
    depth: int
    skips: str = "digits"
    row_separator: str | None = None
    row_width: int | None = None
    stop: str | None = None

    def __post_init__(self) -> None:
        for problem in self._contradictions():
            raise ValueError(problem)

    def _contradictions(self) -> Iterator[str]:
        letters = dict(self.channels)
        marks = [mark for mark in (self.row_separator, self.stop) if mark is not None]
        if any(0xD800 <= ord(character) <= 0xDFFF for character in [*letters, *marks]):
            yield "a lone surrogate is not a character"
        if (highest := max(letters.values())) >= self.depth:
            yield f"depth {self.depth} has no room for channel {highest}"
        if self.skips != "none" and (digits := set(DIGITS) & {*letters, *marks}):
            yield f"{min(digits)!r} is a skip and cannot be anything else; set `skips: none`"
        if len({*letters, *marks}) < len(letters) + len(marks):
            yield "`alphabet`, `row_separator` and `stop` must not share a character"
        if (self.row_separator is None) != (self.row_width is None):
            yield "`row_separator` and `row_width` go together"
        if self.row_width and self.positions % self.row_width:
            yield f"rows of {self.row_width} cannot fill {self.positions} positions"

    @property
    def widths(self) -> dict[str, int]:
        """How far each allowed character moves the position; for a digit, before place value."""
        widths = {letter: 1 for letter, _ in self.channels}
        if self.skips != "none":
            widths |= {digit: int(digit) for digit in DIGITS}
        if self.row_separator is not None:
            widths[self.row_separator] = 0
        return widths

    @property
    def is_ascii(self) -> bool:
        """Whether bytes can stand for characters, which is several times faster."""
        return "".join([*self.widths, self.stop or ""]).isascii()

    @property
    def skip_digits(self) -> int:
        """Digits in the longest skip that fits."""
        return len(str(self.positions))

    def explain(self, value: bytes) -> str | None:
        """Why `value` is a bad string, or None. It reads character by character: for messages."""
        if self.stop is not None:
            value = value.partition(self.stop.encode())[0]
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return "not UTF-8 text"
        widths = self.widths
        for place, character in enumerate(text, 1):
            if character not in widths:
                return f"character {place}, {character!r}, is not in the alphabet"
        rows = text.split(self.row_separator) if self.row_separator else [text]
        spans = [self._span(row) for row in rows]
        for number, span in enumerate(spans, 1):
            if self.row_width and span != self.row_width:
                wide = span if span <= self.positions else f"over {self.positions}"
                return f"its row {number} is {wide} wide, not {self.row_width}"
        if self.row_width and sum(spans) != self.positions:
            return f"it has {len(rows)} rows, not {self.positions // self.row_width}"
        if sum(spans) > self.positions:
            return f"it runs past the last of {self.positions} positions"
        return None

    def _span(self, row: str) -> int:
        widths, total, number = self.widths, 0, 0
        for character in row:
            if self.skips == "numbers" and character in DIGITS:
                number = min(number * 10 + int(character), self.positions + 1)
            else:
                total, number = total + number + widths[character], 0
        return total + number


def find_bad(grammar: Grammar, text: pa.Array) -> np.ndarray:
    """True for each string that the encoder would refuse. A null is missing, not bad."""
    text = text.cast(pa.large_binary())
    pattern = _board_pattern(grammar) if len(text) >= _WORTH_A_PATTERN else None
    if pattern is None:
        return _find_in_slices(grammar, text)
    is_doubtful = pc.invert(pc.match_substring_regex(text, pattern)).fill_null(False)
    bad = is_doubtful.to_numpy(zero_copy_only=False, writable=True)
    bad[bad.copy()] = _find_in_slices(grammar, text.filter(is_doubtful))
    return bad


def before_stop(grammar: Grammar, text: pa.Array) -> pa.Array:
    if grammar.stop is None:
        return text
    parts = pc.split_pattern(text.fill_null(b""), grammar.stop.encode(), max_splits=1)
    return pc.list_element(parts, 0)


def _find_in_slices(grammar: Grammar, text: pa.Array) -> np.ndarray:
    step = max(1, len(text) * _SLICE_BYTES // max(text.nbytes, 1))
    parts = [_find_bad(grammar, text[start : start + step]) for start in range(0, len(text), step)]
    bad = np.concatenate([np.zeros(0, bool), *parts])
    return bad & text.is_valid().to_numpy(zero_copy_only=False) if text.null_count else bad


@functools.cache
def _board_pattern(grammar: Grammar) -> str | None:
    """A regular expression for the usual good strings of a small board, which RE2 checks faster.

    It spells out every way to fill a row, so it doubles with each square of the width.
    """
    width, separator = grammar.row_width, grammar.row_separator
    if not width or not separator or not grammar.is_ascii or grammar.skips == "numbers":
        return None
    rows = grammar.positions // width
    if width > 8 or rows > 16:
        return None

    def any_of(characters: Iterable[str]) -> str:
        return "[" + "".join(f"\\x{ord(character):02x}" for character in characters) + "]"

    moving: dict[int, list[str]] = {}
    for character, step in grammar.widths.items():
        if character != separator:
            moving.setdefault(step, []).append(character)
    fills = [""]
    for left in range(1, width + 1):
        ways = (any_of(moving[step]) + fills[left - step] for step in moving if 0 < step <= left)
        fills.append(f"(?:{'|'.join(ways)})")
    end = f"(?:$|{any_of(grammar.stop)})" if grammar.stop else "$"
    return f"^(?:{fills[width]}{any_of(separator)}){{{rows - 1}}}{fills[width]}{end}"


def _find_bad(grammar: Grammar, text: pa.Array) -> np.ndarray:
    codes, offsets = flat_bytes(before_stop(grammar, text))
    if not grammar.is_ascii:
        codes, offsets = _code_points(codes, offsets)
    too_wide = grammar.positions + 1
    table = np.full(max(256, *(ord(c) + 2 for c in grammar.widths)), too_wide, np.int64)
    table[[ord(character) for character in grammar.widths]] = list(grammar.widths.values())
    widths = table.take(codes, mode="clip")
    if grammar.skips == "numbers":
        widths = np.minimum(widths * _place_values(codes, offsets, grammar.skip_digits), too_wide)
    reached = np.zeros(len(codes) + 1, np.int64)
    np.cumsum(widths, out=reached[1:])
    starts = reached[offsets]
    spans = np.diff(starts)
    if grammar.row_separator is None or grammar.row_width is None:
        return spans > grammar.positions

    separators = np.flatnonzero(codes == ord(grammar.row_separator))
    expected = grammar.positions // grammar.row_width - 1
    first_separator = np.searchsorted(separators, offsets)
    bad = (spans != grammar.positions) | (np.diff(first_separator) != expected)
    rows = np.flatnonzero(~bad)
    nth = np.arange(expected)
    found = reached[separators[first_separator[rows, None] + nth]] - starts[rows, None]
    bad[rows] = (found != (nth + 1) * grammar.row_width).any(axis=1)
    return bad


def _code_points(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decodes UTF-8. Each invalid byte becomes a surrogate, which no alphabet holds."""
    # A mark after each string keeps a cut character from being completed by the next string.
    marked = np.insert(data, offsets[1:], 0)
    decoded = marked.tobytes().decode(errors="surrogateescape")
    codes = np.frombuffer(decoded.encode("utf-32-le", "surrogatepass"), np.uint32)
    count = np.arange(len(offsets) - 1)
    nth_zero = np.searchsorted(np.flatnonzero(marked == 0), offsets[1:] + count)
    marks = np.flatnonzero(codes == 0)[nth_zero]
    return np.delete(codes, marks), np.concatenate([[0], marks - count])


def _place_values(codes: np.ndarray, offsets: np.ndarray, most_digits: int) -> np.ndarray:
    """1, 10, 100, ... for the digits of each number from its right, capped; 1 for the rest."""
    is_digit = (codes >= ord("0")) & (codes <= ord("9"))
    continues = np.zeros(len(codes) + 1, bool)
    continues[: len(codes) - 1] = is_digit[:-1] & is_digit[1:]
    continues[offsets - 1] = False
    place = np.ones(len(codes), np.int64)
    longer = continues[:-1]
    for _ in range(most_digits):
        place[longer] *= 10
        longer = continues[:-1] & np.append(longer[1:], False)
    return place
