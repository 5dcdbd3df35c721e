"""Rows that each hold a sequence: in lists, in a range of columns, or as prose."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TOKEN
from beam_jobs.inputs import Sample
from beam_jobs.inputs.raw import is_list, is_text
from beam_jobs.inputs.values import lists
from beam_jobs.inputs.values.cells import lengths_of, plain, to_numpy
from beam_jobs.tools.init.columns import guess_column, is_sequence
from beam_jobs.tools.init.guess import FREE_TEXT, Guess, stem_of
from beam_jobs.tools.init.series import Arrangement

_FEWEST_CELLS = 5
_DOCUMENT_BYTES = 80  # shorter text beside other features is a remark on them
_SENTENCE_BYTES = 24


class Reading(NamedTuple):
    """How the sampled rows are to be read."""

    keys: dict[str, Any]  # of `input`
    guesses: list[Guess]  # for all columns, as a step has them
    arrangement: Arrangement


def find_steps(columns: list[Guess], sample: Sample, is_ragged: bool) -> Reading | None:
    """`is_ragged` says that rows of a CSV are known to end early."""
    return (
        _listed(columns, sample)
        or _ranged(columns, sample, 0 if is_ragged else 0.2)
        or _documents(columns, sample)
    )


def _guess_step(name: str, cells: pa.Array, sample: Sample) -> Guess:
    is_gluon = name == "target" and not is_list(cells.type)  # the values then, and no class
    guess = guess_column("value" if is_gluon else name, cells, sample)
    if guess.kind == "category" or guess.settings == {"encode": "index"}:
        return Guess(name, {"encode": "index"}, f"{len(cells.unique()):,} values", kind="token")
    guess.column, guess.numbers = name, None
    guess.is_kept |= guess.remark == FREE_TEXT
    guess.kind = "token" if guess.settings.get("dtype") == "int32" else "step"
    return guess


def _listed(columns: list[Guess], sample: Sample) -> Reading | None:
    """The largest set of columns whose lists grow and shrink together."""
    is_gluon = "start" in sample.table.column_names  # whose series may all be of one length
    listed = {}
    for name, cells in ((guess.column, guess.cells) for guess in columns):
        if is_text(cells.type) and sample.spelling.encoding and lists.is_bracketed(cells):
            cells = lists.split_text(cells, sample.spelling)
        if is_list(cells.type) and (is_sequence(name, cells) or is_gluon and name == "target"):
            listed[name] = cells
    lengths = {name: lengths_of(cells) for name, cells in listed.items()}
    groups = [(base, _widths(lengths, base)) for base in lengths.values() if base.any()]
    if not groups:
        return None
    base, widths = max(groups, key=lambda group: sum(listed[name].nbytes for name in group[1]))
    keys: dict[str, Any] = {"steps": list(widths)}
    own = {}
    for name, width in widths.items():
        values = plain(listed[name].flatten())
        steps = pa.FixedSizeListArray.from_arrays(values, width) if width > 1 else values
        own[name] = _guess_step(name, steps, sample)
        if (lengths[name] != base * width).mean() > 0.5:
            keys["trim"] = True
    is_timed = [guess.kind for guess in own.values()] == ["step"]
    guesses = [own.get(guess.column, guess) for guess in columns]
    return Reading(keys, guesses, Arrangement({}, base, is_timed))


def _widths(lengths: Mapping[str, np.ndarray], base: np.ndarray) -> dict[str, int]:
    """How many values make a step, for each list that has `base` steps, or one more."""
    widths: dict[str, int] = {}
    for name, own in lengths.items():
        for steps in (base, base + 1):
            width = max(round(float(np.median(own / np.maximum(steps, 1)))), 1)
            if (own == steps * width).mean() > 0.8 and own.sum() % width == 0:
                widths.setdefault(name, width)
    return widths


def _ranged(columns: list[Guess], sample: Sample, least_share: float) -> Reading | None:
    """Numbered columns that each row fills only so far, and `least_share` not to the end."""
    for _, group in itertools.groupby(columns, lambda guess: stem_of(guess.column)):
        run = list(itertools.dropwhile(lambda guess: not guess.numbers, group))
        if len(parts := [guess.numbers.values for guess in run if guess.numbers]) >= _FEWEST_CELLS:
            break
    else:
        return None
    values = np.hstack(parts)
    is_filled = ~np.isnan(values)
    lengths, has_gap = is_filled.sum(axis=1), (is_filled[:, 1:] > is_filled[:, :-1]).any(axis=1)
    if has_gap.mean() > 0.1 or (lengths < len(parts)).mean() < least_share:
        return None
    span = {"first": run[0].column, "last": run[-1].column}
    value = _guess_step("value", pa.array(values[is_filled]), sample)
    value.settings = {"from": span, **value.settings, "fill": "mean"}
    others = [guess for guess in columns if guess not in run]
    return Reading({"steps": span}, [value, *others], Arrangement({}, lengths, True))


def last_range(names: Sequence[str]) -> list[dict[str, str]]:
    """The numbered columns that end a header, as `input.steps`, within which a row may end."""
    run = [*itertools.takewhile(lambda name: stem_of(name) == stem_of(names[-1]), names[::-1])]
    return [{"first": run[-1], "last": run[0]}] if len(run) >= _FEWEST_CELLS else []


def _documents(columns: list[Guess], sample: Sample) -> Reading | None:
    """A column of prose that is most of the data."""
    least = _DOCUMENT_BYTES if any(guess.is_kept for guess in columns) else _SENTENCE_BYTES
    size = max(sample.table.nbytes / 2, least * sample.table.num_rows)
    for guess in columns:
        if guess.remark == FREE_TEXT and guess.cells.nbytes > size:
            steps = characters(guess.cells, guess.column)
            steps.guesses.extend(g for g in columns if g.column not in (guess.column, TOKEN))
            return steps
    return None


def characters(text: pa.Array, column: str | None) -> Reading:
    """Of the documents in `column`, or of whole text files."""
    keys = {"column": column, "by": "characters", "end": "\n"} if column else {"by": "characters"}
    lengths = to_numpy(pc.binary_length(text)) + 1
    remark = "characters; `by` may also be words, bytes or a tokenizer.json"
    guess = Guess(TOKEN, {"encode": "index"}, remark, kind="token")
    arrangement = Arrangement({}, lengths if column else lengths.sum(keepdims=True))
    return Reading({"tokenize": keys}, [guess], arrangement)
