"""The `sequence` that the sampled rows seem to have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.tools.draft.guess import Guess, is_named_as_identifier, words_of

_ORDER_WORDS = {"t", "ts", "time", "timestamp", "step", "timestep", "frame", "tick", "date", "ply"}
_SERIES_WORDS = {"episode", "series", "session", "trajectory", "sequence", "game", "run", "trial"}
_START_WORDS = {"start", "starts", "first", "reset"}
_CANDIDATES = 20
_FEWEST_STEPS = 3  # in the mean series


def suggest_sequence(guesses: Sequence[Guess]) -> dict[str, Any]:
    keyed = [guess for guess in guesses if guess.keys is not None]
    orders = [guess for guess in keyed if guess.kind == "time"]
    orders += (g for g in keyed if g.kind == "number" and _ORDER_WORDS & set(words_of(g.column)))
    names = sorted((g for g in keyed if _may_name_series(g)), key=lambda g: not _is_named(g))
    for order in orders[:_CANDIDATES]:
        moments = _codes(order)
        is_unique = _unique_share(moments) > 0.99
        for series in names[:_CANDIDATES]:
            pairs = _codes(series) * len(moments) + moments
            is_likely = not is_unique or _is_named(series) or _is_grouped(series)
            if series is not order and is_likely and _unique_share(pairs) > 0.99:
                return {"series_by": [series.column], "order_by": [order.column]}
        if is_unique:
            return _starts(keyed) | {"order_by": [order.column]}
    grouped = [
        g.column for g in names if _SERIES_WORDS & set(words_of(g.column)) and _is_grouped(g)
    ]
    by_time = [guess.column for guess in orders[:1]]
    fallback = {"order_by": by_time} if by_time else {}
    return _starts(keyed) or ({"series_by": grouped[:1]} if grouped else {}) | fallback


def _starts(guesses: Sequence[Guess]) -> dict[str, Any]:
    for guess in guesses:
        is_flag = guess.kind == "flag" or guess.kind == "number" and not guess.settings.get("scale")
        if is_flag and _START_WORDS & set(words_of(guess.column)) and _codes(guess).max() == 1:
            return {"starts_when": guess.column}
    return {}


def _codes(guess: Guess) -> np.ndarray:
    keys: pa.Array = guess.keys
    return keys.dictionary_encode().indices.to_numpy().astype(np.int64)


def _unique_share(codes: np.ndarray) -> float:
    return len(np.unique(codes)) / len(codes)


def _is_named(guess: Guess) -> bool:
    return is_named_as_identifier(guess.column) or bool(_SERIES_WORDS & set(words_of(guess.column)))


def _may_name_series(guess: Guess) -> bool:
    if guess.kind != "category" and not (guess.kind == "number" and _is_named(guess)):
        return False
    codes = _codes(guess)
    return 1 < codes.max() + 1 <= len(codes) / _FEWEST_STEPS


def _is_grouped(guess: Guess) -> bool:
    """Whether equal values stand together. Codes count up in the order that values appear."""
    return bool((np.diff(_codes(guess)) >= 0).all())
