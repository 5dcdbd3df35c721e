"""Columns of numbers: which type keeps them apart, and what stands in for the missing ones."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs import Sample
from beam_jobs.inputs.raw import is_text
from beam_jobs.inputs.values import numbers
from beam_jobs.inputs.values.cells import is_present, to_numpy
from beam_jobs.tools.init.guess import (
    MOST_DISTINCT,
    MOST_ONE_HOT,
    Guess,
    Numbers,
    is_named_as_identifier,
    words_of,
)

_MOST_ODD = 0.05  # the share of values that may be something else in a column of numbers
_WORDS_FOR_MISSING = re.compile(r"(?i)\W*(missing|unknown|unk|undefined|nil|n\.?[ad]\.?)?\W*")
_LABELS = {"label", "class", "target", "action", "actions", "labels"}
_SPLITS = {"train", "test", "val", "valid", "eval"}
_TOKENS = {"token", "tokens", "ids"}
_MOST_COUNTED = 100_000
_FLOAT32_INTEGERS = 2**24
_CODE = r"^\s*0\d+\s*$"


def read_numbers(cells: pa.Array, sample: Sample, width: int = 1) -> Numbers | None:
    """None unless nearly all are numbers. Codes such as 042 are not."""
    try:
        floats, _ = parsed = numbers.parse_floats(cells, sample.spelling)
    except pa.ArrowNotImplementedError:
        return None
    present = is_present(floats)
    is_odd = parsed.is_bad
    words: list[str] = []
    if is_text(cells.type):
        if _has_codes(cells):
            return None
        odd = cells.filter(is_odd).cast(pa.large_binary()).value_counts()[:MOST_ONE_HOT].to_pylist()
        counts = {each["values"].decode(errors="replace"): each["counts"] for each in odd}
        words = [word for word in counts if _WORDS_FOR_MISSING.fullmatch(word)]
        if is_odd.sum() - sum(map(counts.__getitem__, words)) > _MOST_ODD * present.sum():
            return None
    if not present.any():
        return None
    values = np.where(present, to_numpy(floats).astype(np.float64), np.nan)
    known = values[present]
    are_integers = bool((known == np.floor(known)).all())
    if are_integers and np.abs(known).max() >= 2**53:
        exact = numbers.parse_integers(cells.filter(present), "int64", sample.spelling)
        are_integers = not exact.is_bad.any()
    return Numbers(values.reshape(-1, width), are_integers, cells.type, tuple(words))


def _has_codes(text: pa.Array) -> bool:
    starts_with_zero = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(pc.match_substring_regex(text.filter(starts_with_zero), _CODE).true_count)


def join_numbers(parts: Sequence[Numbers]) -> Numbers:
    words = tuple(dict.fromkeys(word for part in parts for word in part.missing_words))
    values = np.concatenate([part.values for part in parts], axis=1)
    return Numbers(values, all(part.are_integers for part in parts), parts[0].stored_type, words)


def are_pixels(found: Numbers) -> bool:
    return found.are_integers and np.nanmin(found.values) >= 0 and np.nanmax(found.values) <= 255


def guess_numbers(name: str, found: Numbers, shape: Sequence[int], is_whole: bool) -> Guess:
    values = found.values
    is_missing = np.isnan(values)
    known = values[~is_missing]
    settings, reason = _typed(name, found, known, math.prod(shape))
    if is_missing.all(axis=0).any():  # an element without values has no mean to scale by
        settings.pop("scale", None)
    if shape:
        settings["shape"] = list(shape)
    if is_missing.any() or not is_whole:
        has_mean = "scale" in settings or settings.get("dtype") == "float64"
        is_sound = np.isfinite(known).all() and not is_missing.all(axis=0).any()
        settings["fill"] = "mean" if has_mean and is_sound else 0
        if is_missing.any() and settings["fill"] == 0 and not shape:
            settings["flag_missing"] = True
    low, high = known.min(), known.max()
    remarks = [f"{low:.6g} to {high:.6g}" if low < high else f"always {low:.6g}", reason]
    if is_missing.any():
        remarks.append(f"{is_missing.any(axis=1).sum():,} missing")
    guess = Guess(name, settings, "; ".join(filter(None, remarks)))
    guess.missing_words = list(found.missing_words)
    guess.distinct = distinct = len(np.unique(known[:_MOST_COUNTED]))
    if shape:
        return guess
    guess.kind, guess.keys = "number", None if is_missing.any() else pa.array(known)
    if found.are_integers and is_named_as_identifier(name):
        guess.settings, guess.remark = {"encode": "index"}, f"{distinct:,} codes"
        guess.missing_words = []
        if distinct > MOST_DISTINCT * min(len(known), _MOST_COUNTED):
            return guess.left_out("an identifier")
    return guess


def _typed(name: str, found: Numbers, known: np.ndarray, size: int) -> tuple[dict[str, Any], str]:
    finite = known[np.isfinite(known)]
    largest = np.abs(finite).max(initial=0)
    is_float32 = found.stored_type == pa.float32()
    is_bytes = found.stored_type == pa.uint8() or size >= 64 and largest > 1
    if size > 1 and is_bytes and are_pixels(found):
        return {"dtype": "uint8"}, "`scale: unit` gives 0 to 1, at 4 times the size"
    if found.are_integers and largest > _FLOAT32_INTEGERS and not is_float32:
        return {"dtype": "int64"}, "too many digits for float32"
    if largest > float(np.finfo(np.float32).max):
        return {"dtype": "float64"}, "too large for float32"
    is_past_int64 = largest >= 2**63 and not pa.types.is_floating(found.stored_type)
    if is_past_int64 or not is_float32 and numbers.collapses(pa.array(finite)):
        return {"dtype": "float64"}, "too many digits for float32"
    if len(finite) < len(known):
        return {}, "not scaled, as some are infinite"
    words = words_of(name)
    word = {*[word for word in words if word not in _SPLITS][-1:]}
    if found.are_integers and _TOKENS & word:
        return {"dtype": "int32"}, "kept as tokens; `uint16` is smaller, if all fit"
    if found.are_integers and (_LABELS & word or word == {"y"} and _SPLITS & {*words}):
        return {"dtype": "int64"}, "kept as class numbers"
    if found.are_integers and finite.min() >= 0 and largest <= 1:
        return {}, ""
    return {"scale": "z_score"}, ""
