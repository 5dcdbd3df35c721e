"""Bytes to numbers, as graph code. The reader and the serving model share it."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from beam_jobs.transforms.encodings.specs import TENSOR_TYPES

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8"
_EXIF_BYTES = 1 << 18  # how far into a file its EXIF data is sought
_ORIENTATION_TAG = 0x0112


def decode(
    packed: tf.Tensor, kind: str, dtype: str, shape: tuple[int, ...], resize: bool = False
) -> tf.Tensor:
    """`[batch]` strings to `[batch, *shape]`. An `image_file` comes as the file's content."""
    if kind == "raw":
        return decode_raw(packed, dtype, shape)

    def each(decode_one: Callable[..., tf.Tensor]) -> tf.Tensor:
        return tf.map_fn(
            tf.autograph.experimental.do_not_convert(decode_one),
            packed,
            fn_output_signature=tf.TensorSpec(shape, dtype),
            parallel_iterations=1,  # each holds a whole image before it is resized
        )

    if kind == "tensor":
        return each(lambda one: _decode_tensor(one, dtype, shape))
    channels = shape[2] if len(shape) == 3 else 1
    # Telling the odd images apart one by one would double the time for small ordinary ones.
    start = tf.strings.substr(packed, 0, 25) + bytes(25)
    is_png = tf.strings.substr(start, 0, 4) == _PNG
    is_ordinary = is_png & (tf.strings.substr(start, 24, 1) == b"\x08")
    is_ordinary |= (tf.strings.substr(start, 0, 2) == _JPEG) & (channels == 3)
    is_ordinary &= _exif(packed) == b""

    def ordinary(one: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.io.decode_image(one, channels, expand_animations=False), dtype)

    return tf.cond(
        tf.reduce_all(is_ordinary),
        lambda: each(lambda one: _fitted(ordinary(one), shape, resize)),
        lambda: each(lambda one: _fitted(_any_image(one, channels, dtype), shape, resize)),
    )


def decode_raw(packed: tf.Tensor, dtype: str, shape: tuple[int, ...]) -> tf.Tensor:
    expected = math.prod(shape) * tf.as_dtype(dtype).size
    lengths = tf.strings.length(packed)
    message = f"A raw value must be {expected} bytes long, not"
    check = tf.debugging.Assert(tf.reduce_all(lengths == expected), [message, lengths])
    with tf.control_dependencies([check]):
        return tf.reshape(tf.io.decode_raw(packed, dtype), [-1, *shape])


def _decode_tensor(packed: tf.Tensor, dtype: str, shape: tuple[int, ...]) -> tf.Tensor:
    """Decodes one serialized tensor to `dtype` and `shape`.

    A tensor can be parsed only as its own type, whose number is its second byte.
    """

    def parse(own: str) -> tf.Tensor:
        values = tf.io.parse_tensor(packed, own)
        found = tf.shape(values)
        fits = tf.cond(
            tf.size(found) == len(shape),
            lambda: tf.reduce_all(found == tf.constant(shape, tf.int32)),
            lambda: tf.size(values) == math.prod(shape),
        )
        check = tf.debugging.Assert(fits, [f"A tensor must have the shape {shape}, not", found])
        with tf.control_dependencies([check]):
            return tf.reshape(tf.cast(values, dtype), shape)

    is_own = tf.constant(list(TENSOR_TYPES)) == _number(packed, 1, tf.uint8)
    parsers = [functools.partial(parse, own) for own in TENSOR_TYPES.values()]
    return tf.switch_case(tf.argmax(is_own, output_type=tf.int32), parsers)


def _any_image(encoded: tf.Tensor, channels: int, dtype: str) -> tf.Tensor:
    """One image of any format, to uint8 or uint16 pixels as a viewer shows them."""
    pixels = tf.cond(
        tf.strings.substr(encoded, 0, 4) == _PNG,
        lambda: _png(encoded, channels, dtype),
        lambda: tf.cast(_with_channels(_other_image(encoded, channels), channels), dtype),
    )
    exif = _exif(encoded)
    return tf.cond(exif == b"", lambda: pixels, lambda: _upright(pixels, _orientation(exif)))


