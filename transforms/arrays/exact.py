"""Numbers and times that compare at full precision, whatever type they came in.

Each is a pair of float64: the nearest float, and what is left over. Pairs compare like the numbers
do, to about 31 digits, so one form serves 64-bit integers, long decimals and nanosecond times.
2**60 + 1 is (2.0**60, 1.0). A time is its microseconds since 1970.
"""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.text import flat_bytes

TYPE = pa.list_(pa.float64(), 2)
DAY = 86_400 * 10**6

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PLAIN = r"^[-+]?(?P<whole>\d{0,36})(?:\.(?P<fraction>\d*))?$"
_SAFE_LENGTH = 15  # a float64 tells apart all decimals of this many digits
_WHOLE = 2.0**53  # from here on a float64 skips integers


def from_floats(values: np.ndarray) -> np.ndarray:
    pairs = np.zeros((len(values), 2))
    pairs[:, 0] = values + 0.0  # -0.0 becomes 0.0
    return pairs


def from_integers(values: np.ndarray) -> np.ndarray:
    """The exact form of int64 or uint64 values."""
    pairs = from_floats(values.astype(np.float64))
    if len(values) and np.abs(pairs[:, 0]).max() >= _WHOLE:
        low = values & 0xFFFFFFFF
        pairs[:, 1] = ((values - low).astype(np.float64) - pairs[:, 0]) + low
    return pairs


def from_decimal(number: Decimal | int) -> np.ndarray:
    """One pair, equal to what `from_text` makes of the same number."""
    return from_text(pa.array([format(Decimal(number), "f")]))[0]


def from_text(text: pa.Array) -> np.ndarray:
    """Parses decimal text. What is null or no finite number becomes NaN."""
    text = text.cast(pa.large_binary())
    try:
        if not text.null_count and not _may_be_hex(text):
            return from_integers(text.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:
        pass
    text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
    pairs = from_floats(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    pairs[np.isinf(pairs[:, 0]), 0] = np.nan
    lengths = pc.binary_length(text).fill_null(0).to_numpy()
    long = np.flatnonzero((lengths > _SAFE_LENGTH) & ~np.isnan(pairs[:, 0]))
    if len(long):
        pairs[long, 1] = _left_over(text.take(long).cast(pa.string()), pairs[long, 0])
    return pairs


def _may_be_hex(text: pa.Array) -> bool:
    """Whether any text may be hexadecimal, since Arrow reads 0x10 as an integer."""
    return bool((flat_bytes(text)[0] > ord("9")).any())


def _left_over(text: pa.Array, nearest: np.ndarray) -> np.ndarray:
    """What the digits say beyond `nearest`; zero where `nearest` prints as those very digits."""
    parts = pc.extract_regex(text, _PLAIN)
    is_plain = parts.is_valid().to_numpy(zero_copy_only=False)
    wide = pa.decimal256(60, 0)
    size = np.where(is_plain, np.abs(nearest), 0)
    whole = pc.binary_join_element_wise("0", parts.field("whole").fill_null(""), "").cast(wide)
    beyond = pc.subtract(whole, pa.array(np.floor(size)).cast(wide)).cast(pa.float64()).to_numpy()
    digits = parts.field("fraction").fill_null("")
    fraction = pc.binary_join_element_wise("0.", digits, "0", "").cast(pa.float64()).to_numpy()
    left = (beyond + (fraction - size % 1)) * np.sign(nearest)
    # 1700000000.100000 must equal the short spelling of the same number, which has no remainder.
    significant = pc.utf8_trim(pc.replace_substring(text, ".", ""), "+-0")
    is_short = (pc.binary_length(significant).to_numpy() <= _SAFE_LENGTH) & (size < _WHOLE)
    return np.where(is_plain & ~is_short, left, 0) + 0.0


def to_arrow(pairs: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(pairs.reshape(-1)), 2)


def from_arrow(column: pa.Array) -> np.ndarray:
    return column.flatten().to_numpy().reshape(-1, 2)


def add(pairs: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Adds amounts to exact pairs.

    >>> add(from_integers(np.array([2**60])), np.array([1.0])).tolist() == [[2.0**60, 1.0]]
    True
    """
    rest = pairs[:, 1] + amounts
    nearest = pairs[:, 0] + rest
    taken = nearest - pairs[:, 0]
    return np.stack([nearest, (pairs[:, 0] - (nearest - taken)) + (rest - taken)], axis=1)


def steps(pairs: np.ndarray) -> np.ndarray:
    """The difference from each value to the next."""
    return np.diff(pairs[:, 0]) + np.diff(pairs[:, 1])


def rounding(pairs: np.ndarray, is_float32: bool = False) -> np.ndarray:
    """How far each value may be from the one that was meant: 0.8 - 0.7 is a hair above 0.1."""
    size = np.abs(pairs[:, 0])
    spacing = np.spacing(size.astype(np.float32) if is_float32 else size).astype(np.float64)
    # A whole number is exact, unless it is a float32 with room for the fractions around it.
    return np.where((size != np.floor(size)) | (is_float32 & (spacing < 0.01)), spacing, 0)
