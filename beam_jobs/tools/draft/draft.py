"""A job in the making: its features' names, and its trial on the input."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from beam_jobs.config.job import RESERVED_NAMES
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs import InputFile, Sample
from beam_jobs.tools.draft.guess import Guess, InputKeys
from beam_jobs.tools.draft.series import Arrangement
from beam_jobs.tools.draft.trial import Trial, job_of, read_as
from transforms.features.specs import flag_name

_MOST_BAD = 0.1  # a column that spoils more of the rows costs more than it brings
_SPARE_BAD = 0.01  # allowed for among rows that were not read
_LONGEST_NAME = 100


class Names:
    """Hands out names that neither the output nor the serving model can confuse."""

    def __init__(self) -> None:
        self._taken = {*RESERVED_NAMES, "series_id", "self"}

    def take(self, wish: str) -> str:
        stem = wish[:_LONGEST_NAME] or "unnamed"
        name, number = stem, 1
        while self._taken & (spellings := {re.sub(r"\W", "_", n) for n in (name, flag_name(name))}):
            number += 1
            name = f"{stem}_{number}"
        self._taken |= spellings
        return name


@dataclass
class Draft:
    input: InputKeys
    sample: Sample
    arrangement: Arrangement
    guesses: dict[str, Guess] = field(default_factory=dict)  # by feature name
    names: Names = field(default_factory=Names)
    bad_rows: float = 0
    bad_rows_remark: str = ""
    has_bad_rows: bool = False

    def add(self, guess: Guess) -> None:
        name = self.names.take(guess.column)
        if name != guess.column:
            guess.settings = {"from": guess.column} | guess.settings
        self.guesses[name] = guess
        self.input.values |= guess.input
        if words := [*self.input.values.get("missing_values", ()), *guess.missing_words]:
            self.input.set("missing_values", list(dict.fromkeys(words)))

    @property
    def kept(self) -> dict[str, Guess]:
        return {name: guess for name, guess in self.guesses.items() if guess.is_kept}

    def job(self) -> dict[str, Any]:
        features = {name: guess.settings for name, guess in self.kept.items()}
        limit = {"bad_rows": {"max": self.bad_rows}} if self.bad_rows else {}
        return {"input": self.input.values, "features": features, **limit}

    def try_out(self, files: Sequence[InputFile]) -> None:
        """Reads the input as the job would, well past the sample, and mends what fails."""
        images = [g for g in self.kept.values() if g.settings.get("decode") == "image"]
        while True:
            self._ensure_a_feature()
            try:
                trial = self._read(files)
            except (JobError, DataError) as error:
                blamed = [n for n in self.kept if str(error).startswith(f"features.{n}: ")]
                if not blamed or not self._give_up(blamed[0], str(error).split(": ", 1)[1]):
                    raise
                continue
            if trial.has_total:
                self.input.set("total_row", "skip", "the last row is a total; `keep` makes it data")
                continue
            limit = trial.rows * (0.5 if images else _MOST_BAD)  # which are files of their own
            spoilers = {n: trial.rejected[g.column] for n, g in self.kept.items()}
            worst = max(spoilers, key=spoilers.__getitem__)
            reason = f"{spoilers[worst]:,} of {trial.rows:,} rows do not fit these settings"
            if spoilers[worst] <= limit or not self._give_up(worst, reason):
                break
        if trial.rejected.total() > limit:
            raise DataError(
                f"{trial.rejected.total():,} of {trial.rows:,} rows cannot be read, such as "
                f"{trial.example}. The input seems to be {self._appearance(trial)}."
            )
        self._allow_bad_rows(trial, images)

    def _appearance(self, trial: Trial) -> str:
        if "header" in self.sample.reader.keys and trial.rejected[None]:
            return (
                "text whose lines have unequal numbers of fields, such as a log, a report or "
                "several tables. `input.format: text` reads it as text"
            )
        return f"{self.sample.reader.name} that is damaged, or whose rows are of several kinds"

    def _ensure_a_feature(self) -> None:
        if not self.kept:
            guess = next(iter(self.guesses.values()))
            source = {key: value for key, value in guess.settings.items() if key == "from"}
            guess.settings, guess.is_kept = source | {"dtype": "string"}, True
            guess.remark += "; kept as text, since a job needs a feature"

    def _give_up(self, name: str, reason: str) -> bool:
        guess = self.guesses[name]
        if guess.settings.get("dtype") == "string":
            return False
        guess.keys = None
        guess.left_out(reason)
        return True

    def _read(self, files: Sequence[InputFile]) -> Trial:
        features = {}
        for name, guess in self.kept.items():
            features[name] = guess.settings
            if guess.settings.get("decode") == "image":  # decoding would import TensorFlow
                features[name] = {"from": guess.column, "dtype": "string"}
        return read_as(job_of({"input": self.input.values, "features": features}), files)

    def _allow_bad_rows(self, trial: Trial, images: Sequence[Guess]) -> None:
        seen = trial.rejected.total()
        unreadable = sum(guess.unreadable for guess in images)
        remarks = (
            [f"{seen:,} of {trial.rows:,} rows are bad, such as {trial.example}"] if seen else []
        )
        self.bad_rows, self.has_bad_rows = seen, bool(seen)
        if not trial.is_whole:
            share = _SPARE_BAD + 2 * (seen / trial.rows + unreadable)
            self.bad_rows = min(math.ceil(share * 100) / 100, 0.99)
            remarks.append("not all rows were read")
        elif images:
            self.bad_rows += math.ceil((_SPARE_BAD + unreadable) * trial.rows)
            remarks.append("an image may turn out to be damaged")
        self.bad_rows_remark = "; ".join(remarks)
