"""An image's size from its first bytes, so that limits hold before anything is decoded."""

import contextlib
import functools
import io
import re
import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_PNG_HEADER_BYTES = 33
_EXIF = re.compile(rb"(?:Exif\0\0|eXIf)(II\*\0|MM\0\*)")
_EXIF_BYTES = 1 << 18
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    shape: tuple[int, int, int]  # height, width and channels
    is_deep: bool  # 16 bits to a channel
    is_decodable: bool


def is_image(head: bytes) -> bool:
    return head.startswith(_SIGNATURES) or (head.startswith(b"BM") and head[6:10] == bytes(4))


def usual_shape(headers: Sequence[Header]) -> tuple[int, ...]:
    """The commonest size. Images of mixed channels become RGB."""
    ((size, _),) = Counter(header.shape[:2] for header in headers).most_common(1)
    channels = {header.shape[2] for header in headers}
    return (*size, channels.pop() if len(channels) == 1 else 3)


def read_header(data: bytes) -> Header | None:
    """None if `data` does not begin as an image does."""
    if data.startswith(b"\x89PNG"):
        header = _png_header(data[:_PNG_HEADER_BYTES])
    else:
        header = _parse(data) if is_image(data) else None
    if header and 5 <= _orientation(data) <= 8:  # it is shown on its side
        height, width, channels = header.shape
        return header._replace(shape=(width, height, channels))
    return header


def _orientation(data: bytes) -> int:
    """EXIF's, found as the graph that decodes the image finds it; 1 is upright."""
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
    """The chunks that follow say nothing of the size, and Pillow refuses some harmless ones."""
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
