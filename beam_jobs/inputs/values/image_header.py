"""An image's size from its first bytes, so that limits hold before anything is decoded."""

import struct

_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 1, 6: 4}  # by colour type
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def is_image(head: bytes) -> bool:
    return head.startswith((b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")) or (
        head.startswith(b"BM") and head[6:10] == bytes(4)
    )


def image_shape(data: bytes) -> tuple[int, int, int] | None:
    """Height, width and channels; None if `data` does not begin as an image does."""
    if not is_image(data):
        return None
    try:
        if data.startswith(b"\x89PNG"):
            width, height, _, colour = struct.unpack_from(">IIBB", data, 16)
            return height, width, _PNG_CHANNELS.get(colour, 3)
        if data.startswith(b"GIF"):
            width, height = struct.unpack_from("<HH", data, 6)
            return height, width, 3
        if data.startswith(b"BM"):
            width, height, _, bits = struct.unpack_from("<iiHH", data, 18)
            return abs(height), abs(width), {8: 1, 32: 4}.get(bits, 3)
        return _jpeg_shape(data)
    except struct.error:
        return None


def _jpeg_shape(data: bytes) -> tuple[int, int, int] | None:
    position = 2
    while (position := data.find(b"\xff", position)) >= 0:
        marker, length = struct.unpack_from(">BH", data, position + 1)
        if marker in _JPEG_FRAMES:
            height, width, components = struct.unpack_from(">HHB", data, position + 5)
            return height, width, 1 if components == 1 else 3
        has_no_length = marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD8
        position += 1 if has_no_length else 2 + length
    return None
