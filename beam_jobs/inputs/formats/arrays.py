"""What the formats of named arrays share: a row is an index on the first axis of each."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats.base import Reader, blaming_file
from beam_jobs.inputs.formats.objects import from_numpy
from beam_jobs.inputs.raw import STEP_START, Part, Raw, Request, Spelling, locate


@dataclass(frozen=True)
class Array:
    rows: int | None  # None for a value that repeats on each row
    row_bytes: int
    read: Callable[[int, int], np.ndarray]  # from a row up to another; asked in order
    written: int | None = None  # the first row that was never written, if there is one
    verify: Callable[[], None] = lambda: None  # checks what reading has left unchecked

    @staticmethod
    def repeating(value: np.ndarray) -> "Array":
        return Array(
            None,
            bytes_of(value),
            lambda start, stop: value[None].repeat(stop - start, 0),
        )


class Unusable(Exception):
    """Why an array cannot be read, which matters only if the job uses it."""


class Episode(NamedTuple):
    """The arrays of one file, or of one group in it."""

    label: str
    names: Callable[[], list[str]]
    find: Callable[[str], Array | None]  # may raise Unusable


def bytes_of(values: np.ndarray) -> int:
    if values.dtype.hasobject:
        return sum(getattr(value, "nbytes", None) or len(value) + 8 for value in values.flat)
    return values.nbytes


def check_layout(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """The bytes of one row."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if dtype.kind not in "biufSUMO":
        raise Unusable(f"has the dtype {dtype}, which is neither numbers, text nor times")
    if min(shape, default=0) < 0 or not row_bytes:
        raise Unusable(f"has the shape {shape}, which holds no values")
    if row_bytes > limits.INPUT_RECORD_BYTES:
        raise Unusable(f"has rows above the limit of {limits.INPUT_RECORD_BYTES >> 20} MiB")
    return row_bytes


class ArrayReader(Reader):
    kind: str  # as in "the file is not ..."

    @abstractmethod
    def episodes(self, request: Request, path: str, part: Part) -> Generator[Episode, None, None]:
        """The episodes in a part of a file. Each can be read until the next is asked for."""

    def hint(self, names: Iterable[str]) -> str:
        """Advice for a job that asks for none of these arrays."""
        return ""

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = Spelling.given(request.options)
        with blaming_file(path, self.kind):
            for episode in self.episodes(request, path, part):
                arrays, length = _choose(request, episode)
                others = [] if request.wanted else [n for n in episode.names() if n not in arrays]
                detected = {"other_arrays": others} if others else {}
                hint = "" if request.wanted else self.hint([*arrays, *others])
                step = max(request.batch_bytes // sum(a.row_bytes for a in arrays.values()), 1)
                rows = range(length)
                if not request.options.groups:  # else the part has chosen among the groups
                    rows = rows[part.start : part.stop]
                for start in rows[::step]:
                    stop = min(start + step, rows.stop)
                    columns = dict.fromkeys(arrays, pa.nulls(stop - start))
                    for name in filter(request.needs_values, arrays):
                        columns[name] = from_numpy(arrays[name].read(start, stop))
                    if request.options.groups:
                        columns[STEP_START] = pa.array(np.arange(start, stop) == 0)
                    yield Raw(stop - start, columns, spelling, {}, detected, hint)
                for name in filter(request.needs_values, arrays):
                    arrays[name].verify()

    def estimate_rows(self, request: Request, file: InputFile) -> int:
        with blaming_file(file.path, self.kind):
            return sum(_choose(request, e)[1] for e in self.episodes(request, file.path, Part()))

    def later_names(
        self, request: Request, files: Iterable[InputFile], first: Raw, absent: list[str]
    ) -> Iterable[str]:
        return list(first.detected.get("other_arrays", ()))


def _choose(request: Request, episode: Episode) -> tuple[dict[str, Array], int]:
    """The arrays to read, and their rows."""
    if not request.wanted:
        return _usual_arrays(episode, request.options.trim)
    arrays = {name: _wanted(request, episode, name) for name in request.wanted}
    lengths = {array.rows: name for name, array in arrays.items() if array.rows is not None}
    if len(lengths) > 1 and not request.options.trim:
        listed = ", ".join(f"{name!r} has {rows:,}" for rows, name in lengths.items())
        raise DataError(
            f"{episode.label}: the arrays that the job uses differ in their rows: {listed}. "
            "`input.trim: true` cuts them to the shortest."
        )
    length = min(lengths) if lengths else _usual_arrays(episode)[1]
    for name, array in arrays.items():
        if array.written is not None and array.written < length:
            raise DataError(
                f"{episode.label}: {name!r} has {array.rows:,} rows, but some were never written, "
                f"from row {array.written:,} on. Resize it to what was recorded or, if the "
                "fill value is meant, write that."
            )
    return arrays, length


def _wanted(request: Request, episode: Episode, name: str) -> Array:
    try:
        if array := episode.find(name):
            return array
        names = episode.names()
        array = episode.find(names[locate(request, names, episode.label)[name]])
    except Unusable as problem:
        raise DataError(f"{episode.label}: {name!r} {problem}.") from None
    assert array
    return array


def _usual_arrays(episode: Episode, trim: bool = False) -> tuple[dict[str, Array], int]:
    """The readable arrays of the commonest length or, with `trim`, near it; and single values."""
    arrays, problems = {}, ""
    for name in episode.names():
        try:
            if array := episode.find(name):
                arrays[name] = array
        except Unusable as problem:
            problems = problems or f" {name!r} {problem}."
    counts = Counter(array.rows for array in arrays.values() if array.rows is not None)
    if not counts:
        raise DataError(
            f"{episode.label} has no array of numbers or text with a value per row.{problems}"
        )
    length = max(counts, key=lambda rows: (rows > 0, counts[rows], rows))
    near = [rows for rows in counts if abs(rows - length) <= trim]
    return {name: a for name, a in arrays.items() if a.rows in (*near, None)}, min(near)
