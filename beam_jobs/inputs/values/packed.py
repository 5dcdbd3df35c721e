"""Bytes that hold numbers: little-endian values, or an image."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import to_numpy
from beam_jobs.inputs.values.image_header import image_shape
from transforms.arrays.text import flat_bytes


def unpack_raw(column: Column, packed: pa.Array, findings: Findings) -> np.ndarray:
    """`[rows, column.size]` values."""
    dtype = np.dtype("uint8" if column.stored_dtype == "bool" else column.stored_dtype)
    expected = column.size * dtype.itemsize
    lengths = to_numpy(pc.binary_length(packed))
    fits = lengths == expected
    reason = f"is not the {expected} bytes of {column.size} {dtype} values; see `shape` and `dtype`"
    source = column.source_names[0]
    findings.add_all(~fits, lambda row: Fault(source, f"{lengths[row]} bytes", reason))
    if fits.all():
        data = flat_bytes(packed)[0]
    else:
        data = np.zeros((len(packed), expected), np.uint8)
        data[fits] = flat_bytes(packed.filter(fits))[0].reshape(-1, expected)
    values = np.require(data.reshape(-1).view(dtype), requirements="A").reshape(-1, column.size)
    if dtype.kind == "f":
        bad = ~np.isfinite(values) if column.must_be_finite else np.isnan(values)
        findings.add_all(
            np.asarray(bad.any(axis=1)),
            lambda row: Fault(source, values[row][bad[row]][0], "is not a finite number"),
        )
    return values != 0 if column.stored_dtype == "bool" else values


@functools.cache
def _decoder(shape: tuple[int, ...], resize: bool) -> Callable[[list[bytes]], np.ndarray | None]:
    """Decodes some images in one call, or gives None if one of them is damaged."""
    import tensorflow as tf

    from transforms.features.decoding import decode_image

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def decode_all(encoded: Any) -> Any:
        return tf.map_fn(
            lambda one: decode_image(one, shape, resize),
            encoded,
            fn_output_signature=tf.TensorSpec(shape, tf.uint8),
            parallel_iterations=1,  # each holds a whole image before it is resized
        )

    def decode(images: list[bytes]) -> np.ndarray | None:
        try:
            return np.asarray(decode_all(tf.constant(images)))
        except tf.errors.InvalidArgumentError:
            return None

    return decode


def _header_problem(column: Column, image: bytes | None) -> str | None:
    if not image:
        return "is empty, not an image"
    found = image_shape(image)
    if found is None:
        return "is not a PNG or JPEG image"
    height, width = found[:2]
    if height * width > limits.IMAGE_PIXELS:
        return f"is {height} x {width} pixels; the limit is {limits.IMAGE_PIXELS:,} in all"
    wanted = (column.shape or ())[:2]
    if column.is_shape_sampled and (column.shape or ())[2] == 1 and found[2] > 1:
        return "is in colour, but the sampled images are grey; set `shape` with its channels"
    if not column.resize and (height, width) != wanted:
        return (
            f"is {height} x {width} pixels, not {wanted[0]} x {wanted[1]}; "
            "set `shape` and `resize: true`"
        )
    return None


def decode_images(
    column: Column, packed: pa.Array, paths: pa.Array | None, findings: Findings
) -> np.ndarray:
    """`[rows, column.size]` pixels."""
    images = packed.to_pylist()
    pixels = np.zeros((len(images), column.size), np.uint8)

    def reject(row: int, reason: str) -> None:
        shown = f"{len(images[row] or b'')} bytes" if paths is None else paths[row]
        findings.add(row, Fault(column.source_names[0], shown, reason))

    def decode(rows: list[int]) -> None:
        decoded = _decoder(column.shape or (), column.resize)([images[row] for row in rows])
        if decoded is not None:
            pixels[rows] = decoded.reshape(len(rows), -1)
        elif len(rows) == 1:
            reject(rows[0], "is a cut or damaged image")
        else:
            decode(rows[: len(rows) // 2])
            decode(rows[len(rows) // 2 :])

    for row, image in enumerate(images):
        if problem := _header_problem(column, image):
            reject(row, problem)
    if sound := np.flatnonzero(~findings.is_bad).tolist():
        decode(sound)
    return pixels
