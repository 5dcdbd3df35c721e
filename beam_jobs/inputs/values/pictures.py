"""Images, in a column or in the files that it names, as pixels."""

import contextlib
import functools
import itertools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import limits, storage
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.image_header import Header, read_header, usual_shape

_LOOKED_AT = 64
_LONGEST_PATH = 1024
_BYTES_AT_ONCE = 16 * limits.MIB


class BadImage(Exception):
    """Why a cell gives no image."""


def read_file(path: str) -> bytes:
    try:
        with storage.open_file(path) as file:
            if file.seek(0, os.SEEK_END) > limits.INPUT_RECORD_BYTES:
                limit = limits.INPUT_RECORD_BYTES // limits.MIB
                raise BadImage(f"the file is larger than the limit of {limit} MiB")
            file.seek(0)
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        raise BadImage(f"there is no file {path!r}") from None
    except PermissionError as error:
        raise JobError(f"Cannot read the input file {path}: {error.strerror}") from None


def _resolve(name: bytes, above: str, folders: list[str]) -> str:
    """Where `name` leads from the folder `above`, through any links, if that is below `folders`."""
    text = os.fsdecode(name).replace("\\", "/")
    if "\0" in text or len(text) > _LONGEST_PATH:
        raise BadImage("is no path; `decode: image` reads an image from the cell itself")
    path = _real(posixpath.join(above, text) if storage.is_local(text) else text)
    if not any(path.startswith(storage.join(folder, "")) for folder in folders):
        raise BadImage(f"leads to {path!r}, which is outside the input's folder {folders[0]}")
    if storage.is_local(path) and not os.path.isfile(path):
        raise BadImage(f"there is no file {path!r}")
    return path


def _real(path: str) -> str:
    if storage.is_local(path):
        return os.path.realpath(path)
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}"


def _places(column: Column, files: pa.Array | None) -> Iterator[tuple[str, list[str]]]:
    """For each row: the folder that its paths start from, and those that they may not leave."""
    folders = list(map(_real, column.folders))
    if files is None:
        return itertools.repeat(("", folders))
    return ((posixpath.dirname(os.fsdecode(file)), folders) for file in files.to_pylist())


def named_paths(column: Column, cells: pa.Array, files: pa.Array | None) -> Iterator[str]:
    for cell, place in zip(cells.to_pylist(), _places(column, files), strict=False):
        with contextlib.suppress(BadImage):
            yield _resolve(cell, *place)


def read_images(
    column: Column, cells: pa.Array, files: pa.Array | None
) -> Iterator[tuple[bytes, Header] | BadImage]:
    for cell, place in zip(cells.to_pylist(), _places(column, files), strict=False):
        try:
            if cell and column.decode == "image_file":
                cell = read_file(_resolve(cell, *place))
            yield cell, _header(cell)
        except BadImage as problem:
            yield problem


def _header(image: bytes | None) -> Header:
    if not image:
        raise BadImage("is empty, not an image")
    header = read_header(image)
    if header is None:
        is_path = image[-5:].lower().endswith((b".png", b".jpg", b".jpeg"))
        advice = "; `decode: image_file` follows a path" if is_path else ""
        raise BadImage(f"is not a PNG or JPEG image{advice}")
    if not header.is_decodable:
        raise BadImage("is a compressed or 16-bit BMP; save it as PNG")
    height, width, _ = header.shape
    if not 0 < height * width <= limits.IMAGE_PIXELS:
        raise BadImage(f"is {height} x {width} pixels; the limit is {limits.IMAGE_PIXELS:,} in all")
    return header


def settle(column: Column, batches: Iterable[tuple[pa.Array, pa.Array | None]]) -> Column:
    """The shape and the depth, from batches of cells with the files that they are in."""
    headers: list[Header] = []
    problem = None
    for cells, files in itertools.islice(batches, _LOOKED_AT):
        most = _LOOKED_AT if column.decode == "image_file" else None
        for image in read_images(column, cells[:most], files):
            if isinstance(image, BadImage):
                problem = problem or image
            else:
                headers.append(image[1])
        if len(headers) >= _LOOKED_AT:
            break
    is_deep = any(header.is_deep for header in headers) and column.dtype not in ("uint8", "bool")
    if is_deep and column.is_unit_scaled:
        raise JobError(
            f"{column.setting}: `scale: unit` divides by 255, but these images have 16 bits. "
            "Use `scale: min_max`, or no scale."
        )
    if is_deep or column.dtype == "uint16":
        column = replace(column, packed_dtype="uint16")
    if column.shape is not None:
        return column
    if not headers:
        cause = f" The first row: {problem}." if problem else ""
        raise DataError(
            f"{column.setting}: the column {column.source_names[0]!r} gives no PNG or JPEG image."
            + cause
        )
    return replace(column, shape=usual_shape(headers), is_shape_sampled=True)


def _misfit(column: Column, header: Header) -> str | None:
    (height, width, channels), wanted = header.shape, column.shape or ()
    if header.is_deep and column.stored_dtype != "uint16":
        return "has 16 bits to a channel; set `dtype: uint16`"
    if column.is_shape_sampled and wanted[2] == 1 and channels > 1:
        return "is in colour, but the sampled images are grey; set `shape` with its channels"
    if not column.resize and (height, width) != wanted[:2]:
        return (
            f"is {height} x {width} pixels, not {wanted[0]} x {wanted[1]}; "
            "set `shape` and `resize: true`"
        )
    return None


@functools.cache
def _decoder(dtype: str, shape: tuple[int, ...], resize: bool) -> Callable[[Any], Any]:
    import tensorflow as tf

    from beam_jobs.transforms.encodings import decoding

    return tf.function(
        lambda encoded: decoding.decode(encoded, "image", dtype, shape, resize),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def _decode(column: Column, images: dict[int, bytes], pixels: np.ndarray) -> list[int]:
    """Fills those rows of `pixels` in one call, and halves them to find the damaged ones."""
    import tensorflow as tf

    rows, decode = list(images), _decoder(column.stored_dtype, column.shape or (), column.resize)
    try:
        pixels[rows] = np.reshape(decode(tf.constant([*images.values()])), (len(rows), -1))
        return []
    except tf.errors.InvalidArgumentError:
        if len(rows) == 1:
            return rows
    halves = ({row: images[row] for row in half} for half in (rows[::2], rows[1::2]))
    return [row for half in halves for row in _decode(column, half, pixels)]


def unpack(
    column: Column, cells: pa.Array, files: pa.Array | None, findings: Findings
) -> np.ndarray:
    """`[rows, column.size]` pixels."""
    pixels = np.zeros((len(cells), column.size), column.stored_dtype)
    held: dict[int, bytes] = {}
    held_bytes = 0

    def reject(row: int, reason: str) -> None:
        shown = cells[row] if column.decode == "image_file" else files[row] if files else None
        size = f"{len(cells[row].as_py() or b'')} bytes"
        findings.add(row, Fault(column.source_names[0], shown or size, reason))

    for row, image in enumerate(read_images(column, cells, files)):
        if isinstance(image, BadImage):
            reject(row, str(image))
        elif problem := _misfit(column, image[1]):
            reject(row, problem)
        elif not findings.is_bad[row]:
            held[row] = image[0]
            held_bytes += len(image[0])
        if held and (held_bytes > _BYTES_AT_ONCE or row == len(cells) - 1):
            for damaged in _decode(column, held, pixels):
                reject(damaged, "is a cut or damaged image")
            held, held_bytes = {}, 0
    return pixels
