"""Columns of bytes: images, tensors, or packed numbers."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.inputs.values.cells import invalid_utf8
from beam_jobs.inputs.values.image_header import Header, read_header
from beam_jobs.inputs.values.tensors import tensor_form
from beam_jobs.tools.draft.guess import Guess, is_named_as_identifier

_LOOKED_AT = 200
_WIDER = {"int8": "int32", "int16": "int32", "uint32": "int64", "float16": "float32"}


def is_binary(cells: pa.Array) -> bool:
    """Zeros are valid UTF-8, but no text."""
    has_controls = pc.match_substring_regex(cells, r"[\x00-\x08]").true_count
    return invalid_utf8(cells) is not None or 2 * has_controls > len(cells) - cells.null_count


def guess_bytes(name: str, cells: pa.Array, is_whole: bool) -> Guess:
    values = cells.cast(pa.large_binary()).to_pylist()
    present = [value for value in values if value]
    headers = [
        h
        for h in map(read_header, present)
        if h and 0 < math.prod(h.shape[:2]) <= limits.IMAGE_PIXELS
    ]
    if 2 * len(headers) > len(present):
        guess = _images(name, headers, is_whole)
        guess.unreadable = 1 - len(headers) / len(values)
        return guess
    if len(forms := set(map(tensor_form, present[:_LOOKED_AT]))) == 1 and (form := forms.pop()):
        settings: dict[str, Any] = {"decode": "tensor", "dtype": _WIDER.get(form[0], form[0])}
        return Guess(
            name, settings | ({"shape": list(form[1])} if form[1] else {}), "a serialized tensor"
        )
    lengths = Counter(map(len, present))
    if len(lengths) != 1:
        return Guess(name, {"dtype": "string"}, "").left_out("bytes of varying length")
    (length,) = lengths
    dtype = _packed_dtype(b"".join(present[:_LOOKED_AT]), length)
    settings = {"decode": "raw", "dtype": dtype, "shape": [length // np.dtype(dtype).itemsize]}
    guess = Guess(name, settings, f"{length:,} raw bytes; the dtype and the shape are a guess")
    return guess.left_out("an identifier") if is_named_as_identifier(name) else guess


def _images(name: str, headers: list[Header], is_whole: bool) -> Guess:
    sizes, channels = Counter(h.shape[:2] for h in headers), {h.shape[2] for h in headers}
    ((size, _),) = sizes.most_common(1)
    shape = [*size, channels.pop() if len(channels) == 1 else 3]
    dtype = "uint16" if any(header.is_deep for header in headers) else "uint8"
    settings: dict[str, Any] = {"decode": "image", "dtype": dtype, "shape": shape}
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
