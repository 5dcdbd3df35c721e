"""NumPy archives: one array per column, read a slice at a time and never unpickled."""

import contextlib
import math
import tempfile
import tokenize
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, locate
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.base import Reader

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError)


class _Array:
    def __init__(self, member: IO[bytes], label: str) -> None:
        self._member, self.label = member, label
        try:
            is_short = npy.read_magic(member) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read_header(member)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise DataError(f"{label} is not a NumPy array: {error}") from None
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._spilled: np.ndarray | None = None

    @property
    def problem(self) -> str | None:
        if self.dtype.hasobject:
            return "holds pickled objects, which are never loaded. Save it as numbers or strings"
        if self.dtype.kind not in "biufSUM":
            return f"has the dtype {self.dtype}, which is neither numbers, text nor times"
        if not self.shape:
            return "is a single value, not one per row"
        if min(self.shape) < 0 or not self.row_bytes:
            return f"has the shape {self.shape}, which holds no values"
        if self.row_bytes > limits.INPUT_RECORD_BYTES:
            return f"has rows above the limit of {limits.INPUT_RECORD_BYTES // limits.MIB} MiB"
        return None

    def _read(self, size: int) -> bytes:
        data = self._member.read(size)
        if len(data) < size:
            raise DataError(f"{self.label} is cut: it is shorter than its shape {self.shape}.")
        return data

    def take(self, start: int, rows: int) -> pa.Array:
        if self._is_fortran and len(self.shape) > 1:
            values = np.ascontiguousarray(self._spill()[start : start + rows])
        else:
            values = np.frombuffer(self._read(rows * self.row_bytes), self.dtype)
        try:
            column = _to_arrow(values.reshape(-1))
        except (pa.ArrowException, ValueError) as error:
            raise DataError(f"{self.label} cannot be read: {error}") from None
        for size in reversed(self.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return column

    def _spill(self) -> np.ndarray:
        """A column-major array has each row scattered all over it, so it is mapped from disk."""
        if self._spilled is None:
            with tempfile.TemporaryFile() as file:
                total = self.shape[0] * self.row_bytes
                for done in range(0, total, limits.MIB):
                    file.write(self._read(min(limits.MIB, total - done)))
                file.flush()
                self._spilled = np.memmap(file, self.dtype, "r", shape=self.shape, order="F")
        return self._spilled


def _to_arrow(values: np.ndarray) -> pa.Array:
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "M" and np.datetime_data(values.dtype) not in (("ns", 1), ("D", 1)):
        values = values.astype("datetime64[us]")
    elif values.dtype.kind == "f" and values.dtype.itemsize not in (4, 8):
        values = values.astype(np.float64)
    elif values.dtype.kind in "SU":  # Arrow would cut each value at its first NUL
        return pa.array(values.tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    return pa.array(values)


class Npz(Reader):
    name = "npz"
    suffixes = "npz"

    def recognises(self, head: bytes, name: str) -> bool:
        return head.startswith(b"PK\x03\x04") and not name.endswith((".xlsx", ".ods"))

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = Spelling(request.options.decimal, request.options.missing_values or ())
        with streams.open_seekable(path) as file, contextlib.ExitStack() as stack:
            try:
                archive = stack.enter_context(zipfile.ZipFile(file))
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                if not members:
                    raise DataError(
                        f"{path} is a zip archive without NumPy arrays. Unpack it first."
                    )
                names = [name.removesuffix(".npy") for name in members]
                arrays = {
                    name: _Array(
                        stack.enter_context(archive.open(members[at])), f"{path}: {name!r}"
                    )
                    for name, at in locate(request, names, path).items()
                }
                arrays = _usable(arrays, path) if request.wanted else _sampled(arrays)
                if not arrays:
                    raise DataError(f"{path} has no array of numbers or text with a value per row.")
                length = next(iter(arrays.values())).shape[0]
                step = max(request.batch_bytes // sum(a.row_bytes for a in arrays.values()), 1)
                left_out = [name for name in names if name not in arrays and not request.wanted]
                for start in range(0, length, step):
                    rows = min(step, length - start)
                    columns = {name: array.take(start, rows) for name, array in arrays.items()}
                    yield Raw(
                        rows, columns, spelling, {}, {"other_arrays": left_out} if left_out else {}
                    )
            except (*_DAMAGE, UnicodeError) as error:
                if streams.is_store_failure(error):
                    raise
                raise DataError(f"{path} is cut, damaged or not an npz archive: {error}") from None

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with streams.open_seekable(file.path) as opened, zipfile.ZipFile(opened) as archive:
            members = archive.namelist()
            names = [member.removesuffix(".npy") for member in members]
            place = next(iter(locate(request, names, file.path).values()))
            return int(_Array(archive.open(members[place]), file.path).shape[0])

    def later_names(
        self, request: Request, files: Sequence[InputFile], first: Raw, absent: list[str]
    ) -> Iterable[str]:
        return list(first.detected.get("other_arrays", ()))


def _usable(arrays: dict[str, _Array], path: str) -> dict[str, _Array]:
    for array in arrays.values():
        if array.problem:
            raise DataError(f"{array.label} {array.problem}.")
    lengths = {array.shape[0]: name for name, array in arrays.items()}
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} has {rows:,}" for rows, name in lengths.items())
        raise DataError(f"{path}: the arrays that the job uses differ in their rows: {listed}.")
    return arrays


def _sampled(arrays: dict[str, _Array]) -> dict[str, _Array]:
    """The readable arrays of the commonest length."""
    arrays = {name: array for name, array in arrays.items() if not array.problem}
    counts = Counter(array.shape[0] for array in arrays.values())
    length = max(counts, key=lambda rows: (counts[rows], rows), default=0)
    return {name: array for name, array in arrays.items() if array.shape[0] == length}
