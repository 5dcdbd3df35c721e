"""What all typing of values shares: text, missing values and the report of what is wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.raw import Raw, Spelling, is_bytes, is_text
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

# Where a number, a flag or a time is expected, in any case. In text they are ordinary values.
_MISSING_WORDS = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none")
MISSING = (*_MISSING_WORDS, "\\n", "-", "--", "\u2013", "\u2014", "?", ".")


Problems = list[tuple[np.ndarray, str]]  # which values are bad, and why


class Parsed(NamedTuple):
    values: pa.Array  # null where missing
    problems: Problems

    @property
    def is_bad(self) -> np.ndarray:
        none = np.zeros(len(self.values), bool)
        return np.logical_or.reduce([none, *(flags for flags, _ in self.problems)])


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow flags as a NumPy mask, in which a null counts as false."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def is_present(values: pa.Array) -> np.ndarray:
    return mask(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def to_numpy(values: pa.Array) -> np.ndarray:
    """An Arrow array as NumPy, with zeros for nulls."""
    filled = values.fill_null(pa.scalar(0).cast(values.type)) if values.null_count else values
    return filled.to_numpy(zero_copy_only=False)


def cast_or_none(values: pa.Array, kind: pa.DataType | str) -> pa.Array | None:
    """The values cast to `kind`; None if any value does not convert."""
    try:
        # A failing cast costs far more per value than one that works, so try a few first.
        if len(values) > 1024:
            values[:256].cast(kind)
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None


def without(values: pa.Array, unwanted: np.ndarray | pa.Array) -> pa.Array:
    return pc.if_else(unwanted, pa.scalar(None, values.type), values)


def without_words(text: pa.Array, words: Sequence[str]) -> pa.Array:
    if not words:
        return text
    return without(text, pc.is_in(text, pa.array(words, pa.string()).cast(text.type)))


def lengths_of(lists: pa.Array) -> np.ndarray:
    return to_numpy(pc.list_value_length(lists)).astype(np.int64, copy=False)


def cells_of(raw: Raw, name: str) -> pa.Array:
    """The cells of a raw column, or nulls if the rows do not have it."""
    return plain(raw.columns[name]) if name in raw.columns else pa.nulls(raw.rows)


def plain(values: pa.Array) -> pa.Array:
    """`values` without the wrappers that only concern storage."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary_decode())
    if kind == pa.uuid():
        return _spell_uuids(values.storage)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_fixed_size_binary(kind) or kind in (pa.string_view(), pa.binary_view()):
        return values.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    return values.cast(pa.float32()) if kind == pa.float16() else values


def _spell_uuids(ids: pa.Array) -> pa.Array:
    digits = np.frombuffer(flat_bytes(ids.fill_null(bytes(16)))[0].tobytes().hex().encode(), "u1")
    codes = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    text = from_flat_bytes(codes.reshape(-1), np.arange(len(ids) + 1) * 36)
    return without(text.cast(pa.large_string()), ids.is_null())


def as_text(values: pa.Array) -> pa.Array:
    """Values spelled out, in one way for a whole number or a time whatever its type or unit.

    >>> as_text(pa.array([12345678901.0, 0.5, np.nan])).to_pylist()
    ['12345678901', '0.5', None]
    """
    kind = values.type
    if is_text(kind):
        return values
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    text = values.cast(pa.large_string())
    if pa.types.is_floating(kind):
        numbers = to_numpy(values)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63) & is_present(values)
        wholes = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(text.type)
        return without(pc.if_else(is_whole, wholes, text), np.isnan(numbers))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_decimal(kind):
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)(Z?)$", r"\1\2")
    return (
        pc.replace_substring_regex(text, " 00:00:00$", "") if pa.types.is_timestamp(kind) else text
    )


def invalid_utf8(text: pa.Array) -> np.ndarray | None:
    """A mask of the values that are not valid UTF-8; None if all are valid."""
    try:
        text.cast(pa.large_string())
    except pa.ArrowInvalid:
        tail = r"[\x80-\xbf]"
        valid = (
            rf"^([\x00-\x7f]|[\xc2-\xdf]{tail}|(\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]"
            rf"{tail}){tail}|(\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3]{tail}){tail}{tail})*$"
        )
        return mask(pc.invert(pc.match_substring_regex(text, valid)))
    return None


def tidy(text: pa.Array, spelling: Spelling) -> pa.Array:
    """Text that stands for a number, flag or time: trimmed, in lower case, and null if missing."""
    if is_bytes(text.type) and (invalid := invalid_utf8(text)) is not None:
        text = pc.if_else(invalid, pa.scalar("\ufffd".encode(), text.type), text)
    text = text.cast(pa.large_string())
    if flat_bytes(text)[0].max(initial=0) < 0x80:
        text = pc.ascii_trim_whitespace(text)
    else:
        text = pc.utf8_trim(pc.utf8_trim_whitespace(text), "\ufeff\u200b\u200e")
    text = without_words(text, [value.strip() for value in spelling.missing_values])
    return without_words(pc.ascii_lower(text), MISSING)


def parse_text(values: pa.Array, spelling: Spelling) -> Parsed:
    problems = []
    if not is_text(values.type):
        values = as_text(values)
    elif spelling.keeps_broken_text and (invalid := invalid_utf8(values)) is not None:
        problems.append((invalid, "is not UTF-8 text; see `input.encoding`"))
    return Parsed(without_words(values.cast(pa.large_binary()), spelling.missing_values), problems)
