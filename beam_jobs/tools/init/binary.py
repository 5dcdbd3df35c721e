"""Columns of images or of their paths, of tensors, and of packed numbers."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.input import Input
from beam_jobs.inputs import Column, Head
from beam_jobs.inputs.files import IMAGE_SUFFIXES, input_folders
from beam_jobs.inputs.raw import is_text
from beam_jobs.inputs.values.cells import invalid_utf8, to_numpy
from beam_jobs.inputs.values.images import BadImage, read_images, usual_shape
from beam_jobs.inputs.values.tensors import tensor_form
from beam_jobs.tools.init.guess import Guess, is_named_as_identifier, unusable

_LOOKED_AT = 200
_WIDER = {"int8": "int32", "int16": "int32", "uint32": "int64", "float16": "float32"}


def is_binary(cells: pa.Array) -> bool:
    """Whether the cells are bytes rather than text. Zeros are valid UTF-8, but no text."""
    has_controls = pc.match_substring_regex(cells, r"[\x00-\x08]").true_count
    return invalid_utf8(cells) is not None or 2 * has_controls > len(cells) - cells.null_count


def guess_bytes(name: str, cells: pa.Array, is_whole: bool) -> Guess:
    if guess := _images(Column(name, (), "uint8", "", decode="image"), cells, None, is_whole):
        return guess
    present = list(filter(None, cells.cast(pa.large_binary()).to_pylist()))
    if len(forms := set(map(tensor_form, present[:_LOOKED_AT]))) == 1 and (form := forms.pop()):
        settings: dict[str, Any] = {"decode": "tensor", "dtype": _WIDER.get(form[0], form[0])}
        shape = {"shape": list(form[1])} if form[1] else {}
        return Guess(name, settings | shape, "a serialized tensor")
    if len(lengths := set(map(len, present))) != 1:
        return unusable(name, "bytes of varying length")
    (length,) = lengths
    dtype = _packed_dtype(b"".join(present[:_LOOKED_AT]), length)
    settings = {"decode": "raw", "dtype": dtype, "shape": [length // np.dtype(dtype).itemsize]}
    guess = Guess(name, settings, f"{length:,} raw bytes; the dtype and the shape are a guess")
    return guess.left_out("an identifier") if is_named_as_identifier(name) else guess


def guess_listed_images(name: str, cells: pa.Array, is_whole: bool) -> Guess | None:
    """Recognises arrays of bytes that each hold an image file, as robots' recordings do."""
    if cells.type.value_type != pa.uint8():
        return None
    some = cells[:: len(cells) // _LOOKED_AT + 1].drop_null()
    files = pa.array([to_numpy(row.values).tobytes() for row in some], pa.large_binary())
    column = Column(name, (), "uint8", "", decode="image")
    return _images(column, files, None, is_whole and len(some) == len(cells))


def guess_image_files(guess: Guess, head: Head, options: Input, path: str) -> Guess | None:
    """Recognises a column whose cells in the first file, at `path`, name images that exist."""
    if head.reader.is_row_per_file or not is_text(guess.cells.type):
        return None
    own = guess.cells[: int((head.files == 0).sum())]
    some, pattern = own[:: len(own) // _LOOKED_AT + 1], f"(?i)({'|'.join(IMAGE_SUFFIXES)})$"
    if not pc.match_substring_regex(some, pattern).true_count:
        return None
    column = Column(
        guess.column, (), "uint8", "", decode="image_file", folders=input_folders(options)
    )
    is_whole = head.is_whole and len(some) == len(guess.cells)
    return _images(column, some, pa.array([os.fsencode(path)] * len(some)), is_whole)


def _images(
    column: Column, cells: pa.Array, files: pa.Array | None, is_whole: bool
) -> Guess | None:
    """The guess for a column of images, or None unless most cells that are not empty give one."""
    images = read_images(column, cells.cast(pa.large_binary()), files)
    headers = [image[1] for image in images if not isinstance(image, BadImage)]
    if 2 * len(headers) <= np.count_nonzero(to_numpy(pc.binary_length(cells))):
        return None
    dtype = "uint16" if any(header.is_deep for header in headers) else "uint8"
    settings = {"decode": column.decode, "dtype": dtype, "shape": list(usual_shape(headers))}
    sizes = len({header.shape[:2] for header in headers})
    resize = {"resize": True} if sizes > 1 or not is_whole else {}
    remarks = [f"the commonest of {sizes:,} sizes"] * (sizes > 1)
    remarks += [f"{len(cells) - len(headers):,} cannot be read"] * (len(headers) < len(cells))
    return Guess(column.name, settings | resize, "; ".join(remarks), cells=cells)


def _packed_dtype(data: bytes, length: int) -> str:
    """The likeliest dtype of packed numbers. The wrong kind of float shows absurd exponents."""
    for dtype in ("float32", "float64"):
        if length % np.dtype(dtype).itemsize == 0:
            values = np.frombuffer(data, dtype)
            sizes = np.abs(values[values != 0])
            if len(sizes) and ((sizes > 1e-12) & (sizes < 1e12)).mean() > 0.98:
                return dtype
    return "uint8"
