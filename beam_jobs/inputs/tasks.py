"""Pieces of the input that a worker reads on its own, and the reading of one."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from beam_jobs import limits
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import Numbered
from beam_jobs.inputs.formats.registry import read_numbered, reader_of
from beam_jobs.inputs.raw import Part, Raw
from beam_jobs.inputs.source import Source
from beam_jobs.inputs.values.batch import Batch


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
    if len(group) > 1 or first.size <= source.task_bytes or streams.is_compressed(first.path):
        return [task]
    even_bytes = first.size // -(-first.size // source.task_bytes) + 1
    reader = reader_of(source.request.options, first)
    parts = _enlarged(reader.parts(source.request, first, min(even_bytes, limits.MIB)), even_bytes)
    if len(parts) == 1:
        return [task]
    ends = np.cumsum([part.size for part in parts]).tolist()
    sizes = np.diff([0, *(first.size * end // ends[-1] for end in ends)]).tolist()
    return [
        replace(task, key=(first.number, number), size=size, part=part)
        for number, (part, size) in enumerate(zip(parts, sizes, strict=True))
    ]


def _enlarged(small: Iterable[Part], size: int) -> list[Part]:
    """Joins a file's small parts into parts of about `size`, which together are all of it."""
    parts = [Part()]
    for part in small:
        if parts[-1].size < size:
            parts[-1] = replace(parts[-1], size=parts[-1].size + part.size)
        else:
            parts[-1:] = replace(parts[-1], stop=part.start), part
    return parts


def read_task(source: Source, task: ReadTask) -> Iterator[Batch]:
    """The task's rows in input order, bad ones included, in bounded memory."""
    raws = read_numbered(source.request, task.files, task.part)
    for raw, files in _merged(raws, source.request.batch_bytes):
        yield from source.rules.batches(source.columns, raw, files)


def _merged(raws: Iterable[Numbered], batch_bytes: int) -> Iterator[Numbered]:
    """Joins small batches that are alike, since typing has a fixed cost for each."""
    held: list[Numbered] = []
    held_kind, held_bytes = None, 0
    for raw, files in raws:
        if not raw.rows:
            continue
        kind = (raw.spelling, {name: values.type for name, values in raw.columns.items()})
        if held and (kind != held_kind or _is_piece(raw) or _is_piece(held[-1][0])):
            yield _join(held)
            held, held_bytes = [], 0
        held.append((raw, files))
        held_kind = kind
        held_bytes += files.nbytes + sum(values.nbytes + 256 for values in raw.columns.values())
        if held_bytes >= batch_bytes // 2:
            yield _join(held)
            held, held_bytes = [], 0
    if held:
        yield _join(held)


def _is_piece(raw: Raw) -> bool:
    return raw.continues or raw.is_unfinished


def _join(held: list[Numbered]) -> Numbered:
    if len(held) == 1:
        return held[0]
    raws = [raw for raw, _ in held]
    names = raws[0].columns
    columns = {name: pa.concat_arrays([raw.columns[name] for raw in raws]) for name in names}
    starts = itertools.accumulate([0, *(raw.rows for raw in raws[:-1])])
    faults = {
        start + row: fault
        for start, raw in zip(starts, raws, strict=True)
        for row, fault in raw.faults.items()
    }
    files = np.concatenate([numbers for _, numbers in held])
    return replace(raws[0], rows=len(files), columns=columns, faults=faults), files
