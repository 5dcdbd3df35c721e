"""The columns that row operations share, and helpers that work on a column in any of its forms.

Text may be dictionary-encoded. Labels that many neighbouring rows share may be run-end encoded. A
shaped value is one flat list, in which only the elements can be null.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.ranges import offsets

ID = "id"
NO_ID = -1  # of an inserted row
CARRIED = -2  # this id and all below it are of rows that an earlier day has written
SPLIT = "split"  # the split's number
ORIGIN = "origin"  # for series without a key: the id of the series' first row
SOURCE_ROW = "source_row"  # equal in the steps of one source row
INSERTED = "inserted"  # true where no source row stands behind a row
SEGMENT = "segment"  # equal in neighbouring rows if and only if they are one unbroken series
SERIES_ID = "series_id"  # the series' row in the dataset's table of keys
DRAW = "draw"  # hashed in place of the id, which inserted rows lack; a real row's draw is its id

_RUNS = pa.run_end_encoded(pa.int64(), pa.int64())
_LONG_RANGE = 256  # rows


def column(table: pa.Table, name: str) -> pa.Array:
    return _whole(table.column(name))


def _whole(chunked: pa.ChunkedArray) -> pa.Array:
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, map(_whole, table.columns), strict=True))


def has(table: pa.Table, name: str) -> bool:
    return bool(table.schema.get_field_index(name) >= 0)


def with_columns(table: pa.Table, changed: Mapping[str, pa.Array]) -> pa.Table:
    """Adds or replaces columns all at once. One by one, the time would grow as their square."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(changed))


def values(table: pa.Table, name: str) -> np.ndarray:
    """A column of numbers or flags, with one value for each row."""
    array = column(table, name)
    if is_runs(array):
        ends, labels = run_ends(array)
        return labels.to_numpy().repeat(np.diff(ends, prepend=0))
    return array.to_numpy(zero_copy_only=False)


def find_inserted(table: pa.Table) -> np.ndarray:
    return values(table, INSERTED) if has(table, INSERTED) else np.zeros(table.num_rows, bool)


def elements(array: pa.Array) -> pa.Array:
    """The values of all rows, one row after another."""
    if not pa.types.is_fixed_size_list(array.type):
        return array
    size = array.type.list_size
    return array.values.slice(array.offset * size, len(array) * size)


def shaped_like(array: pa.Array, flat: pa.Array) -> pa.Array:
    """The inverse of `elements`."""
    is_shaped = pa.types.is_fixed_size_list(array.type)
    return pa.FixedSizeListArray.from_arrays(flat, array.type.list_size) if is_shaped else flat


def is_coded(array: pa.Array) -> bool:
    return bool(pa.types.is_dictionary(elements(array).type))


def coded(array: pa.Array) -> pa.Array:
    """A column of text with its elements dictionary-encoded."""
    return shaped_like(array, elements(array).dictionary_encode())


def compacted(array: pa.Array) -> pa.Array:
    """A column without the unused values of its dictionary, if that outweighs the rows."""
    text = elements(array)
    if not is_coded(array) or text.dictionary.nbytes <= text.indices.nbytes:
        return array
    used = text.indices.dictionary_encode()
    values = text.dictionary.take(used.dictionary)
    return shaped_like(array, pa.DictionaryArray.from_arrays(used.indices, values))


def present(array: pa.Array) -> np.ndarray:
    """`[rows, elements]`: true where there is a value."""
    return elements(array).is_valid().to_numpy(zero_copy_only=False).reshape(len(array), -1)


def lacks_any(array: pa.Array) -> np.ndarray:
    """The rows in which an element is missing."""
    return np.asarray(~present(array).all(axis=1))


def is_runs(array: pa.Array) -> bool:
    return isinstance(array, pa.RunEndEncodedArray)


def runs(starts: np.ndarray, labels: np.ndarray, rows: int) -> pa.Array:
    """A column that has each label from its start on. The starts ascend, and may lie outside.

    >>> runs(np.array([-2, 1, 1, 9]), np.array([5, 6, 7, 8]), rows=3).to_pylist()
    [5, 7, 7]
    """
    bounds = np.minimum(np.maximum(np.concatenate([starts, [rows]]), 0), rows)
    is_used = bounds[1:] > bounds[:-1]
    parts = [pa.array(own[is_used], pa.int64()) for own in (bounds[1:], labels)]
    return pa.Array.from_buffers(_RUNS, int(rows), [None], 0, 0, parts)


def run_ends(array: pa.RunEndEncodedArray) -> tuple[np.ndarray, pa.Array]:
    """Where each run stops, and its value."""
    own = slice(first := array.find_physical_offset(), first + array.find_physical_length())
    return np.minimum(array.run_ends.to_numpy()[own] - array.offset, len(array)), array.values[own]


