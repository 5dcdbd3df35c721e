"""A job in the making, and its features' names."""

import re
from dataclasses import dataclass, field
from typing import Any

from beam_jobs.config.job import RESERVED_NAMES
from beam_jobs.inputs import Sample
from beam_jobs.tools.init.guess import Guess, InputKeys
from beam_jobs.tools.init.series import Arrangement
from beam_jobs.transforms.encodings.specs import flag_name

_LONGEST_NAME = 100


@dataclass
class Draft:
    input: InputKeys
    sample: Sample
    arrangement: Arrangement
    guesses: dict[str, Guess] = field(default_factory=dict)  # by feature name
    bad_rows: float = 0
    bad_rows_remark: str = ""
    has_bad_rows: bool = False
    _taken: set[str] = field(default_factory=lambda: {*RESERVED_NAMES, "series_id", "self"})

    def take_name(self, wish: str) -> str:
        """One that neither the output nor the serving model can confuse with another."""
        stem = wish[:_LONGEST_NAME] or "unnamed"
        name, number = stem, 1
        while self._taken & (spellings := {re.sub(r"\W", "_", n) for n in (name, flag_name(name))}):
            number += 1
            name = f"{stem}_{number}"
        self._taken |= spellings
        return name

    def add(self, guess: Guess) -> None:
        name = self.take_name(guess.column)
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
