"""A feature's values in a table of rows: which are real, which are padding, and whose they are."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays.ranges import cut_by_size, offsets
from beam_jobs.transforms.arrays.text import byte_lengths
from beam_jobs.transforms.encodings.specs import FeatureSpec

KEY_SEPARATOR = b"\xff"  # between the columns of a series key; it never occurs in UTF-8

_SPELLED_BYTES = 16 << 20


def elements(table: pa.Table, column: str) -> pa.Array:
    """A column's values, row after row, whatever the shape of one."""
    chunked = table.column(column)
    array = chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    return pc.list_flatten(array) if pa.types.is_fixed_size_list(array.type) else array


def _by_row(array: pa.Array, spec: FeatureSpec) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False).reshape(-1, spec.raw_size)


def numbers(table: pa.Table, spec: FeatureSpec) -> np.ndarray:
    """A feature's numbers as `[rows, elements]`. A missing float is NaN, a missing integer 0."""
    array = elements(table, f"feature/{spec.name}")
    if array.null_count:
        blank = np.nan if pa.types.is_floating(array.type) else 0
        array = array.fill_null(pa.scalar(blank).cast(array.type))
    return _by_row(array, spec)


def text(table: pa.Table, spec: FeatureSpec) -> pa.Array:
    """A feature's strings, row after row, with a null for the padding of a list."""
    values = elements(table, f"feature/{spec.name}")
    if (padding := find_padding(table, spec)) is None:
        return values
    return values.take(pa.array(np.arange(len(values)), mask=padding.ravel()))


def slices(table: pa.Table, most_rows: int, specs: Sequence[FeatureSpec]) -> Iterator[pa.Table]:
    """The table in slices that stay small once the text of `specs` is spelled out for each row."""
    names = {f"feature/{spec.name}" for spec in specs if spec.raw_dtype == "string"}
    for start in range(0, table.num_rows, most_rows):
        part = table.slice(start, most_rows)
        sizes = np.zeros(part.num_rows, np.int64)
        for name in names.intersection(table.column_names):
            sizes += byte_lengths(elements(part, name)).reshape(part.num_rows, -1).sum(axis=1)
        for first, stop in cut_by_size(offsets(sizes), _SPELLED_BYTES):
            yield part[first:stop]


def lengths(table: pa.Table, spec: FeatureSpec) -> np.ndarray:
    """The lengths of the lists of a feature with `max_length`, before they were cut."""
    return elements(table, f"length/{spec.name}").fill_null(0).to_numpy()


def find_padding(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what lies past the end of a list."""
    if not spec.max_length:
        return None
    places = np.arange(spec.raw_size) // (spec.raw_size // spec.max_length)
    return places >= lengths(table, spec)[:, None]


def find_nulls(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what has no value. None if all have one."""
    values = elements(table, f"feature/{spec.name}")
    return _by_row(values.is_null(), spec) if values.null_count else None


def find_missing(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what the input lacked, even if it is filled forward. None if nothing."""
    missing, carried = find_nulls(table, spec), f"made_up/{spec.name}"
    if spec.fill == "previous" and table.schema.get_field_index(carried) >= 0:
        missing = _either(missing, _by_row(elements(table, carried), spec))
    padding = find_padding(table, spec)
    return missing if padding is None or missing is None else missing & ~padding


def find_unreal(table: pa.Table, spec: FeatureSpec) -> np.ndarray | None:
    """`[rows, elements]`: what is missing or padding, and so no part of any statistic."""
    return _either(find_missing(table, spec), find_padding(table, spec))


def _either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return first if second is None else second if first is None else first | second


def distinct(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, a null among them if any is missing, and each string's place there.

    >>> values, places = distinct(pa.DictionaryArray.from_arrays([2, None, 2], ["a", "b", "c"]))
    >>> values.to_pylist(), places.tolist()
    ([b'c', None], [0, 1, 0])
    """
    encoded = strings.dictionary_encode()
    values = encoded.dictionary.cast(pa.large_binary())
    places = encoded.indices
    if places.null_count:
        places = places.fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    places = places.to_numpy()
    is_used = np.zeros(len(values), bool)
    is_used[places] = True
    if is_used.all():
        return values, places
    return values.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1).take(places)


def distinct_keys(table: pa.Table) -> tuple[list[pa.Array], np.ndarray]:
    """The columns of the table's distinct series keys, and each row's place among those."""
    names = [name for name in table.column_names if name.startswith("key/")]
    values, places = distinct(elements(table, names[0]))
    columns = [values]
    for name in names[1:]:
        values, own = distinct(elements(table, name))
        pairs = pa.array(places.astype(np.int64) * len(values) + own).dictionary_encode()
        earlier, latest = np.divmod(pairs.dictionary.to_numpy(), len(values))
        columns = [*(column.take(earlier) for column in columns), values.take(latest)]
        places = pairs.indices.to_numpy()
    return [column.fill_null(b"") for column in columns], places


def join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """Each series key as one string."""
    return pc.binary_join_element_wise(*columns, pa.scalar(KEY_SEPARATOR, pa.large_binary()))


def key_text(joined: bytes) -> str:
    return ", ".join(repr(part.decode(errors="replace")) for part in joined.split(KEY_SEPARATOR))
