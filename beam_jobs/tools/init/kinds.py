"""Makes one guess for each column from the head of the input."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs import Head
from beam_jobs.inputs.raw import is_list, is_text
from beam_jobs.inputs.values import lists, times
from beam_jobs.inputs.values.cells import invalid_utf8, lengths_of, plain, tidy, to_numpy, without
from beam_jobs.storage import natural_key
from beam_jobs.tools.init import binary, numeric, textual
from beam_jobs.tools.init.guess import Guess, NumericColumn, unusable, words_of

_SEPARATORS = (",", "|", ";", "\x1f")
_TOKEN_WORDS = {"token", "tokens", "words", "text", "sequence", "history", "events", "steps"}
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_MOST_MISFITS = 0.01  # the share of lists that may have another length
_MOST_TAGS = 12  # in the mean row
_EMPTY = "none of the first rows has a value"


def guess_columns(head: Head) -> list[Guess]:
    names = list(filter(None, head.table.column_names))
    if "groups" in head.reader.keys:  # an array's attributes, such as its units, are no data
        names = [name for name in names if name.rpartition("/")[0] not in names and name[0] != "_"]
    if not head.reader.has_column_order:  # a span then goes by this one
        names.sort(key=natural_key)
    guesses = [guess_column(name, _cells(head, name), head) for name in names]
    guesses = [textual.guess_numbered_times(guess, head) or guess for guess in guesses]
    return [g.left_out("pandas' index") if _INDEX.fullmatch(g.column) else g for g in guesses]


def guess_column(name: str, cells: pa.Array, head: Head) -> Guess:
    if found := _scalar_numbers(head, cells):
        guess = numeric.guess_numbers(name, found, ())
    else:
        guess = _guess_other(name, cells, head)
    guess.cells, guess.numbers = cells, found
    return guess


def _cells(head: Head, name: str) -> pa.Array:
    """A column of the head, without the lists in which an Example wraps even single values."""
    values = plain(head.table[name].combine_chunks())
    if head.spelling.wraps_values and is_list(values.type):
        elements = lists.elements_of(values)
        if elements.counts.max() == 1:
            return lists.fixed_width(elements, ())[0]
    return values


def _scalar_numbers(head: Head, cells: pa.Array) -> NumericColumn | None:
    if is_list(cells.type) or cells.type == pa.bool_() or head.reader.is_row_per_file:
        return None
    if is_text(cells.type) and not head.spelling.encoding and binary.is_binary(cells):
        return None
    found = numeric.read_numbers(cells, head)
    # A format that has integers would have used them, unless these are codes.
    has_types = not head.reader.is_text
    return None if found and found.are_integers and has_types and is_text(cells.type) else found


def _guess_other(name: str, cells: pa.Array, head: Head) -> Guess:
    kind = cells.type
    if head.reader.is_row_per_file and name == "label":
        return Guess(
            name, {"encode": "one_hot"}, f"the folder's name; {len(cells.unique()):,} seen"
        )
    if head.reader.is_row_per_file and name != "image":
        return unusable(name, "an identifier")
    if cells.null_count == len(cells) or pa.types.is_floating(kind):
        return unusable(name, _EMPTY)
    if is_list(kind):
        images = binary.guess_listed_images(name, cells, head.is_whole)
        return images or _guess_lists(name, cells, head)
    if kind == pa.bool_():
        return textual.guess_flags(name, cells, bool(cells.null_count))
    if times.is_time_type(kind):
        micros = times.parse_times(cells, head.spelling, times.TimeSpelling()).values
        guess = textual.guess_times(name, cells, micros)
        if pa.types.is_duration(kind) or pa.types.is_time(kind):
            guess.remark, guess.keys = "microseconds, as int64", None
            guess.kind, guess.order = "step", None
        return guess
    if not is_text(kind):
        return Guess(name, {}, "").left_out(f"{kind} values cannot be read")
    if not head.spelling.encoding and binary.is_binary(cells):
        return binary.guess_bytes(name, cells, head.is_whole)
    if (invalid := invalid_utf8(cells)) is not None:  # in a text file, these are bad rows
        cells = without(cells, invalid)
    cells = cells.cast(pa.large_string())
    if tidy(cells, head.spelling).null_count == len(cells) and len(cells.unique()) < 3:
        return unusable(name, _EMPTY)
    if lists.is_bracketed(cells):
        guess = _guess_lists(name, lists.split_text(cells, head.spelling), head)
        if guess.is_kept:
            return guess
    return textual.guess_text(name, cells, head)


def _guess_lists(name: str, cells: pa.Array, head: Head) -> Guess:
    elements, shape = lists.elements_of(cells), lists.usual_shape(cells)
    values = elements.values
    if shape is None or values.null_count == len(values):
        return unusable(name, _EMPTY)
    if pa.types.is_nested(values.type):
        return Guess(name, {}, "").left_out(f"lists of {values.type} cannot be read")
    flat, misfits = lists.fixed_width(elements, shape)
    if misfits.mean() <= _MOST_MISFITS and (
        found := numeric.read_numbers(flat, head, math.prod(shape))
    ):
        return numeric.guess_numbers(name, found, shape)
    if is_text(values.type) and binary.is_binary(values):
        return unusable(name, "lists of bytes")
    found, longest = numeric.read_numbers(values, head), int(elements.sizes[0].max())
    if found:
        settings = numeric.guess_numbers(name, found, ()).settings
    elif not is_text(values.type):
        return Guess(name, {"encode": "multi_hot"}, "").left_out(f"lists of {values.type}")
    elif is_sequence(name, cells):
        settings = {"encode": "index"}
    else:
        free = (mark for mark in _SEPARATORS if not pc.match_substring(values, mark).true_count)
        return textual.guess_tags(name, len(values.unique()), next(free, _SEPARATORS[-1]))
    typed = {key: value for key, value in settings.items() if key in ("dtype", "encode")}
    return Guess(name, typed | {"max_length": longest}, "padded to the longest list seen")


def is_sequence(name: str, cells: pa.Array) -> bool:
    """Whether a column's lists are sequences, and not fixed-length vectors or unordered tags."""
    values, lengths = plain(cells.flatten()), lengths_of(cells)
    *outer, own = re.split(r"[./]", name)
    if not len(values) or _TOKEN_WORDS & set(words_of(" ".join(outer))):
        return bool(len(values))
    words = pc.match_substring_regex(values, r"^[-\d.]").false_count if is_text(values.type) else 0
    if 2 * words <= len(values):
        _, counts = np.unique(lengths[lengths > 0], return_counts=True)
        return bool(1 - counts.max() / counts.sum() > _MOST_MISFITS)
    codes = to_numpy(values.dictionary_encode().indices)
    pairs = np.repeat(np.arange(len(cells)), lengths) * len(values) + codes
    repeats = len(np.unique(pairs)) < 0.98 * len(pairs)
    is_named = outer or _TOKEN_WORDS & set(words_of(own))
    return bool(is_named or repeats or lengths.mean() > _MOST_TAGS)
