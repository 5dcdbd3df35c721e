"""Python and NumPy values as Arrow columns, without the rounding of Arrow's inference."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import limits

_EXACT_TYPES = {str, bytes, bool, int, float, datetime.date, datetime.datetime, datetime.timedelta}


def field_of(row: Any, name: str) -> Any:
    """`row[name]`, else the nested field that a dotted name leads to, else None.

    >>> field_of({"events": [{"item": 4}, {}]}, "events.item")
    [4, None]
    """
    if isinstance(row, list | tuple):
        return [field_of(item, name) for item in row]
    if not isinstance(row, dict | Mapping):
        return None
    value = row.get(name)
    place = name.find(".")
    while value is None and place >= 0:
        value = field_of(row.get(name[:place]), name[place + 1 :])
        place = name.find(".", place + 1)
    return value


def cuts(name: str) -> list[tuple[str, str]]:
    """Each way to read a dotted name as an object and a field inside it.

    >>> cuts("a.b.c")
    [('a', 'b.c'), ('a.b', 'c')]
    """
    return [(name[:at], name[at + 1 :]) for at, character in enumerate(name) if character == "."]


def parents_of(names: Iterable[str]) -> list[str]:
    """Every object that the names may lie in, each after those around it."""
    return list(dict.fromkeys(parent for name in names for parent, _ in cuts(name)))


def rows_to_table(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> pa.Table:
    """The fields `names` of `rows`. An absent field is a missing value."""
    return pa.table({name: to_array([field_of(row, name) for row in rows]) for name in names})


def to_array(values: list[Any], depth: int = 0) -> pa.Array:
    """Values of one plain type keep it. Any others become text, which loses nothing."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {np.ndarray} and _can_stack(values):
        return from_numpy(np.stack(values))
    if not kinds <= _EXACT_TYPES | {list}:
        values = list(map(_plain, values))
        kinds = set(map(type, values)) - {type(None)}
    if list in kinds and depth < limits.NESTING:
        lists = [value if value is None or type(value) is list else [value] for value in values]
        offsets = np.cumsum([0, *(len(value or ()) for value in lists)])
        items = to_array([item for value in lists for item in value or ()], depth + 1)
        is_null = pa.array([value is None for value in lists])
        return pa.LargeListArray.from_arrays(offsets, items, mask=is_null)
    if kinds == {dict} and depth < limits.NESTING and any(values):
        keys = list(dict.fromkeys(key for value in values for key in value or ()))
        fields = [to_array([(value or {}).get(key) for value in values], depth + 1) for key in keys]
        return pa.StructArray.from_arrays(fields, list(map(str, keys)))
    if len(kinds) <= 1 and kinds <= _EXACT_TYPES:
        with contextlib.suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
            if isinstance(array := pa.array(values), pa.Array):  # and not several, as 2 GB make
                return array
    return pa.array(list(map(_spell, values)), pa.large_binary())


def from_numpy(array: np.ndarray, element: pa.DataType | None = None) -> pa.Array:
    """A row for each index on the first axis."""
    is_null = np.ma.getmaskarray(array).reshape(-1) if np.ma.is_masked(array) else None
    values = np.asarray(array).reshape(-1).astype(array.dtype.newbyteorder("="), copy=False)
    kind = values.dtype.kind
    if kind == "M" and np.datetime_data(values.dtype) not in (("ns", 1), ("D", 1)):
        values = values.astype("datetime64[us]")
    elif kind == "f" and values.dtype.itemsize not in (4, 8):
        values = values.astype(np.float64)
    # Arrow itself would cut text at its first NUL.
    column = pa.array(values.tolist() if kind in "SUO" else values, element, mask=is_null)
    for size in reversed(array.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _can_stack(arrays: list[Any]) -> bool:
    """Whether the arrays are numeric and of one shape and type.

    Such arrays need no visit to each element.
    """
    first = arrays[0]
    are_alike = all(
        a is not None and (a.shape, a.dtype) == (first.shape, first.dtype) for a in arrays
    )
    return are_alike and first.dtype.kind in "biuf" and first.size > 0


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        return list(value) if value.ndim else _plain(value[()])
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | set | frozenset):
        return list(value) if isinstance(value, tuple) else sorted(value, key=str)
    if hasattr(value, "to_utc_datetime"):  # Beam's Timestamp
        return value.to_utc_datetime(has_tz=True)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas, without importing it
        return None
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


def _spell(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, float) and value != value:
        return None
    return str(value).encode(errors="surrogatepass")
