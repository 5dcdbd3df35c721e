"""A file's content as blocks of bytes, whatever its compression."""

import bz2
import contextlib
import errno
import gzip
import lzma
import re
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import IO, Any

import pyarrow as pa

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError, RunError
from beam_jobs.inputs.raw import Part
from beam_jobs.tfrecord import starts_with_record

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    # The header of levels 2 to 5 spells "x^", which is text unless control bytes follow.
    "zlib": re.compile(rb"\x78([\x01\x9c\xda]|\x5e.*[\x00-\x08\x0e-\x1f])", re.DOTALL),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "zlib": lambda file: _Inflater(file),
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_MAGIC_BYTES = 256
_PIECE = 1 << 18


class BrokenStream(DataError):
    """Compressed data that ends early or fails its checksum. Readers add how far they came."""


def _compression(file: IO[bytes]) -> str | None:
    head = file.read(_MAGIC_BYTES)
    file.seek(0)
    # A TFRecord's first length can spell any signature.
    found = (name for name, signature in _SIGNATURES.items() if signature.match(head))
    return None if starts_with_record(head) else next(found, None)


@contextlib.contextmanager
def _open_stored(path: str) -> Iterator[IO[bytes]]:
    try:
        file = storage.open_file(path, as_stored=True)
    except (FileNotFoundError, PermissionError) as error:
        raise JobError(f"Cannot read the input file {path}: {error.strerror or error}") from None
    with file:
        yield file


@contextlib.contextmanager
def open_seekable(path: str) -> Iterator[IO[bytes]]:
    """The content for a format that seeks; a compressed file is unpacked to a temporary one."""
    with _open_stored(path) as file:
        if not _compression(file):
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
    with _open_stored(path) as file:
        return _compression(file) is not None


def read_blocks(path: str, size: int, part: Part | None = None) -> Generator[bytes, None, None]:
    """The content, decompressed, about `size` bytes at a time."""
    part = part or Part()
    with _open_stored(path) as file:
        if not part.start and (compression := _compression(file)):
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
    """Decompresses TensorFlow's ZLIB. Arrow's stream would lose what comes before any damage."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._stream = file, zlib.decompressobj()

    def read1(self, size: int) -> bytes:
        while not self._stream.eof:
            data = self._stream.unconsumed_tail or self._file.read(_PIECE // 8)
            if piece := self._stream.decompress(data, size):
                return piece
            if not data:
                raise EOFError("it ends before its end marker")
        if self._stream.unused_data or self._file.read(1):
            raise zlib.error("there are bytes after its end")
        return b""


def _decompress(file: IO[bytes], compression: str, size: int, path: str) -> Iterator[bytes]:
    content = _DECOMPRESSORS[compression](file)
    pieces: list[bytes] = []
    held = 0
    try:
        while piece := content.read1(min(size, _PIECE)):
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


def stored_bytes(path: str, size: int) -> int:
    """About how many bytes of the file hold the first `size` of its content."""
    with _open_stored(path) as file:
        if compression := _compression(file):
            for _ in _decompress(file, compression, size, path):
                return file.tell()
    return size
