"""Arrow's own file format (Feather), shared among workers by record batch."""

import contextlib
import itertools
from collections.abc import Iterator

import pyarrow as pa

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, is_list, locate, unnest
from beam_jobs.inputs.readers import streams
from beam_jobs.inputs.readers.base import Reader, blaming_file

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Arrow(Reader):
    name = "arrow"

    def recognises(self, head: bytes, name: str) -> bool:
        return head.startswith(b"ARROW1\0\0")

    def split(self, request: Request, path: str, task_bytes: int) -> list[Part]:
        if streams.is_compressed(path):
            return [Part()]
        with _open(path) as (file, size):
            count = file.num_record_batches
        bounds = [*range(0, count, max(count * task_bytes // size, 1)), count]
        return [Part(a, b, size=b - a) for a, b in itertools.pairwise(bounds)] or [Part()]

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = Spelling.given(request.options)
        with _open(path) as (file, _):
            for batch in map(
                file.get_batch, range(file.num_record_batches)[part.start : part.stop]
            ):
                batch.validate(full=True)
                found = unnest(zip(batch.schema.names, batch.columns, strict=True))
                arrays = list(map(_without_views, found.values()))
                chosen = {n: arrays[at] for n, at in locate(request, list(found), path).items()}
                size = sum(values.nbytes for values in chosen.values())
                step = max(batch.num_rows * request.batch_bytes // max(size, 1), 1)
                for start in range(0, batch.num_rows, step):
                    columns = {
                        name: values[start : start + step] for name, values in chosen.items()
                    }
                    yield Raw(min(step, batch.num_rows - start), columns, spelling)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with _open(file.path) as (opened, _):
            count = opened.num_record_batches
            if count < 2:
                return count and int(opened.get_batch(0).num_rows)
            return int(
                (count - 1) * opened.get_batch(0).num_rows + opened.get_batch(count - 1).num_rows
            )


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[pa.RecordBatchFileReader, int]]:
    """The file, and its size."""
    with blaming_file(path, "an Arrow file"), streams.open_seekable(path) as file:
        size = file.seek(0, 2)
        yield pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False)), size


def _without_views(values: pa.Array) -> pa.Array:
    """Polars keeps text as views, which Arrow cannot filter inside a list."""

    def plain_type(kind: pa.DataType) -> pa.DataType:
        if is_list(kind):
            return pa.large_list(plain_type(kind.value_type))
        return _VIEWS.get(kind, kind)

    return values.cast(plain_type(values.type)) if "_view" in str(values.type) else values
