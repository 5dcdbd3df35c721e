"""Python values as Arrow columns, without the rounding that Arrow's own inference would do."""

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


def rows_to_table(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> pa.Table:
    """The fields `names` of `rows`. An absent field is a missing value."""
    return pa.table({name: to_array([field_of(row, name) for row in rows]) for name in names})


def to_array(values: list[Any], depth: int = 0) -> pa.Array:
    """Values of one plain type keep it. Any others become text, which loses nothing."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {np.ndarray} and (stacked := _stacked(values)) is not None:
        return stacked
    if not kinds <= _EXACT_TYPES | {list}:
        values = list(map(_plain, values))
        kinds = set(map(type, values)) - {type(None)}
    if list in kinds and depth < limits.NESTING:
        lists = [value if value is None or type(value) is list else [value] for value in values]
        offsets = np.cumsum([0, *(len(value or ()) for value in lists)])
        items = to_array([item for value in lists for item in value or ()], depth + 1)
        is_null = pa.array([value is None for value in lists])
        return pa.LargeListArray.from_arrays(offsets, items, mask=is_null)
    if len(kinds) <= 1 and kinds <= _EXACT_TYPES:
        try:
            array = pa.array(values)
        except (OverflowError, UnicodeError, pa.ArrowInvalid):
            pass
        else:
            if isinstance(array, pa.Array):
                return array
    return pa.array(list(map(_spell, values)), pa.large_binary())


def _stacked(arrays: list[Any]) -> pa.Array | None:
    """For numeric arrays of one shape and type, which need no visit to each element."""
    first = arrays[0]
    if any(a is None or a.shape != first.shape or a.dtype != first.dtype for a in arrays):
        return None
    if first.dtype.kind not in "biuf" or not first.size or not first.dtype.isnative:
        return None
    column = pa.array(np.stack(arrays).reshape(-1))
    for size in reversed(first.shape):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        return list(value) if value.ndim else _plain(value[()])
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | set | frozenset):
        return list(value) if isinstance(value, tuple) else sorted(value, key=str)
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