def _exif(encoded: tf.Tensor) -> tf.Tensor:
    """The bytes of a JPEG or PNG from where its EXIF data begins; empty if it has none."""
    start = tf.strings.substr(encoded, 0, _EXIF_BYTES)
    # In RE2, \C is any byte.
    exif = r"(?:Exif\x00\x00|eXIf)((?:II\*\x00|MM\x00\*)\C*)"
    has_exif = tf.strings.regex_full_match(start, rf"\C*{exif}")
    has_exif &= ~tf.strings.regex_full_match(tf.strings.substr(start, 0, 2), "BM|GI")
    return tf.strings.regex_replace(tf.where(has_exif, start, b""), rf"^\C*?{exif}", r"\1")


def _orientation(exif: tf.Tensor) -> tf.Tensor:
    """The orientation in EXIF data; 0 if it has none.

    It lies in the first directory of TIFF data, whose entries take 12 bytes each.
    """
    data = tf.cast(tf.io.decode_raw(exif, tf.uint8), tf.int64)
    size = tf.size(data, tf.int64)
    data = tf.pad(data, [[0, 1]])  # what lies past the end reads as 0

    def number(at: tf.Tensor, length: int) -> tf.Tensor:
        places = tf.minimum(tf.expand_dims(at, -1) + tf.range(length, dtype=tf.int64), size)
        weights = tf.constant([256**place for place in range(length)], tf.int64)
        weights = tf.where(data[0] == ord("I"), weights, tf.reverse(weights, [0]))
        return tf.reduce_sum(tf.gather(data, places) * weights, -1)

    directory = number(tf.constant(4, tf.int64), 4)
    entries = directory + 2 + 12 * tf.range(number(directory, 2))
    values = tf.boolean_mask(number(entries + 8, 2), number(entries, 2) == _ORIENTATION_TAG)
    return tf.reduce_sum(values[:1])


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(tf.constant(orientations, tf.int64) == orientation)

    pixels.set_shape([None, None, None])
    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    flips = [is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)]
    return tf.reverse(turned, tf.where(flips)[:, 0])


def _fitted(pixels: tf.Tensor, shape: tuple[int, ...], resize: bool) -> tf.Tensor:
    pixels.set_shape([None, None, shape[2] if len(shape) == 3 else 1])
    if resize:
        # A depth between a near and a far surface is neither.
        method = "bilinear" if pixels.dtype == tf.uint8 else "nearest"
        scaled = tf.image.resize(tf.cast(pixels, tf.float32), shape[:2], method, antialias=True)
        pixels = tf.saturate_cast(tf.round(scaled), pixels.dtype)
    size = tf.shape(pixels)[:2]
    message = f"An image must be {shape[0]} x {shape[1]} pixels, not"
    check = tf.debugging.Assert(tf.reduce_all(size == shape[:2]), [message, size])
    with tf.control_dependencies([check]):
        return tf.reshape(pixels, shape)


def _number(data: tf.Tensor, position: int, dtype: tf.DType) -> tf.Tensor:
    field = tf.strings.substr(data, position, dtype.size)
    return tf.cast(tf.io.decode_raw(field, dtype)[0], tf.int32)


def _png(encoded: tf.Tensor, channels: int, dtype: str) -> tf.Tensor:
    bits = _number(encoded, 24, tf.uint8)

    def narrow() -> tf.Tensor:
        if channels != 4:
            return tf.io.decode_png(encoded, channels)
        # With fewer than 8 bits, TensorFlow would make an opaque pixel almost transparent.
        return tf.cond(
            bits < 8,
            lambda: _with_channels(tf.io.decode_png(encoded, 0), 4),
            lambda: tf.io.decode_png(encoded, 4),
        )

    if dtype == "uint8":
        check = tf.debugging.Assert(bits < 16, ["An image must have 8 bits a channel, not 16"])
        with tf.control_dependencies([check]):
            return narrow()
    return tf.cond(
        bits == 16,
        lambda: tf.io.decode_png(encoded, channels, tf.uint16),
        lambda: tf.cast(narrow(), tf.uint16),
    )


