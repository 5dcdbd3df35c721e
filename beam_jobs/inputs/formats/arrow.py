"""Arrow's own file format (Feather), shared among workers by record batch."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import Reader, blaming_file, even_parts
from beam_jobs.inputs.raw import Part, Raw, Request, Spelling, is_list, locate, relist, unnest

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Arrow(Reader):
    name = "arrow"
    signatures = (b"ARROW1\0\0",)

    def parts(self, request: Request, file: InputFile, size: int) -> Iterator[Part]:
        with _open(file.path) as opened:
            return even_parts(opened.num_record_batches, file, size)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        with _open(path) as file:
            numbers = range(file.num_record_batches)[part.start : part.stop]
            yield from raws_of(request, map(file.get_batch, numbers), path)

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        with _open(file.path) as opened:
            if (last := opened.num_record_batches - 1) < 0:
                return 0
            return int(last * opened.get_batch(0).num_rows + opened.get_batch(last).num_rows)


def raws_of(request: Request, batches: Iterable[pa.RecordBatch], path: str) -> Iterator[Raw]:
    """The wanted columns of record batches, which messages say are from `path`."""
    spelling = Spelling.given(request.options)
    for batch in batches:
        batch.validate(full=True)
        found = unnest(zip(batch.schema.names, batch.columns, strict=True))
        arrays = list(map(readable, found.values()))
        chosen = {n: arrays[at] for n, at in locate(request, list(found), path).items()}
        size = sum(values.nbytes for values in chosen.values())
        step = max(batch.num_rows * request.batch_bytes // max(size, 1), 1)
        for start in range(0, batch.num_rows, step):
            columns = {name: cells[start : start + step] for name, cells in chosen.items()}
            yield Raw(min(step, batch.num_rows - start), columns, spelling)


@contextlib.contextmanager
def _open(path: str) -> Iterator[pa.RecordBatchFileReader]:
    with blaming_file(path, "an Arrow file"), streams.open_seekable(path) as file:
        yield pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def readable(values: pa.Array) -> pa.Array:
    """`values` without views, and with each tensor as lists in its logical order."""
    kind = values.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors_as_lists(values)
    if is_list(kind) and holds(kind, pa.FixedShapeTensorType):
        return relist(values, readable(values.flatten()))
    plain_type = _with_leaves(kind, _without_view)
    return values if plain_type == kind else values.cast(plain_type)


def without_dictionaries(values: pa.Array) -> pa.Array:
    """Decodes dictionary columns at any depth.

    Views go first, since Arrow cannot look values up among them.
    """
    if not holds(values.type, pa.DictionaryType):
        return values
    values = values.cast(_with_leaves(values.type, _without_view))
    return values.cast(_with_leaves(values.type, _without_dictionary))


def holds(kind: pa.DataType, sought: type | pa.DataType) -> bool:
    """Whether `kind` is that type or of that class, or has such fields or items."""
    is_sought = isinstance(kind, sought) if isinstance(sought, type) else kind == sought
    return is_sought or any(holds(kind.field(n).type, sought) for n in range(kind.num_fields))


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_leaves(field.type, change)) for field in kind])
    if is_list(kind) and not pa.types.is_map(kind):
        item = _with_leaves(kind.value_type, change)
        return kind if item == kind.value_type else pa.large_list(item)
    return change(kind)


def _without_view(kind: pa.DataType) -> pa.DataType:
    """The type with a plain one in place of a view, also as the values of a dictionary.

    Polars keeps text as views, which Arrow cannot filter inside a list or a dictionary.
    """
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_view(kind.value_type), kind.ordered)
    return _VIEWS.get(kind, kind)


def _without_dictionary(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _tensors_as_lists(tensors: pa.Array) -> pa.Array:
    kind, stored = tensors.type, tensors.storage
    size = stored.type.list_size
    items = stored.values[stored.offset * size : (stored.offset + len(stored)) * size]
    order = (
        np.arange(size).reshape(kind.shape).transpose(kind.permutation or range(len(kind.shape)))
    )
    if kind.permutation:
        items = items.take((np.arange(len(stored))[:, None] * size + order.ravel()).ravel())
    for length in reversed(order.shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, length)
    return pa.FixedSizeListArray.from_arrays(items, *order.shape[:1] or [1], mask=stored.is_null())
