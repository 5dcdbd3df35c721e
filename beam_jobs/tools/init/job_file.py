"""A draft as commented YAML."""

import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from beam_jobs.tools.init.draft import Draft
from beam_jobs.tools.init.guess import FEW_ROWS, words_of

_PLAIN = re.compile(r"[A-Za-z_/]([\w./ ()-]*[\w)])?", re.ASCII)
_SPECIAL = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
_REMARK_COLUMN = 56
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
    return "\n".join([*_head(draft), *_features(draft), *_suggestions(draft), ""])


def _head(draft: Draft) -> Iterator[str]:
    sample = draft.sample
    scope = "all" if sample.is_whole else "a sample of"
    yield f"# Inferred from {scope} {sample.table.num_rows:,} rows. Save this as job.yaml, then:"
    yield "#   beam-jobs plan job.yaml"
    yield "#   beam-jobs run job.yaml --output out/"
    yield ""
    yield "input:"
    for key, value in draft.input.values.items():
        yield _remarked(f"  {key}: {flow(value)}", draft.input.remarks.get(key, ""))
    yield ""


def _features(draft: Draft) -> Iterator[str]:
    yield "features:"
    lines = {name: f"{flow(name)}: {flow(guess.settings)}" for name, guess in draft.guesses.items()}
    column = max(
        (len(line) + 4 for line in lines.values() if len(line) < _REMARK_COLUMN), default=0
    )
    for name, guess in draft.kept.items():
        yield _remarked(f"  {lines[name]}".ljust(column), guess.remark)
    for name, guess in draft.guesses.items():
        if not guess.is_kept:
            yield _remarked(f"  # {lines[name]}".ljust(column), f"left out: {guess.remark}")
    if others := draft.sample.detected.get("other_arrays"):
        yield f"  # Left out, as they have another length or no plain values: {flow(others)}"
    if draft.bad_rows:
        yield ""
        why = _one_line(f"Set aside in rejected.jsonl, up to this limit: {draft.bad_rows_remark}.")
        yield from (f"# {line}" for line in textwrap.wrap(why, _WIDTH, break_long_words=False))
        yield f"bad_rows: {flow({'max': draft.bad_rows})}"


def _remarked(line: str, remark: str) -> str:
    return f"{line}  # {_one_line(remark)}" if remark else line.rstrip()


def _one_line(text: str) -> str:
    """A line end in users' text would end the comment."""
    return text if text.isprintable() else repr(text)[1:-1]


def _suggestions(draft: Draft) -> Iterator[str]:
    found = draft.arrangement
    sections: dict[str, Any] = {"sequence": found.sequence} if found.sequence else {}
    rows, length = int(found.lengths.sum()), int(np.median(found.lengths[found.lengths > 0]))
    if rows >= FEW_ROWS:
        sections["split"] = {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}}
    ordering = found.sequence.get("order_by", ())
    worth = {
        name: math.inf if guess.kind == "token" else guess.distinct
        for name, guess in draft.kept.items()
        if guess.kind == "token" or guess.settings.get("scale") and guess.column not in ordering
    }
    goal = max(worth, key=worth.__getitem__, default=None)
    yield ""
    if found.is_timed and goal and draft.kept[goal].kind != "token" and length >= _FEWEST_TIMED:
        context, horizon = min(length // 3, 96), min(max(length // 12, 1), 24)
        sections["samples"] = {"context": context, "horizon": horizon}
        yield "# The rows seem to be a time series. To forecast it, uncomment these lines."
        ending = "For a stateful model, use `targets` and `windows` in place of `samples`."
    else:
        if goal and (found.sequence or draft.input.options().has_steps):
            name = draft.take_name("_".join(["next", *words_of(goal)]))
            sections["targets"] = {name: {"feature": goal, "shift": 1}}
        lanes = 16 if rows >= 10_000 else 4 if rows >= 100 else 1
        sections["windows"] = {"batch_size": lanes, "time_depth": 32 if rows >= 1000 else 4}
        yield "# If the rows are a sequence in this order, uncomment these lines for windows of it."
        ending = "If they are independent, leave out the windows, and split `by: row`."
    yield from (f"# {key}: {flow(value)}" for key, value in sections.items())
    yield f"# {ending}"