def _other_image(encoded: tf.Tensor, channels: int) -> tf.Tensor:
    """Decodes an image with its own channels, unless the decoder itself makes `channels`."""

    def jpeg() -> tf.Tensor:
        if channels > 1:
            return tf.io.decode_jpeg(encoded, 3)
        return tf.cond(
            tf.io.extract_jpeg_shape(encoded)[2] > 3,
            lambda: tf.io.decode_jpeg(encoded, 3),
            lambda: tf.io.decode_jpeg(encoded, 1),
        )

    def bmp() -> tf.Tensor:
        bits = _number(encoded, 28, tf.uint16)
        kinds = [
            (bits <= 8, lambda: _palette_bmp(encoded)),
            (bits == 32, lambda: _wide_bmp(encoded)),
        ]
        return tf.case(kinds, plain)

    def plain() -> tf.Tensor:
        return tf.io.decode_image(encoded, expand_animations=False)

    start = tf.strings.substr(encoded, 0, 2)
    return tf.cond(start == _JPEG, jpeg, lambda: tf.cond(start == b"BM", bmp, plain))


def _palette_bmp(encoded: tf.Tensor) -> tf.Tensor:
    """Decodes a BMP with a palette to its colours, where TensorFlow would give the indices.

    Rows are padded to 4 bytes, and mostly run upwards.
    """
    start, header, width, height = (_number(encoded, at, tf.int32) for at in (10, 14, 18, 22))
    bits, data = _number(encoded, 28, tf.uint16), tf.io.decode_raw(encoded, tf.uint8)
    rows, row_bytes = tf.abs(height), (width * bits + 31) // 32 * 4
    packed = tf.reshape(data[start : start + rows * row_bytes], [rows, row_bytes])
    places = tf.range(width) * bits
    holders = tf.cast(tf.gather(packed, places // 8, axis=1), tf.int32)
    indices = tf.bitwise.right_shift(holders, 8 - bits - places % 8) % 2**bits
    palette = data[14 + header : start]
    colours = tf.gather(
        tf.reshape(palette[: tf.size(palette) // 4 * 4], [-1, 4]), [2, 1, 0], axis=1
    )
    return tf.gather(colours, tf.where(height > 0, tf.reverse(indices, [0]), indices))


def _wide_bmp(encoded: tf.Tensor) -> tf.Tensor:
    """Decodes a 32-bit BMP, which TensorFlow would take for BGRA whatever its masks say."""
    start, header, width, height = (_number(encoded, at, tf.int32) for at in (10, 14, 18, 22))
    data = tf.io.decode_raw(encoded, tf.uint8)
    stored = tf.reshape(data[start : start + tf.abs(height) * width * 4], [-1, width, 4])
    masks = tf.reshape(tf.pad(data[54:70], [[0, 16]])[:16], [4, 4])  # a channel's bytes in a row
    has_masks = (_number(encoded, 30, tf.int32) == 3) & tf.reduce_any(masks[:3] > 0)
    is_whole = tf.reduce_all(tf.sort(tf.cast(masks[:3], tf.int32)) == [0, 0, 0, 255])
    check = tf.debugging.Assert(is_whole | ~has_masks, ["A BMP must have 8 bits a channel"])
    with tf.control_dependencies([check]):
        places = tf.where(has_masks, tf.argmax(tf.cast(masks, tf.int32), 1, tf.int32), [2, 1, 0, 3])
    has_alpha = (_number(encoded, 30, tf.int32) == 3) & (header >= 56)
    has_alpha &= tf.reduce_any(masks[3] > 0) | ~has_masks
    pixels = tf.gather(stored, places[: tf.where(has_alpha, 4, 3)], axis=2)
    return tf.where(height > 0, tf.reverse(pixels, [0]), pixels)


def _with_channels(pixels: tf.Tensor, channels: int) -> tf.Tensor:
    """Grey or RGB, with alpha or without, as 1, 3 or 4 channels."""
    own = tf.shape(pixels)[2]

    def convert() -> tf.Tensor:
        rgb = tf.gather(pixels, tf.where(own < 3, 0, [0, 1, 2]), axis=2)
        if channels == 1:
            grey = tf.tensordot(tf.cast(rgb, tf.float32), [[0.299], [0.587], [0.114]], 1)
            return tf.saturate_cast(tf.round(grey), tf.uint8)
        alpha = tf.where(own % 2 == 0, pixels[..., -1:], tf.constant(255, tf.uint8))
        return rgb if channels == 3 else tf.concat([rgb, alpha], 2)

    return tf.cond(own == channels, lambda: pixels, convert)
