"""Columns of numbers: which type keeps them apart, and what stands in for the missing ones."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs import Head
from beam_jobs.inputs.raw import is_text
from beam_jobs.inputs.values import numbers
from beam_jobs.inputs.values.cells import is_present, to_numpy
from beam_jobs.tools.init.guess import (
    ENTITY_WORDS,
    MOST_DISTINCT,
    MOST_ONE_HOT,
    Guess,
    NumericColumn,
    is_named_as_identifier,
    stem_of,
    words_of,
)

_MOST_ODD = 0.05  # the share of values that may be something else in a column of numbers
_WORDS_FOR_MISSING = re.compile(r"(?i)\W*(missing|unknown|unk|undefined|nil|n\.?[ad]\.?)?\W*")
_LABELS = {"label", "class", "target", "action", "actions", "labels"}
_SPLITS = {"train", "test", "val", "valid", "eval"}
_TOKENS = {"token", "tokens", "ids"}
_FEWEST_PIXELS = 64
_FEWEST_STACKED = 100
_MOST_COUNTED = 1_000_000
_FLOAT32_INTEGERS = 2**24
_CODE = r"^\s*0\d+\s*$"


def read_numbers(cells: pa.Array, head: Head, width: int = 1) -> NumericColumn | None:
    """The cells as numbers, or None unless nearly all are numbers. Codes such as 042 are not."""
    try:
        floats, _ = parsed = numbers.parse_floats(cells, head.spelling)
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
        exact = numbers.parse_integers(cells.filter(present), "int64", head.spelling)
        are_integers = not exact.is_bad.any()
    return NumericColumn(values.reshape(-1, width), are_integers, cells.type, tuple(words))


def _has_codes(text: pa.Array) -> bool:
    starts_with_zero = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(pc.match_substring_regex(text.filter(starts_with_zero), _CODE).true_count)


def _joined(parts: Sequence[NumericColumn]) -> NumericColumn:
    words = tuple(dict.fromkeys(word for part in parts for word in part.missing_words))
    values = np.concatenate([part.values for part in parts], axis=1)
    return NumericColumn(
        values, all(part.are_integers for part in parts), parts[0].stored_type, words
    )


def _are_pixels(found: NumericColumn) -> bool:
    return found.are_integers and np.nanmin(found.values) >= 0 and np.nanmax(found.values) <= 255


def guess_numbers(name: str, found: NumericColumn, shape: Sequence[int]) -> Guess:
    is_missing = np.isnan(found.values)
    known = found.values[~is_missing]
    settings, reason = _typed(name, found, known, math.prod(shape))
    has_mean = np.isfinite(known).all() and not is_missing.all(axis=0).any()
    if not has_mean:
        settings.pop("scale", None)
    low, high = known.min(), known.max()
    remarks = [f"{low:.6g} to {high:.6g}" if low < high else f"always {low:.6g}", reason]
    if is_missing.any():
        remarks.append(f"{is_missing.any(axis=1).sum():,} missing")
    guess = Guess(name, settings, "; ".join(filter(None, remarks)))
    guess.has_mean = bool(has_mean)
    guess.has_missing, guess.missing_words = bool(is_missing.any()), list(found.missing_words)
    if not _is_label(name):  # whatever stood in for a label would be learned as true
        is_float = settings.get("dtype", "float32").startswith("float")
        guess.fill = {"fill": "mean" if has_mean and is_float else 0}
        guess.fill |= {} if shape or "scale" in settings else {"flag_missing": True}
    guess.distinct = distinct = len(pa.array(known[:_MOST_COUNTED]).unique())
    if shape:
        settings["shape"] = list(shape)
        return guess
    guess.kind = "number"
    if np.isfinite(found.values).all():
        guess.keys, guess.order = pa.array(known), known
    if found.are_integers and (is_named_as_identifier(name) or name.lower() in ENTITY_WORDS):
        as_codes(guess)
        if distinct > MOST_DISTINCT * min(len(known), _MOST_COUNTED):
            return guess.left_out("an identifier")
    return guess


def as_codes(guess: Guess) -> None:
    """Encodes numbers that name things as categories."""
    guess.settings, guess.remark = {"encode": "index"}, f"{guess.distinct:,} codes"
    guess.fill, guess.missing_words = {}, []


def _is_label(name: str) -> bool:
    words = words_of(name)
    last = [word for word in words if word not in _SPLITS][-1:]
    return bool(_LABELS & {*last} or last == ["y"] and _SPLITS & {*words})


def _typed(
    name: str, found: NumericColumn, known: np.ndarray, size: int
) -> tuple[dict[str, Any], str]:
    finite = known[np.isfinite(known)]
    largest = np.abs(finite).max(initial=0)
    is_float32 = found.stored_type == pa.float32()
    is_bytes = found.stored_type == pa.uint8() or size >= 64 and largest > 1
    if size > 1 and is_bytes and _are_pixels(found):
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
    if found.are_integers and _TOKENS & {*words_of(name)[-1:]}:
        return {"dtype": "int32"}, "kept as tokens; `uint16` is smaller, if all fit"
    is_vector = size > 1 and pa.types.is_floating(found.stored_type)
    if found.are_integers and _is_label(name) and not is_vector:
        return {"dtype": "int64"}, "kept as class numbers"
    if found.are_integers and finite.min() >= 0 and largest <= 1:
        return {}, ""
    return {"scale": "z_score"}, ""


def with_stacks(guesses: Sequence[Guess]) -> list[Guess]:
    """Makes one feature of each long run of numbered columns, such as an image's pixels."""
    runs = itertools.groupby(guesses, lambda guess: guess.numbers and stem_of(guess.column))
    return [guess for _, run in runs for guess in _stack(list(run))]


def _stack(run: list[Guess]) -> Iterator[Guess]:
    stacked = _stacked({guess.column: guess.numbers for guess in run if guess.numbers})
    names = list(stacked)
    for guess in run:
        if not stacked:
            yield guess
        elif guess.column not in stacked:
            remark = f"{guess.remark}; probably the label"
            yield replace(guess, settings={"dtype": "int64"}, fill={}, remark=remark)
        elif guess.column == names[0]:
            joined = _joined(list(stacked.values()))
            is_image = _are_pixels(joined)
            shape = is_image and _image_shape(len(names)) or [len(names)]
            stack = guess_numbers("pixels" if is_image else "values", joined, shape)
            stack.settings = {"from": {"first": names[0], "last": names[-1]}, **stack.settings}
            stack.remark = f"{len(names):,} columns, {stack.remark}"
            yield stack


def _stacked(run: dict[str, NumericColumn]) -> dict[str, NumericColumn]:
    if len(run) < _FEWEST_PIXELS:
        return {}
    # Without a header, a label before or after the pixels is named as they are.
    if _image_shape(len(run) - 1):
        first, *_, last = run
        label = max((last, first), key=lambda name: _label_likeness(run[name]))
        rest = {name: found for name, found in run.items() if name != label}
        if run[label].are_integers and all(map(_are_pixels, rest.values())):
            return rest
    return run if len(run) >= _FEWEST_STACKED or all(map(_are_pixels, run.values())) else {}


def _image_shape(count: int) -> list[int] | None:
    side = round(count**0.5)
    return [side, side] if side**2 == count else None


def _label_likeness(found: NumericColumn) -> float:
    """Scores how much a column looks like a label rather than a pixel.

    A corner pixel is nearly constant, or has as many values as any other pixel.
    """
    _, counts = np.unique(found.values, return_counts=True)
    return (1 - counts.max() / counts.sum()) / np.nanmax(np.abs(found.values), initial=1)
