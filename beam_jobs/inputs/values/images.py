"""Images, in a column or in the files that it names, as pixels."""

import contextlib
import functools
import io
import itertools
import os
import posixpath
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_jobs import limits, storage
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.batch import Findings

_LOOKED_AT = 64
_LONGEST_PATH = 1024
_BYTES_AT_ONCE = 16 * limits.MIB
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_PNG_HEADER_BYTES = 33
_EXIF = re.compile(rb"(?:Exif\0\0|eXIf)(II\*\0|MM\0\*)")
_EXIF_BYTES = 1 << 18
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    shape: tuple[int, int, int]  # height, width and channels
    is_deep: bool  # 16 bits to a channel
    is_decodable: bool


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
    return replace(column, shape=usual_shape(headers), is_shape_found=True)


def _misfit(column: Column, header: Header) -> str | None:
    (height, width, channels), wanted = header.shape, column.shape or ()
    if header.is_deep and column.stored_dtype != "uint16":
        return "has 16 bits to a channel; set `dtype: uint16`"
    if column.is_shape_found and wanted[2] == 1 and channels > 1:
        return "is in colour, but the first images are grey; set `shape` with its channels"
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


def is_image(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or (head.startswith(b"BM") and head[6:10] == bytes(4))


def usual_shape(headers: Sequence[Header]) -> tuple[int, ...]:
    """The commonest size. Images of mixed channels become RGB."""
    ((size, _),) = Counter(header.shape[:2] for header in headers).most_common(1)
    channels = {header.shape[2] for header in headers}
    return (*size, channels.pop() if len(channels) == 1 else 3)


def read_header(data: bytes) -> Header | None:
    """An image's header, read before decoding so that limits hold; None if `data` is no image."""
    if data.startswith(b"\x89PNG"):
        header = _png_header(data[:_PNG_HEADER_BYTES])
    else:
        header = _parse(data) if is_image(data) else None
    if header and 5 <= _orientation(data) <= 8:  # it is shown on its side
        height, width, channels = header.shape
        return header._replace(shape=(width, height, channels))
    return header


def _orientation(data: bytes) -> int:
    """An image's EXIF orientation, found as the graph that decodes it finds it; 1 is upright."""
    found = _EXIF.search(data, 0, _EXIF_BYTES)
    if not found or data.startswith((b"BM", b"GIF")):
        return 1
    tiff, order = data[found.start(1) : _EXIF_BYTES], "<" if found[1][:1] == b"I" else ">"
    with contextlib.suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        for entry in range(*struct.unpack_from(f"{order}H", tiff, start)):
            tag, value = struct.unpack_from(f"{order}H6xH", tiff, start + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                return int(value)
    return 1


@functools.lru_cache(64)
def _png_header(start: bytes) -> Header | None:
    """The header of a PNG, from its first bytes alone.

    The chunks that follow say nothing of the size, and Pillow refuses some harmless ones.
    """
    return _parse(start + b"\0\0\0\0IDAT")


def _parse(data: bytes) -> Header | None:
    # Not `Image.open`, which has a limit of its own on the size and would not tell the size.
    from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

    opener = {
        b"\x89": PngImagePlugin.PngImageFile,
        b"\xff": JpegImagePlugin.JpegImageFile,
        b"G": GifImagePlugin.GifImageFile,
        b"B": BmpImagePlugin.BmpImageFile,
    }[data[:1]]
    try:
        image = opener(io.BytesIO(data))
        codec, _, _, layout = image.tile[0]
    except (SyntaxError, OSError, ValueError, IndexError, Image.DecompressionBombError):
        return None
    # How pixels are stored, such as "RGB", "LA;16B" or "BGRX". A GIF's always come as RGB.
    stored = "P" if codec == "gif" else str(layout[0] if isinstance(layout, tuple) else layout)
    bands = stored.partition(";")[0]
    channels = 1 if bands in ("1", "L", "LA", "I") else 4 if "A" in bands else 3
    is_decodable = codec != "bmp_rle" and not stored.startswith("BGR;")
    return Header((image.height, image.width, channels), stored.endswith(";16B"), is_decodable)
