"""A job in the making, and the trial that reads the input with it and mends what fails."""

import itertools
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from beam_jobs import inputs
from beam_jobs.config import Job, read_job
from beam_jobs.config.job import RESERVED_NAMES
from beam_jobs.errors import DataError, InputError
from beam_jobs.inputs import ReadTask
from beam_jobs.inputs.values.cells import tidy
from beam_jobs.tools.init.guess import Guess
from beam_jobs.tools.init.opening import Opened
from beam_jobs.tools.init.panels import Arrangement
from beam_jobs.transforms.encodings.specs import flag_name

_LONGEST_NAME = 100
_SECONDS = 2.0
_MOST_BAD = 0.1  # a column that spoils more of the rows costs more than it brings
_MOST_BAD_IMAGES = 0.5  # which are files of their own


@dataclass
class Trial:
    """The bad rows among those that were read."""

    rows: int = 0  # of the source
    missing: Counter[str | None] = field(default_factory=Counter)  # by column
    misfits: Counter[str | None] = field(default_factory=Counter)  # likewise
    example: str = ""  # without its value, which may be of an unused column

    @property
    def bad(self) -> int:
        return self.missing.total() + self.misfits.total()


@dataclass
class Draft:
    opened: Opened
    arrangement: Arrangement
    guesses: dict[str, Guess] = field(default_factory=dict)  # by feature name
    trial: Trial = field(default_factory=Trial)
    _taken: set[str] = field(default_factory=lambda: {*RESERVED_NAMES, "series_id", "self"})

    def take_name(self, wish: str) -> str:
        """Reserves a name that neither the output nor the serving model confuses with another."""
        stem = wish[:_LONGEST_NAME] or "unnamed"
        name, number = stem, 1
        while self._taken & (spellings := {re.sub(r"\W", "_", n) for n in (name, flag_name(name))}):
            number += 1
            name = f"{stem}_{number}"
        self._taken |= spellings
        return name

    def add(self, guess: Guess) -> None:
        name, keys = self.take_name(guess.column), self.opened.keys
        if name != guess.column:
            guess.settings = {"from": guess.column} | guess.settings
        self.guesses[name] = guess
        if not guess.is_kept and guess not in self.arrangement.order:
            return
        for key, value in guess.input.items():
            if key not in keys.values or guess in self.arrangement.order:
                keys.set(key, value, "a guess from the times' offsets" * (key == "timezone"))
        if words := [*keys.values.get("missing_values", ()), *guess.missing_words]:
            keys.set("missing_values", list(dict.fromkeys(words)))

    @property
    def kept(self) -> dict[str, Guess]:
        return {name: guess for name, guess in self.guesses.items() if guess.is_kept}

    def job(self) -> dict[str, Any]:
        return {
            "input": self.opened.keys.values,
            "features": {name: guess.feature for name, guess in self.kept.items()},
            "sequence": self.arrangement.sequence.values,
        }


def job_of(sections: dict[str, Any]) -> Job:
    """A trial job of these sections, with an output that holds no input, and room for bad rows."""
    return read_job(sections | {"output": "/beam-jobs-has-no-output", "bad_rows": {"max": 0.99}})


def try_out(draft: Draft) -> None:
    """Tries the draft on rows well past the head, and mends it.

    It fills what is missing there, and leaves out what does not fit.
    """
    has_images = any(guess.is_image for guess in draft.kept.values())
    while True:
        try:
            draft.trial = trial = _read(draft)
        except InputError as error:
            order = draft.arrangement.sequence.values.get("order_by", [None])
            if error.key == "sequence.order_by" and isinstance(order[0], str) and error.guess:
                order[0] = {"column": order[0], "dtype": "int64"}  # numbers that resemble dates
                continue
            blamed = draft.kept.get((error.key or "").removeprefix("features."))
            if not blamed or blamed.settings.get("dtype") == "string":
                raise
            blamed.left_out("the input does not fit these settings")
            continue
        limit = trial.rows * (_MOST_BAD_IMAGES if has_images else _MOST_BAD)
        kept = draft.kept.values()
        worst = max(kept, key=lambda guess: trial.misfits[guess.column])
        if late := [g for g in kept if trial.missing[g.column] and g.fill and not g.has_missing]:
            for guess in late:
                guess.has_missing = True
        elif trial.misfits[worst.column] > limit and worst.settings.get("dtype") != "string":
            worst.left_out(f"{trial.misfits[worst.column]:,} of {trial.rows:,} rows do not fit")
        else:
            break
    if trial.misfits.total() > limit:
        reader = draft.opened.head.reader
        seems = f"{reader.name} that is damaged, or whose rows are of several kinds"
        if "header" in reader.keys and trial.misfits[None]:
            seems = (
                "text whose lines have unequal numbers of fields, such as a log, a report or "
                "several tables. `input.format: text` reads it as text"
            )
        raise DataError(
            f"{trial.bad:,} of {trial.rows:,} rows cannot be read, such as {trial.example}. The "
            f"input seems to be {seems}."
        )


def _read(draft: Draft) -> Trial:
    if not draft.kept:
        guess = next(iter(draft.guesses.values()))
        own = {key: value for key, value in guess.settings.items() if key == "from"}
        guess.settings, guess.fill, guess.is_kept = own | {"dtype": "string"}, {}, True
        guess.remark += "; kept as text, since a job needs a feature"
    # Images are left unread, since decoding them would import TensorFlow.
    features = {name: guess.feature for name, guess in draft.kept.items() if not guess.is_image}
    if not features:
        return Trial()
    job = job_of(draft.job() | {"features": features})
    source = inputs.open_source(job, draft.opened.files)
    files, trial = draft.opened.files, Trial()
    deadline = time.process_time() + _SECONDS
    tasks = (
        ReadTask((group[0].number, 0), group[0].split, group, sum(file.size for file in group))
        for group in inputs.group_files(files)
    )
    for batch in itertools.chain.from_iterable(inputs.read_task(source, task) for task in tasks):
        trial.rows += 0 if batch.continues else len(batch.files)
        values = tidy(batch.bad["value"].combine_chunks(), draft.opened.head.spelling)
        for bad, value in zip(batch.bad.to_pylist(), values.to_pylist(), strict=True):
            column = bad["column"]
            (trial.missing if column and not value else trial.misfits)[column] += 1
            place = files[batch.files[bad["index"]]].path + f", column {column!r}" * bool(column)
            trial.example = trial.example or f"{place}: {bad['reason']}"
        if time.process_time() > deadline:
            break
    return trial
