"""From the sampled table to one guess for each column, or for each long run of like columns."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs import Sample
from beam_jobs.inputs.files import natural_key
from beam_jobs.inputs.raw import is_list, is_text
from beam_jobs.inputs.values import lists, times
from beam_jobs.inputs.values.cells import invalid_utf8, plain, tidy, without
from beam_jobs.tools.draft import binary, numeric, steps, textual
from beam_jobs.tools.draft.guess import FREE_TEXT, Guess
from beam_jobs.tools.draft.numeric import Numbers
from beam_jobs.tools.draft.series import find_arrangement
from beam_jobs.tools.draft.steps import Steps

_DOCUMENT_BYTES = 80  # shorter text beside other features is a remark on them
_SENTENCE_BYTES = 24
_FEWEST_PIXELS = 64
_FEWEST_STACKED = 100
_SEPARATORS = (",", "|", ";", "\x1f")


def guess_columns(sample: Sample) -> tuple[list[Guess], Steps | None]:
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
    if find_arrangement(guesses, sample.files, are_episodes=False).has_series:
        return guesses, None  # the rows are steps already
    return _with_steps(guesses, cells, found, sample)


def _with_steps(
    guesses: list[Guess],
    cells: dict[str, pa.Array],
    found: dict[str, Numbers | None],
    sample: Sample,
) -> tuple[list[Guess], Steps | None]:
    if listed := steps.listed_steps(
        {n: steps.as_lists(v, sample.spelling) for n, v in cells.items()}
    ):
        own = {name: _guess_step(name, values, sample) for name, values in listed.cells.items()}
        return [own.get(guess.column, guess) for guess in guesses], listed
    if ranged := steps.ranged_steps(list(cells), found):
        value = _guess_step("value", ranged[0].cells["value"], sample)
        value.settings = {"from": ranged[0].keys["steps"], **value.settings, "fill": "mean"}
        others = [g for g in guesses if g.column not in ranged[1] and "from" not in g.settings]
        return [value, *others], ranged[0]
    for guess in guesses:
        size = cells[guess.column].nbytes if guess.remark == FREE_TEXT else 0
        least = _DOCUMENT_BYTES if any(other.is_kept for other in guesses) else _SENTENCE_BYTES
        if size > max(sample.table.nbytes / 2, least * sample.table.num_rows):
            token, tokenized = steps.token_guess(cells[guess.column], guess.column)
            return [
                token,
                *(g for g in guesses if g.column not in (guess.column, token.column)),
            ], tokenized
    return guesses, None


def _guess_step(name: str, cells: pa.Array, sample: Sample) -> Guess:
    found = _scalar_numbers(sample, cells)
    guess = (
        numeric.guess_numbers(name, found, (), sample.is_whole)
        if found
        else _guess_column(name, cells, sample)
    )
    if guess.kind == "category" or guess.settings == {"encode": "index"}:
        return Guess(name, {"encode": "index"}, f"{len(cells.unique()):,} values", kind="token")
    if name == "target" and found:  # GluonTS's name for the values, not for a class
        guess = replace(numeric.guess_numbers("value", found, (), sample.is_whole), column=name)
    guess.is_kept |= guess.remark == FREE_TEXT
    guess.kind = "token" if guess.settings.get("dtype") == "int32" else "step"
    return guess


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
        if guess.is_kept:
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
        return Guess(name, {}, "").left_out(f"lists of {values.type} cannot be read")
    flat, misfits = lists.fixed_width(elements, shape)
    if misfits.mean() <= steps.MOST_MISFITS and (
        found := numeric.read_numbers(flat, sample, math.prod(shape))
    ):
        return numeric.guess_numbers(name, found, shape, sample.is_whole)
    if is_text(values.type) and binary.is_binary(values):
        return Guess(name, {"dtype": "string"}, "").left_out("lists of bytes")
    found, longest = numeric.read_numbers(values, sample), int(elements.sizes[0].max())
    if found:
        settings = numeric.guess_numbers(name, found, (), True).settings
    elif not is_text(values.type):
        return Guess(name, {"encode": "multi_hot"}, "").left_out(f"lists of {values.type}")
    elif steps.is_sequence(name, cells):
        settings = {"encode": "index"}
    else:
        free = (mark for mark in _SEPARATORS if not pc.match_substring(values, mark).true_count)
        return textual.guess_tags(name, len(values.unique()), next(free, _SEPARATORS[-1]))
    typed = {key: value for key, value in settings.items() if key in ("dtype", "encode")}
    return Guess(name, typed | {"max_length": longest}, "padded to the longest list seen")
