"""Parquet, shared among workers by row group."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from beam_jobs import limits, storage
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, locate, unnest
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.base import Reader
from beam_jobs.inputs.values.cells import plain

_PROBE_ROWS = 64
_MOST_ROWS = 1 << 16


class Parquet(Reader):
    name = "parquet"
    suffixes = "parquet|parq|pq"

    def recognises(self, head: bytes, name: str) -> bool:
        return head.startswith(b"PAR1\x15")

    def split(self, request: Request, path: str, task_bytes: int) -> list[Part]:
        if streams.is_compressed(path):
            return [Part()]
        with _open(path) as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        parts, start, size = [], 0, 0
        for stop, group in enumerate(groups, 1):
            size += max(group.total_byte_size, 1)
            if size >= task_bytes or stop == len(groups):
                parts.append(Part(start, stop, size=size))
                start, size = stop, 0
        return parts or [Part()]

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = Spelling(request.options.decimal, request.options.missing_values or ())
        with _open(path) as file:
            stored = list(_dotted(file.schema_arrow))
            constants = {k: v for k, v in _partition_values(path).items() if k not in stored}
            names = [*stored, *constants]
            chosen = {name: names[place] for name, place in locate(request, names, path).items()}
            counts = Counter(stored)
            if repeated := [name for name in chosen.values() if counts[name] > 1]:
                raise DataError(f"{path} has the column {repeated[0]!r} twice. Rename one.")
            groups = range(file.num_row_groups)[part.start : part.stop]
            expected = sum(file.metadata.row_group(number).num_rows for number in groups)
            if not expected:
                return
            selected = [name for name in dict.fromkeys(chosen.values()) if name not in constants]
            selected = selected or stored[:1]
            rows = _PROBE_ROWS
            if expected > _PROBE_ROWS:
                row_bytes = _row_bytes(file, groups, selected)
                rows = min(max(2 * request.batch_bytes // row_bytes, 1), _MOST_ROWS)
            for batch in file.iter_batches(rows, groups, selected, use_threads=False):
                batch.validate(full=True)
                found = unnest(zip(batch.schema.names, batch.columns, strict=True))
                for name, value in constants.items():
                    found[name] = pa.repeat(pa.scalar(value, pa.string()), batch.num_rows)
                expected -= batch.num_rows
                yield Raw(
                    batch.num_rows, {name: found[own] for name, own in chosen.items()}, spelling
                )
            if expected:
                raise DataError(f"{path} is damaged: its footer counts other rows than it holds.")

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with _open(file.path) as opened:
            return int(opened.metadata.num_rows)


@contextlib.contextmanager
def _open(path: str) -> Iterator[pq.ParquetFile]:
    with streams.open_seekable(path) as file:
        is_plain = storage.is_local(path) and getattr(file, "name", None) == path
        try:
            # Arrow's own file keeps the GIL out of the reads.
            with pq.ParquetFile(
                pa.OSFile(path) if is_plain else file,
                buffer_size=limits.MIB,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as parquet:
                yield parquet
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if streams.is_store_failure(error):
                raise
            raise DataError(f"{path} is cut, damaged or not Parquet: {error}") from None


def _dotted(fields: pa.Schema | pa.StructType, prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _dotted(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def _partition_values(path: str) -> dict[str, str | None]:
    """The columns that Spark and Hive move into folder names, as in city=Oslo/part-0.parquet."""
    values: dict[str, str | None] = {}
    for folder in reversed(path.split("/")[:-1]):
        name, equals, value = folder.partition("=")
        if not name or not equals:
            break
        values[unquote(name)] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return values


def _row_bytes(file: pq.ParquetFile, groups: range, names: list[str]) -> int:
    """In memory, which dictionary pages hide from the footer; and the first rows may be small."""
    sizes = [1]
    for batch in itertools.islice(
        file.iter_batches(_PROBE_ROWS, groups, names, use_threads=False), 1
    ):
        batch.validate(full=True)
        sizes.append(sum(plain(values).nbytes for values in batch.columns) // batch.num_rows)
    for group in map(file.metadata.row_group, groups):
        sizes.append(group.total_byte_size // max(group.num_rows, 1))
    return max(sizes)
