"""Columns of bytes: images, or packed numbers."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.inputs.values.cells import invalid_utf8
from beam_jobs.inputs.values.image_header import image_shape
from beam_jobs.tools.draft.guess import Guess, is_named_as_identifier

_LOOKED_AT = 200


def is_binary(cells: pa.Array) -> bool:
    """Zeros are valid UTF-8, but no text."""
    has_controls = pc.match_substring_regex(cells, r"[\x00-\x08]").true_count
    return invalid_utf8(cells) is not None or 2 * has_controls > len(cells) - cells.null_count


def guess_bytes(name: str, cells: pa.Array, is_whole: bool) -> Guess:
    values = cells.cast(pa.large_binary()).to_pylist()
    present = [value for value in values if value]
    found = (image_shape(value) for value in present)
    shapes = [s for s in found if s and 0 < s[0] * s[1] <= limits.IMAGE_PIXELS]
    if 2 * len(shapes) > len(present):
        guess = _images(name, shapes, is_whole)
        guess.unreadable = len(values) - len(shapes)
        return guess
    lengths = Counter(map(len, present))
    if len(lengths) != 1:
        return Guess(name, {"dtype": "string"}, "").left_out("bytes of varying length")
    (length,) = lengths
    dtype = _packed_dtype(b"".join(present[:_LOOKED_AT]), length)
    settings = {"decode": "raw", "dtype": dtype, "shape": [length // np.dtype(dtype).itemsize]}
    guess = Guess(name, settings, f"{length:,} raw bytes; the dtype and the shape are a guess")
    return guess.left_out("an identifier") if is_named_as_identifier(name) else guess


def _images(name: str, shapes: list[tuple[int, int, int]], is_whole: bool) -> Guess:
    sizes, channels = Counter(shape[:2] for shape in shapes), {shape[2] for shape in shapes}
    ((size, _),) = sizes.most_common(1)
    shape = [*size, channels.pop() if len(channels) == 1 else 3]
    settings: dict[str, Any] = {"decode": "image", "dtype": "uint8", "shape": shape}
    if len(sizes) > 1 or not is_whole:
        settings["resize"] = True
    return Guess(name, settings, f"the commonest of {len(sizes):,} sizes" * (len(sizes) > 1))


def _packed_dtype(data: bytes, length: int) -> str:
    """Bytes read as the wrong kind of float have absurd exponents."""
    for dtype in ("float32", "float64"):
        if length % np.dtype(dtype).itemsize == 0:
            values = np.frombuffer(data, dtype)
            sizes = np.abs(values[values != 0])
            if len(sizes) and ((sizes > 1e-12) & (sizes < 1e12)).mean() > 0.98:
                return dtype
    return "uint8"
