"""Writes a draft as a job file of commented YAML."""

import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from beam_jobs.tools.init.draft import Draft
from beam_jobs.tools.init.guess import FEW_ROWS, Keys, words_of
from beam_jobs.tools.init.opening import options_of

_PLAIN = re.compile(r"[A-Za-z_/]([\w./ ()-]*[\w)])?|[1-9]\d*[a-z]{1,2}", re.ASCII)
_SPECIAL = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
_REMARK_COLUMN = 56
_AMOUNTS = {"amount", "count", "quantity", "qty", "revenue", "sales", "total", "units", "volume"}
_WIDTH = 98  # of a comment
_FEWEST_TIMED = 6  # rows in the usual series


def flow(value: Any) -> str:
    """YAML on one line, which any reader takes for the same value.

    >>> print(flow({"from": "a: b", "shape": [2], "no": True}))
    {from: "a: b", shape: [2], "no": true}
    """
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if _PLAIN.fullmatch(value) and value.lower() not in _SPECIAL:
        return value
    quoted = yaml.dump(value, default_style='"', allow_unicode=value.isprintable(), width=2**30)
    return quoted.rstrip("\n")


def write_job_file(draft: Draft) -> str:
    head = draft.opened.head
    scope = "all" if head.is_whole else "the first"
    start = [
        f"# Inferred from {scope} {head.table.num_rows:,} rows. Save this as job.yaml, then:",
        "#   beam-jobs plan job.yaml",
        "#   beam-jobs run job.yaml --output out/",
    ]
    parts = (
        start,
        _section("input", draft.opened.keys),
        _features(draft),
        _section("sequence", draft.arrangement.sequence),
        _bad_rows(draft),
        _suggestions(draft),
        _sums(draft),
    )
    return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"


def _section(name: str, keys: Keys) -> Iterator[str]:
    yield from [f"{name}:"] * bool(keys.values)
    for key, value in keys.values.items():
        yield _remarked(f"  {key}: {flow(value)}", keys.remarks.get(key, ""))


def _features(draft: Draft) -> Iterator[str]:
    yield "features:"
    lines = {name: f"{flow(name)}: {flow(guess.feature)}" for name, guess in draft.guesses.items()}
    column = max(
        (len(line) + 4 for line in lines.values() if len(line) < _REMARK_COLUMN), default=0
    )
    for name, guess in draft.kept.items():
        yield _remarked(f"  {lines[name]}".ljust(column), guess.remark)
    for name, guess in draft.guesses.items():
        if not guess.is_kept:
            yield _remarked(f"  # {lines[name]}".ljust(column), f"left out: {guess.remark}")
    if others := draft.opened.head.detected.get("other_arrays"):
        yield f"  # Left out, as they have another length or no plain values: {flow(others)}"


def _bad_rows(draft: Draft) -> Iterator[str]:
    if (trial := draft.trial).bad:
        yield from _comment(
            f"{trial.bad:,} of {trial.rows:,} rows are bad and will stop the run, such as "
            f"{trial.example}. Mend them, or uncomment this line to leave them out."
        )
        yield f"# bad_rows: {flow({'max': trial.bad})}"


def _comment(text: str) -> list[str]:
    lines = textwrap.wrap(_one_line(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _remarked(line: str, remark: str) -> str:
    return f"{line}  # {_one_line(remark)}" if remark else line.rstrip()


def _one_line(text: str) -> str:
    """Escapes unprintable characters, since a line end in users' text would end a YAML comment."""
    return text if text.isprintable() else repr(text)[1:-1]


def _suggestions(draft: Draft) -> Iterator[str]:
    """Lines that suggest a split and a layout: only as comments, since both depend on the model."""
    found, options = draft.arrangement, options_of(draft.opened.keys)
    rows, length = int(found.lengths.sum()), int(np.median(found.lengths[found.lengths > 0]))
    is_tuning = any(guess.column == "loss" for guess in draft.kept.values()) and options.tokenize
    is_sequence = bool(found.sequence.values or options.has_steps or options.groups)
    sections: dict[str, Any] = {}
    if rows >= FEW_ROWS and len(options.split_names) == 1:
        has_episodes = len(found.lengths) >= FEW_ROWS and not (found.order or found.is_timed)
        by = "series" if is_tuning or has_episodes else "time"
        sections["split"] = {"by": by, "fractions": {"train": 0.8, "eval": 0.2}}
    goals = _goals(draft)
    if is_tuning:
        sections["samples"] = {"context": 1024, "pack": "best_fit"}
        opening, ending = "To pack whole examples into samples, uncomment these lines.", ""
    elif found.sum_every:
        opening, ending = "To set rows aside for evaluation, uncomment this line.", ""
    elif found.is_timed and goals and length >= _FEWEST_TIMED:
        context, horizon = min(length // 3, 96), min(max(length // 12, 1), 24)
        sections["samples"] = {"context": context, "horizon": horizon}
        opening = "The rows are a time series. To forecast it, uncomment these lines."
        ending = "For a stateful model, use `targets` and `windows` in place of `samples`."
    else:
        if goals and is_sequence:
            name = draft.take_name("_".join(["next", *words_of(goals[0])]))
            sections["targets"] = {name: {"feature": goals[0], "shift": 1}}
        lanes = 16 if rows >= 10_000 else 4 if rows >= 100 else 1
        sections["windows"] = {"batch_size": lanes, "time_depth": 32 if rows >= 1000 else 4}
        opening, ending = "For windows of the series, uncomment these lines.", ""
        if not is_sequence:
            opening = "If the rows are a sequence in this order, uncomment these lines."
            ending = "If they are independent, leave out the windows, and split `by: row`."
    if sections:
        yield f"# {opening}"
        yield from (f"# {key}: {flow(value)}" for key, value in sections.items())
        yield from _comment(ending)


def _goals(draft: Draft) -> list[str]:
    """The features that may be worth predicting, likeliest first."""
    worth = {
        name: math.inf if guess.kind == "token" else guess.distinct
        for name, guess in draft.kept.items()
        if guess.kind == "token" or guess.settings.get("scale")
        if guess not in (*draft.arrangement.order, *draft.arrangement.keys)
    }
    return sorted(worth, key=lambda name: -worth[name])


def _sums(draft: Draft) -> Iterator[str]:
    """The job that merges each step's rows, for a log of events or for rows that tie in time."""
    found = draft.arrangement
    if not found.sum_every:
        return
    is_log = "irregular" in found.sequence.values
    features: dict[str, Any] = {draft.take_name("events"): {"aggregate": "count"}} if is_log else {}
    for name, guess in draft.kept.items():
        source = {key: guess.settings[key] for key in ("from", "format") if key in guess.settings}
        if guess in found.keys or guess is found.order[0]:
            features[name] = guess.settings
        elif guess.kind == "number" and guess.settings.get("scale"):
            is_amount = is_log and _AMOUNTS & set(words_of(guess.column))
            how = {"aggregate": "sum"} if is_amount else {"aggregate": "mean", "fill": "previous"}
            features[name] = source | how | {"scale": "z_score"}
    sequence = {key: value for key, value in found.sequence.values.items() if key != "irregular"}
    yield "# For one row in each step, as forecasting needs, use these in place of those above."
    yield "#   features:"
    yield from (f"#     {flow(name)}: {flow(settings)}" for name, settings in features.items())
    yield f"#   sequence: {flow(sequence | {'every': found.sum_every})}"
