"""Rows that each hold a sequence: in lists, in a range of columns, or as prose."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TOKEN
from beam_jobs.inputs.raw import Spelling, is_list, is_text
from beam_jobs.inputs.values import lists
from beam_jobs.inputs.values.cells import plain, to_numpy
from beam_jobs.tools.draft.guess import Guess, words_of
from beam_jobs.tools.draft.numeric import Numbers

_TOKEN_WORDS = {"token", "tokens", "words", "text", "sequence", "history", "events", "steps"}
MOST_MISFITS = 0.01  # the share of lists that may have another length
_MOST_TAGS = 12  # in the mean row
_FEWEST_CELLS = 5


@dataclass(frozen=True)
class Steps:
    keys: dict[str, Any]  # of `input`
    lengths: np.ndarray  # of the sampled rows
    cells: dict[str, pa.Array]  # by column, a value for each step


def _lengths(cells: pa.Array) -> np.ndarray:
    return to_numpy(pc.list_value_length(cells)).astype(np.int64)


def is_sequence(name: str, cells: pa.Array) -> bool:
    """As opposed to a vector, whose length is fixed, or to tags, which have no order."""
    values, lengths = plain(cells.flatten()), _lengths(cells)
    *outer, own = re.split(r"[./]", name)
    if not len(values) or _TOKEN_WORDS & set(words_of(" ".join(outer))):
        return bool(len(values))
    are_words = (
        is_text(values.type)
        and pc.match_substring_regex(values, r"^[-\d.]").false_count > len(values) / 2
    )
    if not are_words:
        _, counts = np.unique(lengths[lengths > 0], return_counts=True)
        return bool(1 - counts.max() / counts.sum() > MOST_MISFITS)
    codes = to_numpy(values.dictionary_encode().indices)
    pairs = np.repeat(np.arange(len(cells)), lengths) * len(values) + codes
    repeats = len(np.unique(pairs)) < 0.98 * len(pairs)
    return bool(
        outer or repeats or _TOKEN_WORDS & set(words_of(own)) or lengths.mean() > _MOST_TAGS
    )


def listed_steps(cells: Mapping[str, pa.Array]) -> Steps | None:
    """The largest set of columns whose lists grow and shrink together."""
    is_gluon = "start" in cells  # whose series may all be of one length
    lengths = {
        name: _lengths(values)
        for name, values in cells.items()
        if is_list(values.type) and (is_sequence(name, values) or is_gluon and name == "target")
    }
    groups = [(base, _widths(lengths, base)) for base in lengths.values() if base.any()]
    if not groups:
        return None
    base, widths = max(groups, key=lambda group: sum(cells[name].nbytes for name in group[1]))
    steps = {name: plain(cells[name].flatten()) for name in widths}
    steps |= {n: pa.FixedSizeListArray.from_arrays(steps[n], w) for n, w in widths.items() if w > 1}
    is_longer = any((lengths[name] != base * width).mean() > 0.5 for name, width in widths.items())
    return Steps({"steps": list(widths)} | ({"trim": True} if is_longer else {}), base, steps)


def _widths(lengths: Mapping[str, np.ndarray], base: np.ndarray) -> dict[str, int]:
    """How many values make a step, for each list that has `base` steps, or one more."""
    widths: dict[str, int] = {}
    for name, own in lengths.items():
        for steps in (base, base + 1):
            width = max(round(float(np.median(own / np.maximum(steps, 1)))), 1)
            if (own == steps * width).mean() > 0.8 and own.sum() % width == 0:
                widths.setdefault(name, width)
    return widths


def ranged_steps(
    names: list[str], found: Mapping[str, Numbers | None]
) -> tuple[Steps, list[str]] | None:
    """Numbered columns that each row fills only so far, and their names."""
    first = next((name for name in names if found[name] and re.search(r"\d", name)), "")
    stem = re.sub(r"\d+", "#", first)
    run = (
        [name for name in names[names.index(first) :] if re.sub(r"\d+", "#", name) == stem]
        if first
        else []
    )
    columns = [numbers.values for name in run if (numbers := found[name])]
    if len(columns) < _FEWEST_CELLS or names[names.index(first) :][: len(run)] != run:
        return None
    is_filled = ~np.isnan(np.hstack(columns))
    lengths = is_filled.sum(axis=1)
    if (np.diff(is_filled.astype(int)) > 0).any(axis=1).mean() > 0.1 or (
        lengths < len(columns)
    ).mean() < 0.2:
        return None
    values = pa.array(np.hstack(columns)[is_filled])
    return Steps({"steps": {"first": first, "last": run[-1]}}, lengths, {"value": values}), run


def token_guess(text: pa.Array, column: str | None) -> tuple[Guess, Steps]:
    """For the documents in `column`, or for whole text files."""
    keys = {"column": column, "by": "characters", "end": "\n"} if column else {"by": "characters"}
    lengths = to_numpy(pc.binary_length(text)) + 1
    remark = "characters; `by` may also be words, bytes or a tokenizer.json"
    guess = Guess(TOKEN, {"encode": "index"}, remark, kind="token")
    return guess, Steps({"tokenize": keys}, lengths if column else lengths.sum(keepdims=True), {})


def as_lists(cells: pa.Array, spelling: Spelling) -> pa.Array:
    return (
        lists.split_text(cells, spelling)
        if is_text(cells.type) and spelling.encoding and lists.is_bracketed(cells)
        else cells
    )
