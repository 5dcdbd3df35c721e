"""What every format's reader is asked, and what it gives: untyped columns, in file order."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError, suggest

BATCH_BYTES = 4 * limits.MIB
HEAD_BYTES = limits.MIB // 4
SEARCH_ROWS, SEARCH_FILES = 2_000_000, 2000  # how far to look for a field's first value
STEP_START = "\0start"  # a raw column, true where a SequenceExample or an HDF5 group begins
FILE = "\0file"  # a raw column with the path of each row's file, where a request asks for it
_GAPS = re.compile(r"[\s_\-\ufeff]+")


@dataclass(frozen=True)
class Spelling:
    """How text stands for values."""

    decimal: str | None = None  # None where nothing shows it: 1.5 is then a number, 1,500 is not
    missing_values: tuple[str, ...] = ()
    may_group_by_points: bool = False  # so that without a known mark, 1.500 is no number either
    encoding: str = ""  # of a text file, whose values must then be valid text
    keeps_broken_text: bool = False  # as bad values, where the job says that a file is UTF-8
    is_decimal_found: bool = False  # by a look at the first rows, and not given by the job
    wraps_values: bool = False  # whether even a single value comes as a list

    @staticmethod
    def given(options: Input) -> "Spelling":
        return Spelling(options.decimal, options.missing_values or ())


@dataclass(frozen=True)
class Request:
    options: Input
    # Column name to how it is used: "float", "integer", "text" or "exact". None asks for all.
    wanted: Mapping[str, str] | None = None
    batch_bytes: int = BATCH_BYTES
    hints: tuple[str, ...] = ()  # names to know the header by, while all columns are asked for
    times: frozenset[str] = frozenset()  # the wanted columns that the job declares to be times
    needed: frozenset[str] = frozenset()  # the columns in which a missing value makes a bad row
    coded: frozenset[str] = frozenset()  # the wanted columns that may come as dictionaries
    names_files: bool = False  # asks for the column FILE
    # What the first file showed, for another that does not show its own.
    first_file: Mapping[str, Any] = field(default_factory=dict)

    def needs_values(self, name: str) -> bool:
        """While a job looks for its columns, it needs only the names of the others."""
        return bool(self.wanted) or not self.hints or name in self.hints


@dataclass(frozen=True)
class Part:
    """A range of one file: in bytes, or in what its format is cut by. By default all of it."""

    start: int = 0
    stop: int | None = None
    before: int = 0  # lines or records above `start`, for messages
    size: int = 0


class Fault(NamedTuple):
    column: str | None
    value: Any
    reason: str
    key: str | None = None  # of the job, which would settle it
    guess: Any = None  # that key's likeliest value


@dataclass
class Raw:
    rows: int
    columns: dict[str, pa.Array]  # without those that these rows do not have
    spelling: Spelling = Spelling()
    faults: dict[int, Fault] = field(default_factory=dict)
    detected: Mapping[str, Any] = field(default_factory=dict)
    hint: str = ""  # on why a column that the job names may be absent, or why there are no rows
    continues: bool = False  # whether the first row goes on with the last of the batch before
    is_unfinished: bool = False  # whether the last row goes on in the next batch


def loose_name(name: str) -> str:
    """A column's name without the differences that typing it again would make."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", name)).casefold()


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The place in `names` of each wanted name that is there: exactly, or else loosely."""
    exact = {name: place for place, name in enumerate(names)}
    places = {name: exact[name] for name in wanted if name in exact}
    absent = [name for name in wanted if name not in exact]
    if absent:
        loose: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            loose.setdefault(loose_name(name), []).append(place)
        for name in absent:
            if len(candidates := loose.get(loose_name(name), [])) == 1:
                places[name] = candidates[0]
    return places


def locate(request: Request, names: Sequence[str], path: str) -> dict[str, int]:
    """Where the wanted columns are, in a file that lists its columns."""
    if request.wanted is None:
        return {name: place for place, name in enumerate(names) if name}
    places = match_names(request.wanted, names)
    for name in request.wanted:
        if name not in places:
            raise DataError(
                f"{path} has no column {name!r}, unlike the first input file. "
                + suggest(name, names)
            )
    return places


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary())


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or is_bytes(kind)


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def relist(lists: pa.Array, items: pa.Array) -> pa.Array:
    """`lists` with other items in the place of `lists.flatten()`."""
    offsets = np.cumsum(pc.list_value_length(lists).fill_null(0), dtype=np.int64)
    return pa.LargeListArray.from_arrays(np.append(0, offsets), items, mask=lists.is_null())


def _has_fields(kind: pa.DataType) -> bool:
    if is_list(kind) and not pa.types.is_map(kind):
        return _has_fields(kind.value_type)
    return bool(pa.types.is_struct(kind))


def unnest(columns: Iterable[tuple[str, pa.Array]]) -> dict[str, pa.Array]:
    """Gives each field of a struct its dotted name. A column really named so comes first.

    A list of structs gives a list for each field.
    """
    flat: dict[str, pa.Array] = {}
    for name, values in columns:
        if not _has_fields(values.type):
            flat[name] = values
            continue
        if is_list(values.type):
            fields = {n: relist(values, v) for n, v in unnest([(name, values.flatten())]).items()}
        else:
            names = [f"{name}.{child.name}" for child in values.type]
            fields = unnest(zip(names, values.flatten(), strict=True))
        for dotted, child in fields.items():
            flat.setdefault(dotted, child)
    return flat
