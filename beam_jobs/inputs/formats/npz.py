"""NumPy's archives and single arrays, read a slice at a time and never unpickled."""

import functools
import os
import tempfile
import zipfile
from collections.abc import Generator
from dataclasses import replace
from typing import IO

import numpy as np
from numpy.lib import format as npy

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.arrays import Array, ArrayReader, Episode, Unusable, check_layout
from beam_jobs.inputs.raw import Part, Request

ARRAY = "array"  # the column of an npy file


class Npz(ArrayReader):
    name = suffixes = "npz"
    kind = "an npz archive"

    def recognises(self, head: bytes, name: str) -> bool:
        return head.startswith(b"PK\x03\x04") and not name.endswith((".xlsx", ".ods"))

    def episodes(self, request: Request, path: str, part: Part) -> Generator[Episode, None, None]:
        with streams.open_seekable(path) as file, zipfile.ZipFile(file) as archive:
            names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
            if not names:
                raise DataError(f"{path} is a zip archive without NumPy arrays. Unpack it first.")
            yield Episode(
                path,
                lambda: names,
                lambda name: _member(archive.open(f"{name}.npy")) if name in names else None,
            )


class Npy(ArrayReader):
    name = suffixes = "npy"
    kind = "a NumPy array"
    keys = ("columns",)
    signatures = (npy.MAGIC_PREFIX,)

    def episodes(self, request: Request, path: str, part: Part) -> Generator[Episode, None, None]:
        """The file's one array as an episode.

        The array has no name of its own. It answers to that of its file, too.
        """
        stem = os.path.basename(path).partition(".npy")[0]
        default = stem if stem in (request.wanted or request.hints) else ARRAY
        names = list(request.options.columns or [default])
        if len(names) > 1:
            raise DataError(f"{path} is one array, so `input.columns` takes one name.")
        with streams.open_seekable(path) as file:

            def find(name: str) -> Array | None:
                file.seek(0)
                return _array(file) if name in names else None

            yield Episode(path, lambda: names, find)


def _member(stream: IO[bytes]) -> Array:
    def read_to_the_end() -> None:
        """Reads a member to its end, so that zipfile checks its CRC.

        `trim` may stop short of the end.
        """
        while stream.read(limits.MIB):
            pass

    return replace(_array(stream), verify=read_to_the_end)


def _array(stream: IO[bytes]) -> Array:
    is_short = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, is_column_major, dtype = read_header(stream)
    if dtype.hasobject:
        raise Unusable("holds pickled objects, which are never loaded. Save it as numbers or text")
    row_bytes = check_layout(shape, dtype)

    def take(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError(f"an array is shorter than its shape {shape}")
        return data

    @functools.cache
    def spilled() -> np.ndarray:
        """Copies the array to disk and maps it, as column-major order scatters each row."""
        with tempfile.TemporaryFile() as file:
            total = shape[0] * row_bytes
            for done in range(0, total, limits.MIB):
                file.write(take(min(limits.MIB, total - done)))
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape, order="F")

    def read(start: int, stop: int) -> np.ndarray:
        if is_column_major and len(shape) > 1:
            return np.ascontiguousarray(spilled()[start:stop])
        return np.frombuffer(take((stop - start) * row_bytes), dtype).reshape(-1, *shape[1:])

    return Array(shape[0], row_bytes, read) if shape else Array.repeating(read(0, 1).reshape(()))
