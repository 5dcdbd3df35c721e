"""The positional encoder as graph code.

A batch becomes one flat array of characters. A running sum of their widths gives every letter its
position, and one scatter sets the channels; nothing loops over rows or characters.
"""

import numpy as np
import tensorflow as tf

from transforms.grammar import DIGITS, Grammar
from transforms.specs import MISSING_TEXT

# Characters are replaced by classes. These come first; the letters follow.
_END, _SEPARATOR, _UNKNOWN, _FIRST_DIGIT = 0, 1, 2, 3
_FIRST_LETTER = _FIRST_DIGIT + len(DIGITS)


def encode(text: tf.Tensor, grammar: Grammar, name: str = "text") -> tf.Tensor:
    """`[batch]` strings to `[batch, positions]` channels; `depth` where nothing stands.

    A string that breaks the grammar raises an error that shows it.
    """
    is_missing = text == MISSING_TEXT
    codes, ends = _characters(tf.where(is_missing, b"", text), grammar)
    classes = _classify(codes, grammar)
    classes = tf.tensor_scatter_nd_update(classes, ends[:, None], tf.fill(tf.shape(ends), _END))
    widths = _widths(classes, grammar)
    reached = tf.cumsum(widths)
    spans = _steps(tf.gather(reached, ends))

    is_bad = _find_bad(classes, reached, ends, spans, grammar) & ~is_missing
    message = f"{name}: a string must {_rules(grammar)}. These do not:"
    check = tf.raw_ops.Assert(
        condition=~tf.reduce_any(is_bad), data=[message, tf.gather(text, tf.where(is_bad)[:, 0])]
    )
    with tf.control_dependencies([check]):
        # Each end mark takes up the rest of its row, so the sum runs through the whole batch.
        rest = tf.cast(grammar.positions, spans.dtype) - spans
    cells = tf.cumsum(tf.tensor_scatter_nd_update(widths, ends[:, None], rest), exclusive=True)
    # Only letters differ from "nothing"; all other characters add zero to the cell they are on.
    letters = [channel - grammar.depth for _, channel in grammar.channels]
    changes = tf.gather(np.array([0] * _FIRST_LETTER + letters, np.int32), classes)
    size = tf.size(text, cells.dtype) * grammar.positions
    board = tf.math.unsorted_segment_sum(changes, cells, size + 1)[:-1] + grammar.depth
    return tf.reshape(tf.cast(board, tf.int64), [-1, grammar.positions])


def _characters(text: tf.Tensor, grammar: Grammar) -> tuple[tf.Tensor, tf.Tensor]:
    """The codes of all strings, each followed by one more as its end mark, and where those are."""
    if grammar.stop is not None:
        text = tf.strings.regex_replace(
            text, rf"\x{{{ord(grammar.stop):x}}}\C*", "", replace_global=False
        )
    if grammar.is_ascii:
        joined = tf.strings.reduce_join(tf.concat([text, [b""]], 0), separator=" ")
        codes = tf.cast(tf.io.decode_raw(joined, tf.uint8), tf.int32)
        return codes, tf.cumsum(tf.strings.length(text) + 1) - 1
    decoded = tf.raw_ops.UnicodeDecode(
        input=text + b" ", input_encoding="UTF-8", replacement_char=0xD800, Tsplits=tf.int32
    )
    return decoded.char_values, decoded.row_splits[1:] - 1


def _classify(codes: tf.Tensor, grammar: Grammar) -> tf.Tensor:
    known = {letter: _FIRST_LETTER + n for n, (letter, _) in enumerate(grammar.channels)}
    if grammar.skips != "none":
        known |= {digit: _FIRST_DIGIT + int(digit) for digit in DIGITS}
    if grammar.row_separator is not None:
        known[grammar.row_separator] = _SEPARATOR
    table = np.full(max(256, ord(max(known)) + 2), _UNKNOWN, np.int32)
    table[[ord(character) for character in known]] = list(known.values())
    return tf.gather(table, codes if grammar.is_ascii else tf.minimum(codes, len(table) - 1))


def _widths(classes: tf.Tensor, grammar: Grammar) -> tf.Tensor:
    """An unknown character is wider than the whole string may be, so one check finds both."""
    too_wide = grammar.positions + 1
    table = np.array([0, 0, too_wide, *range(10), *[1] * len(grammar.channels)], np.int64)
    widths = tf.gather(table, classes)
    if grammar.skips != "numbers":
        return widths
    is_digit = (classes >= _FIRST_DIGIT) & (classes < _FIRST_LETTER)
    has_more_digits = is_digit
    for _ in range(grammar.skip_digits):
        has_more_digits = is_digit & tf.roll(has_more_digits, -1, 0)
        widths = tf.where(has_more_digits, widths * 10, widths)
    return tf.minimum(widths, too_wide)


def _find_bad(
    classes: tf.Tensor, reached: tf.Tensor, ends: tf.Tensor, spans: tf.Tensor, grammar: Grammar
) -> tf.Tensor:
    if grammar.row_width is None:
        return spans > grammar.positions
    row_ends = tf.where(classes <= _SEPARATOR)[:, 0]
    is_wrong = _steps(tf.gather(reached, row_ends)) != grammar.row_width
    culprits = tf.gather(row_ends, tf.where(is_wrong)[:, 0])
    strings = tf.searchsorted(tf.cast(ends, tf.int64), culprits)
    wrong_rows = tf.math.unsorted_segment_sum(tf.ones_like(strings), strings, tf.size(ends))
    return (spans != grammar.positions) | (wrong_rows > 0)


def _steps(running_sum: tf.Tensor) -> tf.Tensor:
    return running_sum - tf.pad(running_sum, [[1, 0]])[:-1]


def _rules(grammar: Grammar) -> str:
    letters = "".join(letter for letter, _ in grammar.channels)
    uses = f"use only the letters {letters[:100]!a}" + (
        "" if grammar.skips == "none" else " and digits"
    )
    if grammar.row_width is None:
        return f"{uses}, and fit into {grammar.positions} positions"
    rows = grammar.positions // grammar.row_width
    return (
        f"{uses}, in {rows} rows of width {grammar.row_width} parted by {grammar.row_separator!a}"
    )
