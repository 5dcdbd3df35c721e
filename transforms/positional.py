"""The positional encoder as graph code.

A batch becomes one flat array of characters. A running sum of their widths gives every letter its
position, and one scatter sets the channels; nothing loops over rows or characters. A gather or a
running sum costs as much as forty elementwise operations, so there are as few as can be.
"""

import numpy as np
import tensorflow as tf

from transforms.grammar import DIGITS, Grammar
from transforms.specs import MISSING_TEXT

# All that is known of a character is packed into one int64: its width, two flags, and what it adds
# to a cell that starts out as "nothing here".
_WIDTH = (1 << 30) - 1
_ENDS_ROW = 1 << 30
_IS_DIGIT = 1 << 31
_CHANGE_SHIFT = 32

_STRINGS_SHOWN = 3
_BYTES_SHOWN = 300


def encode(text: tf.Tensor, grammar: Grammar, name: str = "text") -> tf.Tensor:
    """`[batch]` strings to `[batch, positions]` channels; `depth` where nothing stands.

    A string that breaks the grammar raises an error that shows it.
    """
    codes, ends = _characters(text, grammar)
    traits = tf.gather_nd(_traits(grammar), codes[:, None])
    traits = _put(traits, ends, tf.fill(tf.shape(ends), np.int64(_ENDS_ROW)))
    widths = _widths(traits, grammar)

    # Each end mark takes up what its string leaves of the positions, so that one sum runs through
    # the whole batch. Missing text is so many unknown characters; its end mark takes those back.
    is_missing = text == MISSING_TEXT
    unwinding = grammar.positions - len(MISSING_TEXT) * (grammar.positions + 1)
    widths = _put(widths, ends, tf.cast(is_missing, tf.int64) * unwinding)
    reached = tf.cumsum(widths)
    rests = grammar.positions - _steps(tf.gather(reached, ends))
    if grammar.row_width is None:
        is_bad = rests < 0
        reached = tf.cumsum(tf.tensor_scatter_nd_add(widths, ends[:, None], rests))
    else:
        is_bad = (rests != 0) | _has_wrong_row(traits, reached, ends, grammar.row_width)

    size = tf.size(text, tf.int64) * grammar.positions
    with tf.control_dependencies([_refuse(text, is_bad & ~is_missing, grammar, name)]):
        cells = tf.minimum(reached, size) - 1  # a letter stands just before what it has reached
    changes = tf.bitwise.right_shift(traits, _CHANGE_SHIFT)
    board = tf.math.unsorted_segment_sum(changes, cells, size) + grammar.depth
    return tf.reshape(board, [-1, grammar.positions])


def _characters(text: tf.Tensor, grammar: Grammar) -> tuple[tf.Tensor, tf.Tensor]:
    """The codes of all strings, each followed by one more as its end mark, and where those are."""
    if grammar.stop is not None:
        rest = rf"\x{{{ord(grammar.stop):x}}}\C*"
        text = tf.strings.regex_replace(text, rest, "", replace_global=False)
    if grammar.is_ascii:
        joined = tf.io.decode_raw(tf.strings.reduce_join(text, separator=" "), tf.uint8)
        codes = tf.pad(tf.cast(joined, tf.int32), [[0, tf.minimum(tf.size(text), 1)]])
        return codes, tf.cumsum(tf.cast(tf.strings.length(text), tf.int64) + 1) - 1
    # Invalid bytes become a surrogate, which no alphabet holds.
    decoded = tf.raw_ops.UnicodeDecode(
        input=text + b" ", input_encoding="UTF-8", replacement_char=0xD800
    )
    return tf.minimum(decoded.char_values, _codes(grammar) - 1), decoded.row_splits[1:] - 1


def _codes(grammar: Grammar) -> int:
    """The size of the table of characters; its last entry stands for all later ones."""
    return max(256, ord(max(grammar.widths)) + 2)


def _traits(grammar: Grammar) -> np.ndarray:
    """An unknown character is wider than the whole string may be, so one check finds both."""
    table = np.full(_codes(grammar), grammar.positions + 1, np.int64)
    for letter, channel in grammar.channels:
        table[ord(letter)] = (channel - grammar.depth) << _CHANGE_SHIFT | 1
    for digit in DIGITS if grammar.skips != "none" else "":
        table[ord(digit)] = _IS_DIGIT | int(digit)
    if grammar.row_separator is not None:
        table[ord(grammar.row_separator)] = _ENDS_ROW
    return table


def _widths(traits: tf.Tensor, grammar: Grammar) -> tf.Tensor:
    widths = tf.bitwise.bitwise_and(traits, _WIDTH)
    if grammar.skips != "numbers":
        return widths
    is_digit = has_more_digits = tf.bitwise.bitwise_and(traits, _IS_DIGIT) > 0
    for _ in range(grammar.skip_digits):
        has_more_digits = is_digit & tf.pad(has_more_digits, [[0, 1]])[1:]
        widths = tf.where(has_more_digits, widths * 10, widths)
    return tf.minimum(widths, grammar.positions + 1)


def _has_wrong_row(traits: tf.Tensor, reached: tf.Tensor, ends: tf.Tensor, width: int) -> tf.Tensor:
    row_ends = tf.where(tf.bitwise.bitwise_and(traits, _ENDS_ROW) > 0)
    wrong_rows = tf.where(_steps(tf.gather_nd(reached, row_ends)) != width)
    strings = tf.searchsorted(ends, tf.gather_nd(row_ends[:, 0], wrong_rows))
    return tf.math.unsorted_segment_sum(tf.ones_like(strings), strings, tf.size(ends)) > 0


def _put(values: tf.Tensor, places: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(values, places[:, None], updates)


def _steps(running_sum: tf.Tensor) -> tf.Tensor:
    return running_sum - tf.pad(running_sum, [[1, 0]])[:-1]


def _refuse(text: tf.Tensor, is_bad: tf.Tensor, grammar: Grammar, name: str) -> tf.Operation:
    first_bad = tf.gather_nd(text, tf.where(is_bad)[:_STRINGS_SHOWN])
    # Python cannot raise an error whose message is not UTF-8.
    shown = tf.strings.unicode_transcode(
        tf.strings.substr(first_bad, 0, _BYTES_SHOWN), "UTF-8", "UTF-8"
    )
    message = f"{name}: a string must {_rules(grammar)}. These do not:"
    return tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[message, shown])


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
