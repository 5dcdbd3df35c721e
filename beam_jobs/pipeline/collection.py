"""Rows from a PCollection. They become files; having no order, they get their ids once sorted."""

import dataclasses
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_jobs import blocks, storage, tfrecord
from beam_jobs.blocks import ID, Block
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job.work import WorkFolder
from beam_jobs.runtime.tasks import CollectStreams, Deal, Do, Gather, Given
from beam_jobs.transforms.rows.tables import CARRIED

_FOLDER = "rows"
_VALUE_BYTES = 32  # about what one value of a row takes in memory


class Spill(beam.PTransform):
    """Writes the columns `names` of a PCollection's rows to files in the work folder.

    It takes the elements, and gives the one list of those files.
    """

    def __init__(self, work: Given[WorkFolder], names: Sequence[str] | None) -> None:
        super().__init__()
        self._work, self._names = work, names

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        size = WorkFolder.block_bytes
        return (
            rows
            | beam.WindowInto(beam.window.GlobalWindows())
            | beam.BatchElements(size, size, element_size_fn=_size_of)
            | Do(spill, self._work, self._names)
            | beam.combiners.ToList()
            | Do(list_files, self._work)
        )


class Renumber(beam.PTransform):
    """Gives the rows of the one stream ids that count up from `first_id`.

    It takes and gives `Streams`. Rows of an earlier day keep their ids.
    """

    def __init__(self, work: Given[WorkFolder], first_id: int) -> None:
        super().__init__()
        self._work, self._first_id = work, first_id

    def expand(self, streams: beam.PCollection) -> beam.PCollection:
        tasks = (
            streams
            | beam.FlatMap(lambda own: enumerate(own.blocks))
            | "DealBlocks" >> Deal()
            | Do(count_new, self._work)
            | Gather()
            | Do(first_ids, self._work, self._first_id)
            | Deal()
        )
        return tasks | Do(renumber, self._work) | CollectStreams()


def spill(
    work: WorkFolder, elements: Sequence[Any], names: Sequence[str] | None
) -> Iterator[InputFile]:
    if records := [element for element in elements if isinstance(element, bytes)]:
        yield _write_records(work, records)
    rows = (element for element in elements if not isinstance(element, bytes))
    for table in memory.tables_of_elements(rows, names):
        yield memory.write_file(work.path_of(_FOLDER), [table])


def _write_records(work: WorkFolder, records: Sequence[bytes]) -> InputFile:
    """Writes serialized Examples as a TFRecord file, so they are read just as a file's are."""
    path = work.path_of(f"{_FOLDER}/{uuid.uuid4().hex}.tfrecord")
    headers = tfrecord.headers(np.array(list(map(len, records))))
    frames = zip(map(bytes, headers), records, map(bytes, tfrecord.footers(records)), strict=True)
    storage.write(path, b"".join(itertools.chain.from_iterable(frames)))
    info = storage.stat(path)
    assert info
    return InputFile(0, TRAIN, path, info.size, info.stamp)


def list_files(work: WorkFolder, files: Sequence[InputFile]) -> Iterator[list[InputFile]]:
    """Numbers the spilled files, largest first, since that is the head that gives the shapes."""
    files = files or [memory.write_file(work.path_of(_FOLDER), [])]
    ordered = sorted(files, key=lambda file: (-file.size, file.path))
    yield [dataclasses.replace(file, number=number) for number, file in enumerate(ordered)]


def count_new(work: WorkFolder, block: Block) -> Iterator[tuple[Block, int]]:
    yield block, int((blocks.read_block(work, block, [ID])[ID].to_numpy() > CARRIED).sum())


def first_ids(
    work: WorkFolder, counted: Sequence[tuple[Block, int]], first_id: int
) -> Iterator[tuple[int, tuple[Block, int]]]:
    for number, (block, count) in enumerate(sorted(counted, key=lambda pair: pair[0].order)):
        yield number, (block, first_id)
        first_id += count


def renumber(work: WorkFolder, task: tuple[Block, int]) -> Iterator[Block]:
    block, first_id = task
    table = blocks.read_block(work, block)
    is_new = (old := table[ID].to_numpy()) > CARRIED
    ids = pa.array(np.where(is_new, first_id - 1 + is_new.cumsum(), old))
    table = table.set_column(table.schema.get_field_index(ID), ID, ids)
    yield blocks.write_block(work, "renumber", block.split, block.place, table)


def _size_of(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return max(int(value.nbytes), 1)
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return _VALUE_BYTES + sum(map(_size_of, value.values()))
    if isinstance(value, list | tuple) and value:
        return len(value) * _size_of(value[0])
    return _VALUE_BYTES + (len(value) if isinstance(value, str | bytes) else 0)