def changes(array: pa.Array) -> np.ndarray:
    """The rows, after the first, whose value differs from the one before."""
    if is_runs(array) and array.find_physical_length() == 1:
        return np.zeros(0, np.int64)
    if is_runs(array):
        ends, labels = run_ends(array)
        return ends[changes(labels) - 1]
    if pa.types.is_large_binary(array.type):
        return (
            np.flatnonzero(pc.not_equal(array[1:], array[:-1]).to_numpy(zero_copy_only=False)) + 1
        )
    numbers = (array.indices if pa.types.is_dictionary(array.type) else array).to_numpy()
    return np.flatnonzero(numbers[1:] != numbers[:-1]) + 1


def pick(array: pa.Array, rows: np.ndarray, is_absent: np.ndarray | None = None) -> pa.Array:
    """The values at `rows`, which ascend in a column of runs. Absent ones are missing."""
    if is_runs(array):
        ends, labels = run_ends(array)
        return runs(np.append(0, rows.searchsorted(ends[:-1])), labels.to_numpy(), len(rows))
    if is_absent is None or not is_absent.any() or not pa.types.is_fixed_size_list(array.type):
        return array.take(pa.array(rows, mask=is_absent))
    width = array.type.list_size
    places = (rows[:, None] * width + np.arange(width)).reshape(-1)
    return shaped_like(array, pick(elements(array), places, is_absent.repeat(width)))


def pick_elements(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """Takes each element from a row of its own, which `rows` gives as `[rows, elements]`."""
    width = rows.shape[1]
    places = rows[:, 0] if width == 1 else (rows * width + np.arange(width)).reshape(-1)
    return shaped_like(array, elements(array).take(places))


def keep(table: pa.Table, is_kept: np.ndarray) -> pa.Table:
    """The rows where `is_kept` is true."""
    starts = np.append(0, np.flatnonzero(is_kept[1:] != is_kept[:-1]) + 1)
    return keep_ranges(table, starts, is_kept[starts])


def keep_ranges(table: pa.Table, starts: np.ndarray, is_kept: np.ndarray) -> pa.Table:
    """`keep`, with one flag for the rows from each of `starts` up to the next."""
    if is_kept.all():
        return table
    lengths = np.diff(starts, append=table.num_rows)
    earlier = offsets(lengths * is_kept)
    bits = pa.py_buffer(np.packbits(is_kept.repeat(lengths), bitorder="little"))
    flags = pa.Array.from_buffers(pa.bool_(), table.num_rows, [None, bits])

    def kept(array: pa.Array) -> pa.Array:
        if is_runs(array):
            ends, labels = run_ends(array)
            firsts = np.append(0, ends[:-1])
            own = starts.searchsorted(firsts, "right") - 1
            places = earlier[own] + (firsts - starts[own]) * is_kept[own]
            return runs(places, labels.to_numpy(), earlier[-1])
        if len(starts) * _LONG_RANGE > len(array) or elements(array) is array:
            return array.filter(flags)
        # Arrow filters lists element by element, where slices are copied whole.
        ranges = zip(starts[is_kept].tolist(), lengths[is_kept].tolist(), strict=True)
        return pa.concat_arrays([array[:0], *(array.slice(*each) for each in ranges)])

    return pa.table({name: kept(array) for name, array in columns(table).items()})


def plain(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """The values of a few rows, free of the column's runs, dictionary and memory."""
    if is_runs(array):
        ends, labels = run_ends(array)
        return labels.take(ends.searchsorted(rows, "right"))
    flat = elements(array.take(rows))
    return shaped_like(
        array, flat.dictionary_decode() if pa.types.is_dictionary(flat.type) else flat
    )


def without_runs(table: pa.Table) -> pa.Table:
    """The table with a value for each row in every column."""
    encoded = (name for name, array in columns(table).items() if is_runs(array))
    return with_columns(table, {name: pa.array(values(table, name)) for name in encoded})


def row(table: pa.Table, number: int) -> pa.Table:
    """One row, in `plain` columns."""
    rows = np.array([number % table.num_rows])
    return pa.table({name: plain(array, rows) for name, array in columns(table).items()})


def concat_values(arrays: Sequence[pa.Array]) -> pa.Array:
    """One column after another. If any is encoded, so is the result."""
    if any(map(is_runs, arrays)):
        runs_of = (a if is_runs(a) else pc.run_end_encode(a, run_end_type="int64") for a in arrays)
        return pa.concat_arrays(list(runs_of))
    flats = [elements(array) for array in arrays]
    if any(pa.types.is_dictionary(flat.type) for flat in flats):
        flats = [flat.dictionary_encode() for flat in flats]
    return shaped_like(arrays[0], pa.concat_arrays(flats))


def concat(parts: Sequence[pa.Table]) -> pa.Table:
    """One table after another."""
    if len(parts) == 1:
        return parts[0]
    each = [columns(part) for part in parts]
    return pa.table({name: concat_values([own[name] for own in each]) for name in each[0]})
