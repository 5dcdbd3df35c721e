"""The rules of a positional string."""

from collections.abc import Iterator
from dataclasses import dataclass

DIGITS = "0123456789"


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
