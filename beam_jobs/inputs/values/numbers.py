"""Numbers and flags from text or from any other numeric type, never rounded into another value."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.scalars import INTEGER_RANGES, parse_number
from beam_jobs.inputs.raw import Spelling, is_text
from beam_jobs.inputs.values.cells import (
    Parsed,
    Problems,
    cast_or_none,
    is_present,
    mask,
    tidy,
    to_numpy,
    without,
    without_words,
)
from beam_jobs.inputs.values.rounding import Rounding
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
EITHER_MARK = re.compile(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
_SPACES = "' \u00a0\u202f\u2009\u2019"
_USUAL_MISSING = ("NA", "N/A", "null", "NULL", "None", "")
_WORD = "is not a number; if it means missing, list it in `input.missing_values` and set `fill`"
_WITH_UNIT = (
    "is not a plain number; write it in the digits 0-9 with any minus in front, and without a "
    "unit, % or brackets; or read it as text with `dtype: string`"
)
THOUSANDS = (
    "may be a number of thousands, though the file's decimal mark makes it a small one; set "
    "`input.decimal`, or write it without the mark"
)
_TRUE = ("true", "t", "yes", "y", "on")
_FALSE = ("false", "f", "no", "n", "off")


def _canonical(text: pa.Array, spelling: Spelling) -> Parsed:
    """Tidy text in the one spelling that Arrow reads; null where it is no number."""
    original = text
    if spelling.may_group_by_points:
        text = without(text, mask(pc.match_substring_regex(text, EITHER_MARK.pattern)))
        text = pc.replace_substring_regex(text, r"^([-+]?\d*),(\d+)$", r"\1.\2")
    elif spelling.decimal != "," and cast_or_none(text, pa.float64()) is not None:
        return Parsed(text, [])
    point, group = (",", ".") if spelling.decimal == "," else (".", ",")
    groups = _SPACES + group
    text = pc.replace_substring(text, "\u2212", "-")
    is_grouped = mask(
        pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}([{groups}]\d{{3}})+([{point}]\d*)?$")
    )
    if spelling.decimal is None:
        is_grouped = is_grouped & ~mask(pc.match_substring_regex(text, EITHER_MARK.pattern))
    if is_grouped.any():
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, f"[{groups}]", ""), text)
    if point == ",":
        text = pc.replace_substring(without(text, pc.match_substring(text, ".")), ",", ".")
    is_number = mask(pc.match_substring_regex(text, _NUMBER))
    bad = is_present(original) & ~is_number
    if not bad.any():
        return Parsed(text, [])
    text = without(text, bad)
    for word, digit in (("true", "1"), ("false", "0")):
        is_word = mask(pc.equal(original, word))
        text, bad = pc.if_else(is_word, pa.scalar(digit, text.type), text), bad & ~is_word
    has_mark = mask(pc.match_substring_regex(original, r"^[-+]?[\d.,]*\d[.,]\d+(e[-+]?\d+)?$"))
    has_digits = mask(pc.match_substring_regex(original, r"^[^#]*\pN"))  # not #DIV/0!
    mark = f"the decimal mark {spelling.decimal!r}" if spelling.decimal else "a known decimal mark"
    problems = [
        (bad & has_mark, f"is not a number with {mark}; see `input.decimal`"),
        (bad & has_digits, _WITH_UNIT),
        (bad, _WORD),
    ]
    return Parsed(text, problems)


def _as_numbers(values: pa.Array, spelling: Spelling) -> tuple[pa.Array, Spelling]:
    """The values as text, integers or floats, and their spelling.

    Only what was text all along has a decimal mark of its own.
    """
    kind = values.type
    if is_text(kind):
        return values, spelling
    if pa.types.is_decimal(kind):
        values = values.cast(pa.large_string())
    elif pa.types.is_boolean(kind) or pa.types.is_null(kind):
        values = values.cast(pa.int64())
    elif not pa.types.is_integer(kind) and not pa.types.is_floating(kind):
        raise pa.ArrowNotImplementedError(f"{kind} is not a number")
    return values, Spelling(".", spelling.missing_values)


def _drop_sentinels(values: pa.Array, spelling: Spelling) -> pa.Array:
    """A missing value of -999 also stands for -999.0."""
    point = spelling.decimal or "."
    for text in spelling.missing_values:
        number = parse_number(text.replace(point, "."))
        if number is None:
            continue
        if pa.types.is_floating(values.type):
            with np.errstate(over="ignore"):
                found = to_numpy(values) == float(number)
        else:
            found = (to_numpy(values) == int(number)) & (number == int(number))
        values = without(values, found)
    return values


def _plain_floats(text: pa.Array, spelling: Spelling) -> pa.Array | None:
    """Parses floats quickly; None if the text needs tidying beyond the commonest missing values."""
    if any(parse_number(value) is None for value in spelling.missing_values):
        text = without_words(text, spelling.missing_values)
    if spelling.decimal == "," or spelling.may_group_by_points:
        codes, offsets = flat_bytes(text)
        if (codes == ord(".")).any() or (not spelling.decimal and (codes == ord(",")).any()):
            return None
        points = from_flat_bytes(codes + (codes == ord(",")) * np.uint8(2), offsets)
        text = without(points, text.is_null()) if text.null_count else points
    floats = cast_or_none(text, pa.float64())
    return (
        cast_or_none(without_words(text, _USUAL_MISSING), pa.float64())
        if floats is None
        else floats
    )


def parse_floats(values: pa.Array, spelling: Spelling) -> Parsed:
    """Parses values as float64, or leaves them float32 if they already are. NaN is missing."""
    values, spelling = _as_numbers(values, spelling)
    problems: Problems = []
    text = values if is_text(values.type) else None
    if text is not None and (values := _plain_floats(text, spelling)) is None:
        text, problems = _canonical(tidy(text, spelling), spelling)
        values = text.cast(pa.float64())
    values = _drop_sentinels(values, spelling)
    if not pa.types.is_floating(values.type):
        return Parsed(values.cast(pa.float64(), safe=False), problems)
    if not np.isfinite(numbers := to_numpy(values)).all():
        values = without(values, np.isnan(numbers))
        if text is not None:
            has_digits = mask(pc.match_substring_regex(text, r"\d"))
            problems.append((np.isinf(numbers) & has_digits, "is too large for a float"))
    return Parsed(values, problems)


def parse_integers(values: pa.Array, dtype: str, spelling: Spelling) -> Parsed:
    values, spelling = _as_numbers(values, spelling)
    low, high = INTEGER_RANGES[dtype][0], INTEGER_RANGES[dtype][-1]
    outside = f"is outside the range of {dtype}, {low} to {high}"
    problems: Problems = []
    if is_text(values.type):
        values, problems = _integers_of_text(values, spelling, outside)
    values = _drop_sentinels(values, spelling)
    if pa.types.is_integer(values.type) and (same := cast_or_none(values, dtype)) is not None:
        return Parsed(same, problems)
    numbers, present = to_numpy(values), is_present(values)
    if numbers.dtype.kind == "f":
        present = present & ~np.isnan(numbers)
        problems.append((present & (numbers != np.floor(numbers)), "is not a whole number"))
        is_outside = (numbers < float(low)) | (numbers >= float(high + 1))
    else:
        is_outside = (numbers < low) | (numbers > high)
    problems.append((is_outside, outside))
    with np.errstate(invalid="ignore"):
        result = numbers.astype(dtype)
    return Parsed(pa.array(result, mask=None if present.all() else ~present), problems)


def may_be_thousands(cells: pa.Array, spelling: Spelling, dtype: str) -> np.ndarray:
    """The cells such as 2,000 that the decimal mark of other columns would make 2.

    That is in doubt among whole numbers without a mark, and with a comma in any integer column.
    """
    mark, is_integer = spelling.decimal or ".", dtype in INTEGER_RANGES
    nothing = np.zeros(len(cells), bool)
    if not spelling.is_decimal_found or not is_text(cells.type) or not (is_integer or mark == ","):
        return nothing
    if not pc.ends_with(cells, f"{mark}000").true_count:
        return nothing
    is_grouped = mask(pc.match_substring_regex(cells, rf"^ *[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"))
    has_fractions = (mask(pc.match_substring(cells, mark)) & ~is_grouped).any()
    has_bare = pc.match_substring_regex(cells, r"^ *[-+]?[1-9]\d*$").true_count
    if has_fractions or not (has_bare or (is_integer and mark == ",")):
        return nothing
    return is_grouped & mask(pc.ends_with(cells, "000"))


def _plain_integers(text: pa.Array) -> pa.Array | None:
    # Arrow would read 0x10 as sixteen.
    return (
        cast_or_none(text, pa.int64()) if flat_bytes(text)[0].max(initial=0) <= ord("9") else None
    )


def _integers_of_text(text: pa.Array, spelling: Spelling, outside: str) -> Parsed:
    if (integers := _plain_integers(text)) is not None:
        return Parsed(integers, [])
    text, problems = _canonical(tidy(text, spelling), spelling)
    if (integers := _plain_integers(text)) is not None:
        return Parsed(integers, problems)
    text = pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    is_plain = mask(pc.match_substring_regex(text, r"^-?(\d{1,18}|[1-8]\d{18})$"))
    numbers = to_numpy(without(text, ~is_plain).cast(pa.int64())).copy()
    is_fraction, is_large = np.zeros((2, len(text)), bool)
    others = np.flatnonzero(is_present(text) & ~is_plain)  # rare; only Decimal is exact for them
    for place, digits in zip(others, text.take(others).to_pylist(), strict=True):
        number = parse_number(digits)
        if abs(float(digits)) > 2**64 or number and not -(2**63) <= number < 2**63:
            is_large[place] = True
        elif number is None or number != int(number):
            is_fraction[place] = True
        else:
            numbers[place] = int(number)
    problems += [(is_fraction, "is not a whole number"), (is_large, outside)]
    return Parsed(pa.array(numbers, mask=~is_present(text)), problems)


def parse_flags(values: pa.Array, spelling: Spelling) -> Parsed:
    if pa.types.is_boolean(values.type):
        return Parsed(values, [])
    if is_text(values.type):
        values = tidy(values, spelling)
        for words, digit in ((_TRUE, "1"), (_FALSE, "0")):
            is_word = pc.is_in(values, pa.array(words, values.type))
            values = pc.if_else(is_word, pa.scalar(digit, values.type), values)
    floats = parse_floats(values, spelling)
    bad = ~np.isin(to_numpy(floats.values), (0, 1)) | floats.is_bad
    return Parsed(pc.equal(floats.values, 1), [(bad, "is not true or false, yes or no, 1 or 0")])


def parse_exact(values: pa.Array, spelling: Spelling) -> Parsed:
    """Parses values as `exact` pairs, with a null for each value that is missing."""
    floats, problems = parse_floats(values, spelling)
    values, spelling = _as_numbers(values, spelling)
    problems.append((np.isinf(to_numpy(floats)), "is infinite"))
    if pa.types.is_integer(values.type):
        numbers = to_numpy(values)
        pairs = exact.from_integers(numbers if numbers.itemsize == 8 else numbers.astype(np.int64))
    elif is_text(values.type) and (pc.max(pc.binary_length(values)).as_py() or 0) > 15:
        pairs = exact.from_text(_canonical(tidy(values, spelling), spelling).values)
    else:
        pairs = exact.from_floats(to_numpy(floats))
    return Parsed(pairs_with_nulls(pairs, is_present(floats)), problems)


def pairs_with_nulls(pairs: np.ndarray, present: np.ndarray) -> pa.Array:
    nulls = None if present.all() else pa.array(~present)
    return pa.FixedSizeListArray.from_arrays(pa.array(pairs.reshape(-1)), 2, mask=nulls)


def collapses(values: pa.Array) -> bool:
    """Whether a job would refuse these values as float32."""
    wide = to_numpy(values.drop_null()).astype(np.float64)
    wide = wide[np.abs(wide) < np.finfo(np.float32).max]
    return bool(len(wide)) and Rounding.of("", "", wide, wide.astype(np.float32)).is_visible()
