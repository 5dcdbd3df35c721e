"""From the sampled table to one guess for each column, or for each long run of like columns."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs import Sample
from beam_jobs.inputs.files import natural_key
from beam_jobs.inputs.raw import is_list, is_text
from beam_jobs.inputs.values import lists, times
from beam_jobs.inputs.values.cells import invalid_utf8, plain, tidy, without
from beam_jobs.tools.draft import binary, numeric, textual
from beam_jobs.tools.draft.guess import Guess
from beam_jobs.tools.draft.numeric import Numbers

_FEWEST_PIXELS = 64
_FEWEST_STACKED = 100
_MOST_MISFITS = 0.01  # the share of lists that may have another length
_SEPARATORS = (",", "|", ";", "\x1f")


def guess_columns(sample: Sample) -> list[Guess]:
    names = list(filter(None, sample.table.column_names))
    if not sample.reader.has_column_order:  # a span then goes by this one
        names.sort(key=natural_key)
    cells = {name: _cells(sample, name) for name in names}
    found = {name: _scalar_numbers(sample, values) for name, values in cells.items()}
    guesses: list[Guess] = []
    for stem, group in itertools.groupby(names, lambda n: found[n] and re.sub(r"\d+", "#", n)):
        if stem is not None:
            run = {name: numbers for name in group if (numbers := found[name])}
            guesses += _guess_run(run, sample.is_whole)
        else:
            guesses += (_guess_column(name, cells[name], sample) for name in group)
    return guesses


def _cells(sample: Sample, name: str) -> pa.Array:
    """An Example has only lists, even for single values."""
    values = plain(sample.table[name].combine_chunks())
    if sample.spelling.wraps_values and is_list(values.type):
        elements = lists.elements_of(values)
        if elements.counts.max() == 1:
            return lists.fixed_width(elements, ())[0]
    return values


def _scalar_numbers(sample: Sample, cells: pa.Array) -> Numbers | None:
    if is_list(cells.type) or cells.type == pa.bool_() or sample.reader.is_row_per_file:
        return None
    if is_text(cells.type) and not sample.spelling.encoding and binary.is_binary(cells):
        return None
    found = numeric.read_numbers(cells, sample)
    # A format that has integers would have used them, unless these are codes.
    has_types = not sample.reader.is_text
    return None if found and found.are_integers and has_types and is_text(cells.type) else found


def _guess_run(run: dict[str, Numbers], is_whole: bool) -> Iterator[Guess]:
    """Of neighbours whose names differ only in their digits."""
    names = list(run)
    stacked = _stacked_names(run)
    for name in names:
        if name not in stacked:
            guess = numeric.guess_numbers(name, run[name], (), is_whole)
            if stacked:
                guess.settings = {"dtype": "int64"} | (
                    {"fill": -1} if "fill" in guess.settings else {}
                )
                guess.remark += "; probably the label"
            yield guess
        elif name == stacked[0]:
            joined = numeric.join_numbers([run[each] for each in stacked])
            is_image = numeric.are_pixels(joined)
            shape = is_image and numeric.image_shape_of(len(stacked)) or [len(stacked)]
            guess = numeric.guess_numbers(
                "pixels" if is_image else "values", joined, shape, is_whole
            )
            guess.settings = {"from": {"first": name, "last": stacked[-1]}, **guess.settings}
            guess.remark = f"{len(stacked):,} columns, {guess.remark}"
            yield guess


def _stacked_names(run: dict[str, Numbers]) -> list[str]:
    names = list(run)
    if len(names) < _FEWEST_PIXELS:
        return []
    # Without a header, a label before or after the pixels is named as they are.
    if numeric.image_shape_of(len(names) - 1):
        label = max((names[-1], names[0]), key=lambda name: _label_likeness(run[name]))
        rest = [name for name in names if name != label]
        if run[label].are_integers and all(numeric.are_pixels(run[name]) for name in rest):
            return rest
    is_stack = len(names) >= _FEWEST_STACKED or all(map(numeric.are_pixels, run.values()))
    return names if is_stack else []


def _label_likeness(found: Numbers) -> float:
    """A corner pixel is nearly constant, or has as many values as any other pixel."""
    _, counts = np.unique(found.values, return_counts=True)
    return (1 - counts.max() / counts.sum()) / np.nanmax(np.abs(found.values), initial=1)


def _guess_column(name: str, cells: pa.Array, sample: Sample) -> Guess:
    kind, has_nulls = cells.type, bool(cells.null_count)
    if sample.reader.is_row_per_file and name != "image":
        distinct = len(cells.unique())
        guess = Guess(name, {"encode": "one_hot"}, f"the folder's name; {distinct:,} seen")
        return (
            guess
            if name == "label"
            else Guess(name, {"dtype": "string"}, "").left_out("an identifier")
        )
    if cells.null_count == len(cells) or pa.types.is_floating(kind):
        return _empty(name)
    if is_list(kind):
        return _guess_lists(name, cells, sample)
    if kind == pa.bool_():
        return textual.guess_flags(name, cells, has_nulls, sample.is_whole)
    if times.is_time_type(kind):
        guess = textual.guess_times(name, cells, has_nulls, sample.is_whole)
        if pa.types.is_duration(kind) or pa.types.is_time(kind):
            guess.remark, guess.keys = "microseconds, as int64", None
        return guess
    if not is_text(kind):
        return Guess(name, {}, "").left_out(f"{kind} values cannot be read")
    if not sample.spelling.encoding and binary.is_binary(cells):
        return binary.guess_bytes(name, cells, sample.is_whole)
    if (invalid := invalid_utf8(cells)) is not None:  # in a text file, these are bad rows
        cells = without(cells, invalid)
    cells = cells.cast(pa.large_string())
    if tidy(cells, sample.spelling).null_count == len(cells) and len(cells.unique()) < 3:
        return _empty(name)
    if lists.is_bracketed(cells):
        guess = _guess_lists(name, lists.split_text(cells, sample.spelling), sample)
        if "shape" in guess.settings:
            return guess
    return textual.guess_text(name, cells, sample)


def _empty(name: str) -> Guess:
    return Guess(name, {"dtype": "string"}, "").left_out("no sampled row has a value")


def _guess_lists(name: str, cells: pa.Array, sample: Sample) -> Guess:
    elements, shape = lists.elements_of(cells), lists.usual_shape(cells)
    values = elements.values
    if shape is None or values.null_count == len(values):
        return _empty(name)
    if pa.types.is_nested(values.type):
        return Guess(name, {}, "").left_out("lists of records cannot be read")
    flat, misfits = lists.fixed_width(elements, shape)
    is_fixed = misfits.mean() <= _MOST_MISFITS
    if is_fixed and (found := numeric.read_numbers(flat, sample, math.prod(shape))):
        return numeric.guess_numbers(name, found, shape, sample.is_whole)
    if is_text(values.type) and not binary.is_binary(values):
        if not numeric.read_numbers(values, sample):
            free = (mark for mark in _SEPARATORS if not pc.match_substring(values, mark).true_count)
            return textual.guess_tags(name, len(values.unique()), next(free, _SEPARATORS[-1]))
    elif is_text(values.type):
        return Guess(name, {"dtype": "string"}, "").left_out("lists of bytes")
    reason = f"lists of {values.type}" if is_fixed else "lists of varying length"
    return Guess(name, {"encode": "multi_hot"}, "").left_out(reason)
