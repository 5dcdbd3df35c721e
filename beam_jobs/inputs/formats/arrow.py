"""Arrow's own file format (Feather), shared among workers by record batch."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import Reader, blaming_file, even_pieces
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, is_list, locate, unnest

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Arrow(Reader):
    name = "arrow"
    signatures = (b"ARROW1\0\0",)

    def pieces(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        with _open(file.path) as opened:
            return even_pieces(opened.num_record_batches, file, size)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling = Spelling.given(request.options)
        with _open(path) as file:
            for number in range(file.num_record_batches)[part.start : part.stop]:
                batch = file.get_batch(number)
                batch.validate(full=True)
                found = unnest(zip(batch.schema.names, batch.columns, strict=True))
                arrays = list(map(_without_views, found.values()))
                chosen = {n: arrays[at] for n, at in locate(request, list(found), path).items()}
                size = sum(values.nbytes for values in chosen.values())
                step = max(batch.num_rows * request.batch_bytes // max(size, 1), 1)
                for start in range(0, batch.num_rows, step):
                    columns = {name: cells[start : start + step] for name, cells in chosen.items()}
                    yield Raw(min(step, batch.num_rows - start), columns, spelling)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with _open(file.path) as opened:
            if (last := opened.num_record_batches - 1) < 0:
                return 0
            return int(last * opened.get_batch(0).num_rows + opened.get_batch(last).num_rows)


@contextlib.contextmanager
def _open(path: str) -> Iterator[pa.RecordBatchFileReader]:
    with blaming_file(path, "an Arrow file"), streams.open_seekable(path) as file:
        yield pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def _without_views(values: pa.Array) -> pa.Array:
    """Polars keeps text as views, which Arrow cannot filter inside a list."""

    def plain_type(kind: pa.DataType) -> pa.DataType:
        if is_list(kind):
            return pa.large_list(plain_type(kind.value_type))
        return _VIEWS.get(kind, kind)

    return values.cast(plain_type(values.type)) if "_view" in str(values.type) else values
