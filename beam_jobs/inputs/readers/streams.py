"""A file's content as blocks of bytes, whatever its compression and text encoding."""

import bz2
import codecs
import contextlib
import errno
import gzip
import lzma
import math
import re
import tempfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError, RunError
from beam_jobs.inputs.raw import Part
from beam_jobs.tfrecord import starts_with_record

_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    # The header of levels 2 to 5 spells "x^", which is text unless control bytes follow.
    "zlib": re.compile(rb"\x78([\x01\x9c\xda]|\x5e.*[\x00-\x08\x0e-\x1f])", re.DOTALL),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_BYTEWISE = re.compile(r"utf-8|ascii|cp125\d|cp437|cp85\d|iso8859-\d+|mac-roman|koi8-\w")
_CONTROL = re.compile(r"[\x00-\x08]")
_MAGIC_BYTES = 256
_PIECE = 1 << 18


class BrokenStream(DataError):
    """Compressed data that ends early or fails its checksum. Readers add how far they came."""


def compression_of(head: bytes) -> str | None:
    for name, magic in _COMPRESSIONS.items():
        # A TFRecord's first length can spell any magic number.
        if magic.match(head) and not starts_with_record(head):
            return name
    return None


@contextlib.contextmanager
def open_stored(path: str) -> Iterator[IO[bytes]]:
    try:
        file = storage.open_file(path)
    except (FileNotFoundError, PermissionError) as error:
        raise JobError(f"Cannot read the input file {path}: {error.strerror or error}") from None
    with file:
        yield file


@contextlib.contextmanager
def open_seekable(path: str) -> Iterator[IO[bytes]]:
    """The content for a format that seeks; a compressed file is unpacked to a temporary one."""
    with open_stored(path) as file:
        if compression_of(file.read(_MAGIC_BYTES)) is None:
            file.seek(0)
            yield file
            return
    with tempfile.TemporaryFile() as unpacked:
        unpacked.writelines(read_blocks(path, _PIECE))
        unpacked.seek(0)
        yield unpacked


def is_store_failure(error: Exception) -> bool:
    """Whether the disk, the network or a store failed, and not the data."""
    is_known = isinstance(error, RunError | JobError | ConnectionError | TimeoutError)
    return is_known or getattr(error, "errno", None) not in (None, errno.EINVAL)


def is_compressed(path: str) -> bool:
    with open_stored(path) as file:
        return compression_of(file.read(_MAGIC_BYTES)) is not None


def read_blocks(path: str, size: int, part: Part | None = None) -> Generator[bytes, None, None]:
    """The content, decompressed, about `size` bytes at a time."""
    part = part or Part()
    with open_stored(path) as file:
        compression = None if part.start else compression_of(file.read(_MAGIC_BYTES))
        file.seek(part.start)
        if compression:
            yield from _decompress(file, compression, size, path)
            return
        left = (file.seek(0, 2) if part.stop is None else part.stop) - part.start
        file.seek(part.start)
        while left > 0:
            block = file.read(min(size, left))
            if not block:
                raise DataError(f"{path} became shorter while it was being read.")
            left -= len(block)
            yield block


class _Inflater:
    """TensorFlow's ZLIB compression, for which the standard library has no file class."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._stream = file, zlib.decompressobj()

    def read(self, size: int) -> bytes:
        while not self._stream.eof:
            data = self._stream.unconsumed_tail or self._file.read(_PIECE)
            if piece := self._stream.decompress(data, size):
                return piece
            if not data:
                raise EOFError("it ends before its end marker")
        if self._stream.unused_data or self._file.read(1):
            raise zlib.error("there are bytes after its end")
        return b""


def _decompress(file: IO[bytes], compression: str, size: int, path: str) -> Iterator[bytes]:
    if compression == "zstd":
        read = pa.CompressedInputStream(file, "zstd").read
    elif compression == "zlib":
        read = _Inflater(file).read
    else:
        opener = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}[compression]
        read = opener(file).read1  # type: ignore[operator]
    pieces: list[bytes] = []
    held = 0
    try:
        while piece := read(min(size, _PIECE)):
            pieces.append(piece)
            held += len(piece)
            if held >= size:
                yield b"".join(pieces)
                pieces, held = [], 0
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if is_store_failure(error):
            raise
        if pieces:
            yield b"".join(pieces)
        raise BrokenStream(f"{path}: the {compression} data is cut or damaged ({error})") from None
    if pieces:
        yield b"".join(pieces)


def read_head(path: str, size: int) -> bytes:
    """At least the first `size` bytes of the content, or all of it."""
    with contextlib.closing(read_blocks(path, size)) as blocks:
        return next(blocks, b"")


def detect_encoding(head: bytes, given: str | None) -> str:
    """A byte-order mark, else what the job says, else the likeliest of those that we document."""
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if marked or given not in (None, "utf-16"):  # which leaves the byte order open
        return marked or str(given).removesuffix("-sig")
    if not given and b"\0" not in head and _is_utf8(head):  # a line end in UTF-16 has a zero
        return "utf-8"
    import charset_normalizer

    wide = ["utf_16_le", "utf_16_be"]
    choices = wide if given else ["utf_8", "cp1252", *wide * (b"\0" in head)]
    # To its measure of disorder a table is no text, so that only ranks the choices.
    best = charset_normalizer.from_bytes(
        head, cp_isolation=choices, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return codecs.lookup(best.encoding).name if best else "utf-8"


def _is_utf8(head: bytes) -> bool:
    """A few broken characters, as at the end of a head, are bad rows and no other encoding."""
    if head.isascii():
        return True
    broken = len(head) - len(head.decode(errors="ignore").encode())
    return 2 * broken <= len(head) - len(head.decode("ascii", "ignore"))


def encoding_doubt(head: bytes, encoding: str, given: str | None, path: str) -> str:
    """A warning if the encoding is a guess: any bytes make some text in Windows-1252."""
    if given or encoding.startswith("utf"):
        return ""
    at = int(np.argmax(np.frombuffer(head, np.uint8) >= 0x80))
    words = re.findall(rb"[\w\x80-\xff]+", head[max(at - 20, 0) : at + 20])
    word = next(word for word in words if not word.isascii()).decode(encoding)
    return (
        f"Text that is not Unicode is read as Windows-1252, such as {word!r} in {path}. If that is "
        "wrong, set `input.encoding`, as to cp1250, cp1251 or gbk; `cp1252` says that it is right."
    )


def is_binary(text: str) -> bool:
    start = text[:1024]
    return len(_CONTROL.findall(start)) > max(len(start) // 20, 2)


def is_bytewise(encoding: str) -> bool:
    """Whether an ASCII byte always is that character, so that the file can be cut at one."""
    return _BYTEWISE.fullmatch(encoding) is not None


def to_utf8(blocks: Iterable[bytes], encoding: str, path: str) -> Iterator[bytes]:
    if encoding == "utf-8":
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in blocks:
            yield decoder.decode(block).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text throughout ({error}). If the file is whole, "
            "set `input.encoding`."
        ) from None


def count_byte(data: bytes, byte: bytes) -> int:
    """Several times faster than `bytes.count`, and it releases the GIL."""
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[start : start + _PIECE] for start in range(0, len(codes), _PIECE))
    return int(sum(np.count_nonzero(piece == ord(byte)) for piece in pieces))
