"""The positional encoder as graph code.

A batch becomes one flat array of characters. A running sum of their widths gives every letter its
position, and one scatter sets the channels; nothing loops over rows or characters. A gather or a
scatter costs as much as thirty elementwise operations, so there are as few as can be.
"""

import numpy as np
import tensorflow as tf

from beam_jobs.transforms.encodings.grammar import DIGITS, Grammar
from beam_jobs.transforms.encodings.specs import MISSING_TEXT

# All that is known of a character is packed into one int32: its width, three flags, and what it
# adds to a cell that starts out as "nothing here".
_WIDTH = 15
_ENDS_ROW = 16
_IS_DIGIT = 32
_IS_UNKNOWN = 64
_CHANGE_SHIFT = 7

_SUM_BLOCK = 32
_EXACT_IN_ANY_MATMUL = 256  # even where a processor multiplies float32 as bfloat16
_STRINGS_SHOWN = 3
_BYTES_SHOWN = 300


def encode(
    text: tf.Tensor, grammar: Grammar, name: str = "text", is_trusted: bool = False
) -> tf.Tensor:
    """`[batch]` strings to `[batch, positions]` int32 channels; `depth` where nothing stands.

    A string that breaks the grammar raises an error that shows it. Trusted strings are not
    checked, and one of them may hold many boards, joined by the row separator.
    """
    codes, ends = _characters(text, grammar)
    traits = tf.gather_nd(_traits(grammar), codes[:, None])
    if grammar.row_separator is None:
        traits = tf.tensor_scatter_nd_update(traits, ends[:, None], tf.zeros_like(ends, tf.int32))
    widths = _widths(traits, grammar)

    # Each end mark takes up what its string leaves of the positions, so that one sum runs through
    # the whole batch. Missing text is a few unknown characters, which have no width.
    is_missing = text == MISSING_TEXT
    missing_ends = tf.gather(ends, tf.where(is_missing))
    whole = tf.fill(tf.shape(missing_ends)[:1], tf.constant(grammar.positions, widths.dtype))
    widths = tf.tensor_scatter_nd_update(widths, missing_ends, whole)
    reached = _running_sum(widths, grammar)
    spans = _steps(tf.gather(reached, ends))
    checks = []
    if not is_trusted:
        is_bad = _has_fault(traits, reached, ends, grammar.row_width)
        is_bad |= spans != grammar.positions if grammar.row_width else spans > grammar.positions
        first_bad = tf.gather_nd(text, tf.where(is_bad & ~is_missing)[:_STRINGS_SHOWN])
        checks.append(_assert(tf.equal(tf.size(first_bad), 0), first_bad, grammar, name))
    if grammar.row_width is None:
        rests = grammar.positions - spans
        reached = _running_sum(tf.tensor_scatter_nd_add(widths, ends[:, None], rests), grammar)

    with tf.control_dependencies(checks):
        size = tf.reduce_sum(reached[-1:])
        cells = reached - 1  # a letter stands just before what it has reached
    changes = tf.bitwise.right_shift(traits, _CHANGE_SHIFT)
    board = tf.math.unsorted_segment_sum(changes, cells, size)
    return tf.reshape(board + grammar.depth, [-1, grammar.positions])


def encode_one(text: tf.Tensor, grammar: Grammar, name: str = "text") -> tf.Tensor:
    """`encode` for one string without a batch axis, whose time goes by the number of operations."""
    if grammar.skips == "numbers" or not grammar.is_ascii:
        return encode(text[None], grammar, name)[0]
    traits = _traits(grammar).astype(np.int64)
    # An unknown character is so wide that no string with one fits.
    widths = np.where(traits & _IS_UNKNOWN, grammar.positions + 1, traits & _WIDTH)
    codes = tf.cast(tf.io.decode_raw(_before_stop(text, grammar), tf.uint8), tf.int32)

    def look_up(table: np.ndarray) -> tf.Tensor:
        return tf.raw_ops.Gather(params=table, indices=codes)

    steps = look_up(widths)
    reached, total = tf.cumsum(steps), tf.reduce_sum(steps, 0)
    if grammar.row_width is None:
        fits = total <= grammar.positions
    else:
        # Counting each separator as one row back, the sum must be 0 at all, and one row at the end.
        ends_row = traits & _ENDS_ROW > 0
        moves = look_up(widths - ends_row * grammar.row_width)
        ends = tf.equal([total, tf.reduce_sum(moves, 0)], [grammar.positions, grammar.row_width])
        rests = tf.cumsum(moves) * look_up(ends_row.astype(np.int64))
        fits = tf.reduce_all(tf.concat([ends, tf.equal(rests, 0)], 0), 0)
    with tf.control_dependencies([_assert(fits, text, grammar, name)]):
        cells = reached - 1
    changes = look_up((traits >> _CHANGE_SHIFT).astype(np.int32))
    return tf.math.unsorted_segment_sum(changes, cells, grammar.positions) + grammar.depth


