"""Pieces of the input that a worker reads on its own, and the reading of one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from beam_jobs.formats.batch import Batch
from beam_jobs.formats.convert import convert
from beam_jobs.formats.detection import READERS, format_of, read_raw
from beam_jobs.formats.files import InputFile
from beam_jobs.formats.raw import BATCH_BYTES, Part, Raw
from beam_jobs.formats.source import Source

_TYPED_BYTES = 8 * BATCH_BYTES  # small images and absent lists grow a lot when they are typed


@dataclass(frozen=True)
class ReadTask:
    key: tuple[int, int]  # the first file's number and the part's; sorts into input order
    split: str
    files: tuple[InputFile, ...]
    size: int  # input bytes
    part: Part = Part()


def plan_tasks(source: Source, group: Sequence[InputFile]) -> list[ReadTask]:
    """One task for a group of small files, or several for a large file that can be cut."""
    first = group[0]
    task = ReadTask((first.number, 0), first.split, tuple(group), sum(file.size for file in group))
    if len(group) > 1 or first.size <= source.task_bytes:
        return [task]
    format = format_of(source.request.options, first)
    if format is None:
        return [task]
    even_bytes = first.size // -(-first.size // source.task_bytes) + 1
    parts = READERS[format].split(source.request, first.path, even_bytes)
    if len(parts) == 1:
        return [task]
    ends = np.cumsum([part.size for part in parts]).tolist()
    sizes = np.diff([0, *(first.size * end // ends[-1] for end in ends)]).tolist()
    return [
        replace(task, key=(first.number, number), size=size, part=part)
        for number, (part, size) in enumerate(zip(parts, sizes, strict=True))
    ]


def read_task(source: Source, task: ReadTask) -> Iterator[Batch]:
    """The task's rows in input order, bad ones included, in bounded memory."""
    raws = (
        (raw, file.number)
        for file in task.files
        for raw in read_raw(source.request, file, task.part)
        if raw.rows
    )
    row_bytes = sum(column.size * (1 if column.decode else 8) for column in source.columns)
    most_rows = max(_TYPED_BYTES // row_bytes, 1)
    for raw, files in _merged(raws, source.request.batch_bytes):
        for start in range(0, raw.rows, most_rows):
            stop = min(start + most_rows, raw.rows)
            yield convert(source.columns, _slice(raw, start, stop), files[start:stop])


def _slice(raw: Raw, start: int, stop: int) -> Raw:
    if stop - start == raw.rows:
        return raw
    columns = {name: values[start:stop] for name, values in raw.columns.items()}
    faults = {row - start: fault for row, fault in raw.faults.items() if start <= row < stop}
    return replace(raw, rows=stop - start, columns=columns, faults=faults)


def _merged(raws: Iterable[tuple[Raw, int]], batch_bytes: int) -> Iterator[tuple[Raw, np.ndarray]]:
    """Joins small batches that are alike, since typing has a fixed cost for each."""
    held: list[tuple[Raw, int]] = []
    held_kind, held_bytes = None, 0
    for raw, number in raws:
        kind = (raw.spelling, {name: values.type for name, values in raw.columns.items()})
        if held and kind != held_kind:
            yield _join(held)
            held, held_bytes = [], 0
        held.append((raw, number))
        held_kind = kind
        held_bytes += raw.rows + sum(v.get_total_buffer_size() + 256 for v in raw.columns.values())
        if held_bytes >= batch_bytes // 2:
            yield _join(held)
            held, held_bytes = [], 0
    if held:
        yield _join(held)


def _join(held: list[tuple[Raw, int]]) -> tuple[Raw, np.ndarray]:
    raws = [raw for raw, _ in held]
    counts = [raw.rows for raw in raws]
    files = np.repeat(np.array([number for _, number in held], np.int64), counts)
    if len(raws) == 1:
        return raws[0], files
    columns = {
        name: pa.concat_arrays([raw.columns[name] for raw in raws]) for name in raws[0].columns
    }
    starts = np.cumsum([0, *counts[:-1]]).tolist()
    faults = {
        start + row: fault
        for start, raw in zip(starts, raws, strict=True)
        for row, fault in raw.faults.items()
    }
    return replace(raws[0], rows=len(files), columns=columns, faults=faults), files
