"""The `sequence` that the sampled rows seem to have, from how they are arranged."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.tools.init.guess import Guess, is_named_as_identifier, words_of

SERIES_WORDS = {"episode", "series", "session", "trajectory", "sequence", "game", "run", "trial"}
_TIME_WORDS = {"t", "ts", "time", "timestamp", "date"}
_ORDER_WORDS = {*_TIME_WORDS, "step", "timestep", "frame", "tick", "ply"}
_START_WORDS = {"start", "starts", "first", "reset"}
_CANDIDATES = 8
_FEWEST_STEPS = 3  # in the mean series


@dataclass(frozen=True)
class Arrangement:
    sequence: dict[str, Any]
    lengths: np.ndarray  # of the sampled series
    is_timed: bool = False

    @property
    def has_series(self) -> bool:
        return bool(self.sequence.keys() - {"order_by"})


def find_arrangement(
    guesses: Sequence[Guess], files: np.ndarray, are_episodes: bool
) -> Arrangement:
    """`files` numbers each row's file; `are_episodes` says that each file looks like a series."""
    keyed = [guess for guess in guesses if guess.keys is not None]
    clock = [guess for guess in keyed if guess.kind == "clock"][:1]
    orders = [[guess, *clock] for guess in keyed if guess.kind == "time"] or [clock] * len(clock)
    orders += ([g] for g in keyed if g.kind == "number" and _ORDER_WORDS & set(words_of(g.column)))
    names = sorted(filter(_may_name_series, keyed), key=lambda guess: not _is_named(guess))
    per_file = {"series_per_file": True} if are_episodes else {}
    for order in orders[:_CANDIDATES]:
        moments, by_order = _codes(order), {"order_by": [guess.column for guess in order]}
        is_timed = order[0].kind != "number" or words_of(order[0].column)[-1] in _TIME_WORDS
        others = [guess for guess in names[:_CANDIDATES] if guess not in order]
        if keys := not are_episodes and _series_keys(others, order):
            by_keys = {"series_by": [guess.column for guess in keys]}
            return Arrangement(by_keys | by_order, np.bincount(_codes(keys)), is_timed)
        if _is_unique(moments) and not are_episodes:
            return Arrangement(_starts(keyed) | by_order, np.array([len(files)]), is_timed)
        if _is_unique(files * len(files) + moments):
            return Arrangement({"series_per_file": True} | by_order, np.bincount(files), is_timed)
    if sequence := per_file or _starts(keyed):
        return Arrangement(sequence, np.bincount(files))
    by_order = {"order_by": [guess.column for guess in orders[0]]} if orders else {}
    for guess in names:
        if SERIES_WORDS & set(words_of(guess.column)) and _is_grouped([guess]):
            return Arrangement(
                {"series_by": [guess.column]} | by_order, np.bincount(_codes([guess]))
            )
    return Arrangement(by_order, np.array([len(files)]))


def _series_keys(names: list[Guess], order: list[Guess]) -> list[Guess] | None:
    """Rows that stand together are a series, unless each of its times comes once for every key."""
    choices = [list(keys) for count in (1, 2) for keys in itertools.combinations(names, count)]
    distinct = [k for k in choices if _is_long(k) and _is_unique(_codes([*k, *order]))]
    if _is_unique(_codes(order)):  # any key would tell such rows apart
        distinct = []
    for guess in filter(lambda guess: _is_grouped([guess]), names):
        if [guess] in distinct or _is_named(guess):
            return next((keys for keys in distinct if guess in keys), [guess])
    return next(iter(distinct), None)


def _starts(guesses: Sequence[Guess]) -> dict[str, Any]:
    for guess in guesses:
        is_flag = guess.kind == "flag" or guess.kind == "number" and not guess.settings.get("scale")
        if is_flag and _START_WORDS & set(words_of(guess.column)) and _codes([guess]).max() == 1:
            return {"starts_when": guess.column}
    return {}


def _codes(guesses: Sequence[Guess]) -> np.ndarray:
    """A number for each row's values, counting up in the order that they appear."""
    codes = 0
    for guess in guesses:
        keys: pa.Array = guess.keys
        both = codes * len(keys) + keys.dictionary_encode().indices.to_numpy().astype(np.int64)
        codes = pa.array(both).dictionary_encode().indices.to_numpy().astype(np.int64)
    return np.asarray(codes)


def _is_unique(codes: np.ndarray) -> bool:
    return len(pa.array(codes).unique()) > 0.99 * len(codes)


def _is_named(guess: Guess) -> bool:
    return is_named_as_identifier(guess.column) or bool(SERIES_WORDS & set(words_of(guess.column)))


def _may_name_series(guess: Guess) -> bool:
    is_key = guess.kind == "category" or guess.kind == "number" and _is_named(guess)
    return is_key and _is_long([guess])


def _is_long(keys: Sequence[Guess]) -> bool:
    codes = _codes(keys)
    return bool(1 < codes.max() + 1 <= len(codes) / _FEWEST_STEPS)


def _is_grouped(keys: Sequence[Guess]) -> bool:
    """Whether equal values stand together."""
    return bool((np.diff(_codes(keys)) >= 0).all())
