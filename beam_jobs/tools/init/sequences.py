"""Rows that each hold a sequence: in lists, in a range of columns, as prose or as a chat."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TOKEN
from beam_jobs.inputs import Head
from beam_jobs.inputs.raw import is_list, is_text
from beam_jobs.inputs.values import lists
from beam_jobs.inputs.values.cells import lengths_of, plain, to_numpy
from beam_jobs.tools.init.guess import FREE_TEXT, Guess, Keys, stem_of, words_of
from beam_jobs.tools.init.kinds import guess_column, is_sequence
from beam_jobs.tools.init.panels import Arrangement

_FEWEST_CELLS = 5
_DOCUMENT_BYTES = 80  # shorter text beside other features is a remark on them
_SENTENCE_BYTES = 24
_STEP_WORDS = {"d", "day", "w", "week", "month", "year", "t", "step"}
_DATED = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|^\d\d?/\d\d?/\d\d$")
_PROMPTS = ("instruction", "prompt", "question", "problem", "query", "input", "context")
_COMPLETIONS = ("completion", "response", "output", "solution", "answer")
_TOKENIZER = "model/tokenizer.json"


class HeadOptions(NamedTuple):
    """How the first rows are to be read."""

    keys: Keys  # of `input`
    guesses: list[Guess]  # for all columns, as a step has them
    arrangement: Arrangement


def find_steps(columns: list[Guess], head: Head, is_ragged: bool) -> HeadOptions | None:
    """How to read rows that each hold a sequence, or None if they hold none.

    `is_ragged` says that rows of a CSV are known to end early.
    """
    return (
        _fine_tuning(columns)
        or _listed(columns, head)
        or _ranged(columns, head, 0 if is_ragged else 0.2)
        or _documents(columns, head)
    )


def _guess_step(name: str, cells: pa.Array, head: Head) -> Guess:
    is_gluon = name == "target" and not is_list(cells.type)  # the values then, and no class
    guess = guess_column("value" if is_gluon else name, cells, head)
    if guess.kind == "category" or guess.settings == {"encode": "index"}:
        return Guess(name, {"encode": "index"}, f"{len(cells.unique()):,} values", kind="token")
    guess.column, guess.numbers = name, None
    guess.is_kept |= guess.remark == FREE_TEXT
    guess.kind = "token" if guess.settings.get("dtype") == "int32" else "step"
    return guess


def _listed(columns: list[Guess], head: Head) -> HeadOptions | None:
    """Finds steps in the largest set of columns whose lists grow and shrink together."""
    is_gluon = "start" in head.table.column_names  # whose series may all be of one length
    listed = {}
    for name, cells in ((guess.column, guess.cells) for guess in columns if not guess.is_image):
        if is_text(cells.type) and head.spelling.encoding and lists.is_bracketed(cells):
            cells = lists.split_text(cells, head.spelling)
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
        own[name] = _guess_step(name, steps, head)
        if (lengths[name] != base * width).mean() > 0.5:
            keys["trim"] = True
    is_timed = [guess.kind for guess in own.values()] == ["step"]
    guesses = [own.get(guess.column, guess) for guess in columns]
    return HeadOptions(Keys(keys), guesses, Arrangement(base, is_timed=is_timed))


def _widths(lengths: Mapping[str, np.ndarray], base: np.ndarray) -> dict[str, int]:
    """How many values make a step, for each list that has `base` steps, or one more."""
    widths: dict[str, int] = {}
    for name, own in lengths.items():
        for steps in (base, base + 1):
            width = max(round(float(np.median(own / np.maximum(steps, 1)))), 1)
            if (own == steps * width).mean() > 0.8 and own.sum() % width == 0:
                widths.setdefault(name, width)
    return widths


def _ranged(columns: list[Guess], head: Head, least_share: float) -> HeadOptions | None:
    """Finds steps in a range of columns.

    These are named for times, or are numbered and left unfinished by `least_share` of the rows.
    """
    for _, group in itertools.groupby(columns, lambda guess: stem_of(guess.column)):
        run = list(itertools.dropwhile(lambda guess: not guess.numbers, group))
        if len(parts := [guess.numbers.values for guess in run if guess.numbers]) >= _FEWEST_CELLS:
            break
    else:
        return None
    values = np.hstack(parts)
    is_filled = ~np.isnan(values)
    lengths, has_gap = is_filled.sum(axis=1), (is_filled[:, 1:] > is_filled[:, :-1]).any(axis=1)
    is_ragged = has_gap.mean() <= 0.1 and (lengths < len(parts)).mean() >= least_share
    if not is_ragged and not _are_times([guess.column for guess in run]):
        return None
    span = {"first": run[0].column, "last": run[-1].column}
    value = _guess_step("value", pa.array(values[is_filled]), head)
    value.settings = {"from": span, **value.settings}
    value.has_missing, value.fill = bool(has_gap.any()), {"fill": "previous"}
    others = [guess for guess in columns if guess not in run]
    return HeadOptions(Keys({"steps": span}), [value, *others], Arrangement(lengths, is_timed=True))


def _are_times(names: list[str]) -> bool:
    """Whether the names count years, dates or steps upwards."""
    first, second = ([int(n) for n in re.findall(r"\d+", name)] for name in names[:2])
    is_named = _STEP_WORDS & set(words_of(stem_of(names[0])))
    return first < second and bool(is_named or all(map(_DATED.search, names)))


def last_range(names: Sequence[str]) -> list[dict[str, str]]:
    """The numbered columns that end a header, as `input.steps`, within which a row may end."""
    run = [*itertools.takewhile(lambda name: stem_of(name) == stem_of(names[-1]), names[::-1])]
    return [{"first": run[-1], "last": run[0]}] if len(run) >= _FEWEST_CELLS else []


def _documents(columns: list[Guess], head: Head) -> HeadOptions | None:
    """Finds documents in a column of prose that is most of the data."""
    least = _DOCUMENT_BYTES if any(guess.is_kept for guess in columns) else _SENTENCE_BYTES
    size = max(head.table.nbytes / 2, least * head.table.num_rows)
    for guess in columns:
        if guess.remark == FREE_TEXT and guess.cells.nbytes > size:
            steps = characters(guess.cells, guess.column)
            steps.guesses.extend(g for g in columns if g.column not in (guess.column, TOKEN))
            return steps
    return None


def characters(text: pa.Array, column: str | None) -> HeadOptions:
    """Reads the characters of the documents in `column`, or of whole text files."""
    keys = {"column": column, "by": "characters", "end": "\n"} if column else {"by": "characters"}
    remark = "characters; `by` may also be words, bytes or a tokenizer.json"
    token, lengths = Guess(TOKEN, {"encode": "index"}, remark, kind="token"), _lengths(text)
    arrangement = Arrangement(lengths if column else lengths.sum(keepdims=True))
    return HeadOptions(Keys({"tokenize": keys}), [token], arrangement)


def _lengths(text: pa.Array) -> np.ndarray:
    return to_numpy(pc.binary_length(text)) + 1


def _fine_tuning(columns: list[Guess]) -> HeadOptions | None:
    """Recognises chats, or prompts with completions. Only what the model is to say has a loss."""
    cells = {guess.column: guess.cells for guess in columns}
    token = Guess(TOKEN, {"dtype": "int32"}, "`uint16` is smaller, if all fit", kind="token")
    loss = Guess("loss", {"dtype": "bool"}, "true for the tokens that the model is to learn")
    keys = Keys()
    for chat in (name.removesuffix(".role") for name in cells if name.endswith(".role")):
        if (turns := cells.get(f"{chat}.content")) is not None and is_list(turns.type):
            remark = "set `by` to your model's tokenizer, which has its chat template beside it"
            keys.set("tokenize", {"by": _TOKENIZER, "chat": chat}, remark)
            return HeadOptions(keys, [token, loss], Arrangement(lengths_of(turns)))
    texts = {g.column.lower(): g for g in columns if is_text(g.cells.type) and not g.numbers}
    asked = [texts[word] for word in _PROMPTS if word in texts]
    answers = [texts[word] for word in _COMPLETIONS if word in texts]
    if not answers or not any(pc.match_substring(g.cells, " ").true_count for g in asked):
        return None
    prompt = "".join(f"{{{guess.column}}}\n" for guess in columns if guess in asked)
    settings = {"by": "bytes", "prompt": prompt, "column": answers[0].column, "end": 0}
    keys.set("tokenize", settings, "for a model, give its tokenizer.json and its `end`")
    lengths = sum(_lengths(guess.cells) for guess in (*asked, answers[0]))
    return HeadOptions(keys, [token, loss], Arrangement(np.asarray(lengths)))
