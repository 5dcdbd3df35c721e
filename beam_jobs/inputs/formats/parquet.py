"""Parquet, shared among workers by row group."""

import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.arrow import readable
from beam_jobs.inputs.formats.base import Reader, blaming_file, local_name
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, is_list, locate, unnest
from beam_jobs.inputs.values.cells import plain, to_numpy
from beam_jobs.inputs.values.lists import elements_of

_PROBE_ROWS = 64
_MOST_ROWS = 1 << 16


class Parquet(Reader):
    name = "parquet"
    suffixes = "parquet|parq|pq"
    signatures = (b"PAR1\x15",)

    def parts(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        with _open(file.path) as opened:
            for number in range(opened.num_row_groups):
                yield Part(number, size=max(opened.metadata.row_group(number).total_byte_size, 1))

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_open(path))
            stored = [name for field in file.schema_arrow for name in _leaves(field)]
            constants = {k: v for k, v in _partition_values(path).items() if k not in stored}
            chosen = _choose(request, file, [*stored, *constants], path)
            groups = range(file.num_row_groups)[part.start : part.stop]
            expected = sum(file.metadata.row_group(number).num_rows for number in groups)
            if not expected:
                return
            used = set(filter(request.needs_values, chosen.values()))
            leaves = [leaf for leaf, name in enumerate(stored) if name in used] or [0]
            unit = "us" if _has_far_dates(file, path, groups, leaves) else "ns"
            as_codes = {chosen[name] for name in request.coded}
            coded = [
                n for n in leaves if stored[n] in as_codes and _is_stored_as_codes(file, groups, n)
            ]
            if coded or unit != "ns":
                file = stack.enter_context(_open(path, unit, coded))
            row_bytes = _row_bytes(file, groups, leaves, {stored[leaf] for leaf in coded})
            rows = min(2 * request.batch_bytes // row_bytes + 1, _MOST_ROWS)
            for batch in _batches(file, rows, groups, leaves):
                found = unnest(zip(batch.schema.names, batch.columns, strict=True))
                for name in used & constants.keys():
                    found[name] = pa.repeat(pa.scalar(constants[name], pa.string()), len(batch))
                columns = {
                    name: readable(found[own]) if own in used else pa.nulls(len(batch))
                    for name, own in chosen.items()
                }
                for name in request.times & chosen.keys() if request.wanted else used:
                    if frequency := _period_frequency(batch.schema, chosen[name]):
                        columns[name] = _period_starts(columns[name], frequency)
                expected -= len(batch)
                yield Raw(len(batch), columns, Spelling.given(request.options))
            if expected:
                raise DataError(f"{path} is damaged: its footer counts other rows than it holds.")

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with _open(file.path) as opened:
            return int(opened.metadata.num_rows)


@contextlib.contextmanager
def _open(path: str, int96_unit: str = "ns", coded: Sequence[int] = ()) -> Iterator[pq.ParquetFile]:
    with streams.open_seekable(path) as file, blaming_file(path, "Parquet"):
        name = local_name(file)
        with pq.ParquetFile(
            pa.OSFile(name) if name else file,
            read_dictionary=coded,
            buffer_size=limits.MIB,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        ) as parquet:
            yield parquet


def _leaves(field: pa.Field) -> Iterator[str]:
    """For each column that is stored for `field`, the dotted name of what it belongs to."""
    kind = getattr(field.type, "storage_type", field.type)
    children = [kind.field(number) for number in range(kind.num_fields)]
    if pa.types.is_struct(field.type):
        yield from (f"{field.name}.{name}" for child in children for name in _leaves(child))
    elif is_list(field.type) and not pa.types.is_map(field.type):
        yield from _leaves(children[0].with_name(field.name))
    else:
        yield from [field.name] * (sum(len(list(_leaves(child))) for child in children) or 1)


def _choose(request: Request, file: pq.ParquetFile, names: list[str], path: str) -> dict[str, str]:
    """The file's own name for each wanted column."""
    chosen = {name: names[place] for name, place in locate(request, names, path).items()}
    counts = Counter(name for field in file.schema_arrow for name in set(_leaves(field)))
    if repeated := [name for name in chosen.values() if counts[name] > 1]:
        raise DataError(f"{path} has the column {repeated[0]!r} twice. Rename one.")
    return chosen


def _is_stored_as_codes(file: pq.ParquetFile, groups: range, leaf: int) -> bool:
    """Whether a column of text has few values. Each batch gets a copy of its dictionary."""
    column = file.schema.column(leaf)
    chunks = (file.metadata.row_group(number).column(leaf) for number in groups)
    is_text = column.physical_type == "BYTE_ARRAY" and column.path == column.name
    return is_text and all(
        c.total_uncompressed_size <= limits.MIB + 3 * c.num_values for c in chunks
    )


def _batches(
    file: pq.ParquetFile, rows: int, groups: range, leaves: list[int]
) -> Iterator[pa.RecordBatch]:
    for batch in file.reader.iter_batches(rows, groups, leaves, use_threads=False):
        batch.validate(full=True)
        yield batch


def _partition_values(path: str) -> dict[str, str | None]:
    """The columns that Spark and Hive move into folder names, as in city=Oslo/part-0.parquet."""
    values: dict[str, str | None] = {}
    for folder in reversed(path.split("/")[:-1]):
        name, equals, value = folder.partition("=")
        if not name or not equals:
            break
        values[unquote(name)] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return values


def _has_far_dates(file: pq.ParquetFile, path: str, groups: range, leaves: list[int]) -> bool:
    """Whether any of Spark's INT96 times lies outside 1677 to 2262.

    As nanoseconds, such times wrap around silently.
    """
    leaves = [leaf for leaf in leaves if file.schema.column(leaf).physical_type == "INT96"]
    if not leaves:
        return False
    with _open(path, "us") as coarse:
        return any(
            abs(to_numpy(elements_of(times).values.cast(pa.int64()))).max(initial=0) > 2**63 // 1000
            for batch in _batches(coarse, _MOST_ROWS, groups, leaves)
            for times in unnest(zip(batch.schema.names, batch.columns, strict=True)).values()
        )


def _period_frequency(schema: pa.Schema, name: str) -> str | None:
    """The frequency of pandas Periods. Arrow knows their type only if pandas has told it."""
    place = schema.get_field_index(name)
    field = schema.field(place) if place >= 0 else pa.field(name, pa.null())
    notes = field.metadata or {}
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    return getattr(field.type, "freq", None)


def _period_starts(periods: pa.Array, frequency: str) -> pa.Array:
    import pandas

    ordinals = pc.fill_null(plain(periods), pandas.NaT.value).to_numpy()
    return pa.array(pandas.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _row_bytes(
    file: pq.ParquetFile, groups: range, leaves: list[int], coded: Collection[str]
) -> int:
    """A row's size in memory. Dictionary pages hide it from the footer, and first rows mislead."""
    sizes = [1]
    for group in map(file.metadata.row_group, groups):
        stored = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
        sizes.append(stored // max(group.num_rows, 1))
    rows = min(max(limits.MIB // max(sizes), 1), _PROBE_ROWS)
    for batch in itertools.islice(_batches(file, rows, groups, leaves), 1):
        columns = zip(batch.schema.names, batch.columns, strict=True)
        size = sum(plain(values).nbytes for name, values in columns if name not in coded)
        sizes.append(size // batch.num_rows + 4 * len(coded))
    return max(sizes)