def _before_stop(text: tf.Tensor, grammar: Grammar) -> tf.Tensor:
    if grammar.stop is None:
        return text
    rest = rf"\x{{{ord(grammar.stop):x}}}\C*"
    return tf.strings.regex_replace(text, rest, "", replace_global=False)


def _characters(text: tf.Tensor, grammar: Grammar) -> tuple[tf.Tensor, tf.Tensor]:
    """The codes of all strings, each followed by an end mark, and where those are.

    A board's end mark is its row separator, and so ends its last row.
    """
    mark, text = grammar.row_separator or " ", _before_stop(text, grammar)
    if grammar.is_ascii:
        joined = tf.io.decode_raw(tf.strings.reduce_join(text, separator=mark), tf.uint8)
        last = tf.fill([tf.minimum(tf.size(text), 1)], np.uint8(ord(mark)))
        codes = tf.cast(tf.concat([joined, last], 0), tf.int32)
        return codes, tf.cumsum(tf.cast(tf.strings.length(text), tf.int64) + 1) - 1
    # Invalid bytes become a surrogate, which no alphabet holds.
    decoded = tf.raw_ops.UnicodeDecode(
        input=text + mark, input_encoding="UTF-8", replacement_char=0xD800
    )
    return tf.minimum(decoded.char_values, _codes(grammar) - 1), decoded.row_splits[1:] - 1


def _codes(grammar: Grammar) -> int:
    """The size of the table of characters; its last entry stands for all later ones."""
    return max(256, ord(max(grammar.widths)) + 2)


def _traits(grammar: Grammar) -> np.ndarray:
    table = np.full(_codes(grammar), _IS_UNKNOWN, np.int32)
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
    widths = tf.cast(widths, tf.int64)  # many large skips could overflow
    is_digit = has_more_digits = tf.bitwise.bitwise_and(traits, _IS_DIGIT) > 0
    for _ in range(grammar.skip_digits):
        has_more_digits = is_digit & _append_zeros(has_more_digits, 1)[1:]
        widths = tf.where(has_more_digits, widths * 10, widths)
    return tf.minimum(widths, grammar.positions + 1)


def _has_fault(
    traits: tf.Tensor, reached: tf.Tensor, ends: tf.Tensor, row_width: int | None
) -> tf.Tensor:
    """Whether each string has an unknown character, or a row of another width."""
    faults = tf.where(tf.bitwise.bitwise_and(traits, _IS_UNKNOWN) > 0)[:, 0]
    if row_width is not None:
        row_ends = tf.where(tf.bitwise.bitwise_and(traits, _ENDS_ROW) > 0)
        wrong_rows = tf.where(_steps(tf.gather_nd(reached, row_ends)) != row_width)
        faults = tf.concat([faults, tf.gather_nd(row_ends, wrong_rows)[:, 0]], 0)
    strings = tf.searchsorted(ends, faults)
    return tf.math.unsorted_segment_sum(tf.ones_like(strings), strings, tf.size(ends)) > 0


def _running_sum(widths: tf.Tensor, grammar: Grammar) -> tf.Tensor:
    """`tf.cumsum`, which is slow; for small widths a triangular matrix sums up within blocks."""
    if grammar.positions >= _EXACT_IN_ANY_MATMUL:
        return tf.cumsum(widths)
    count = tf.size(widths)
    padded = _append_zeros(tf.cast(widths, tf.float32), -count % _SUM_BLOCK)
    triangle = np.triu(np.ones((_SUM_BLOCK, _SUM_BLOCK), np.float32))
    within = tf.cast(tf.matmul(tf.reshape(padded, [-1, _SUM_BLOCK]), triangle), widths.dtype)
    return tf.reshape(within + tf.cumsum(within[:, -1:], exclusive=True), [-1])[:count]


def _append_zeros(values: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Appends `count` zeros, several times faster than `tf.pad`."""
    return tf.concat([values, tf.zeros([count], values.dtype)], 0)


def _steps(running_sum: tf.Tensor) -> tf.Tensor:
    return running_sum - tf.concat([tf.zeros([1], running_sum.dtype), running_sum], 0)[:-1]


def _assert(fits: tf.Tensor, bad: tf.Tensor, grammar: Grammar, name: str) -> tf.Operation:
    # Python cannot raise an error whose message is not UTF-8.
    shown = tf.strings.unicode_transcode(tf.strings.substr(bad, 0, _BYTES_SHOWN), "UTF-8", "UTF-8")
    message = f"{name}: a string must {_rules(grammar)}. These do not:"
    return tf.raw_ops.Assert(condition=fits, data=[message, shown])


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
