"""Where each id came from: inputs.json lists the files, and steps.parquet the source rows."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs import storage
from beam_jobs.dataset import damage
from beam_jobs.dataset.manifest import Manifest
from beam_jobs.transforms.arrays.ranges import offsets

FILE_NAME = "inputs.json"
STEPS_FILE_NAME = "steps.parquet"
IN_MEMORY = "<data>"  # stands for the file of rows that were handed to `run`
_FIRST_ID = "first_id"
_ROWS_PER_GROUP = 1 << 17
_HASHED_UP_TO = 256 << 20


@dataclass(frozen=True)
class Sources:
    """The input files in id order. By column, because there may be millions."""

    path: list[str]
    split: list[str]
    bytes: list[int]
    stamp: list[str]
    sha256: list[str | None]
    rows: list[int]  # the ids that each took, unused ones included
    source_rows: list[int] | None = None  # only where a source row has steps

    def to_json(self) -> str:
        return json.dumps({key: value for key, value in vars(self).items() if value is not None})


def read_sources(folder: str, manifest: Manifest) -> Sources:
    path = storage.join(folder, manifest.inputs.path)
    known = {key.name for key in dataclasses.fields(Sources)}
    with damage.reading(path):
        document = json.loads(storage.read(path))
        return Sources(**{key: document[key] for key in known & document.keys()})


def locate(folder: str, manifest: Manifest, ids: np.ndarray) -> list[dict[str, Any]]:
    """The `file` and `row` (from 1) of each id, and its `step` (from 0) where rows have steps."""
    sources = read_sources(folder, manifest)
    ids = np.asarray(ids, np.int64)
    numbers, steps = ids - manifest.ids.start, None
    if sources.source_rows is not None:
        numbers, steps = _find_steps(storage.join(folder, manifest.run, STEPS_FILE_NAME), ids)
    files, rows = find_rows(sources.source_rows or sources.rows, numbers)
    paths = [None if sources.path[file] == IN_MEMORY else sources.path[file] for file in files]
    columns = {"file": paths, "row": rows} | ({} if steps is None else {"step": steps.tolist()})
    return [dict(zip(columns, place, strict=True)) for place in zip(*columns.values(), strict=True)]


def find_rows(file_rows: list[int], numbers: np.ndarray) -> tuple[list[int], list[int]]:
    """The file, and the row in it from 1, of source rows that are numbered through all files.

    >>> find_rows([2, 0, 3], np.array([0, 2, 4]))
    ([0, 2, 2], [1, 1, 3])
    """
    firsts = offsets(file_rows)
    files = np.searchsorted(firsts, numbers, side="right") - 1
    return files.tolist(), (numbers - firsts[files] + 1).tolist()


def write_steps(path: str, first_ids: Iterable[np.ndarray]) -> None:
    """The first id of every source row. Stored as differences, which take about a byte each."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({_FIRST_ID: pa.int64()})
    packing = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
    with (
        storage.create(path) as file,
        pq.ParquetWriter(file, schema, write_page_checksum=True, **packing) as writer,
    ):
        for some in first_ids:
            writer.write_table(pa.table([some], schema=schema), _ROWS_PER_GROUP)


def _find_steps(path: str, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each id's source row, and its step. Reads only the row groups that it needs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    numbers, steps = np.empty_like(ids), np.empty_like(ids)
    with damage.reading(path, OSError, pa.ArrowException), storage.open_file(path) as opened:
        file = pq.ParquetFile(opened, page_checksum_verification=True)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        before = offsets([group.num_rows for group in groups])
        lowest = [group.column(0).statistics.min for group in groups]
        homes = np.searchsorted(lowest, ids, side="right") - 1
        for home in np.unique(homes).tolist():
            first_ids = file.read_row_group(home, use_threads=False)[_FIRST_ID].to_numpy()
            own = homes == home
            # A row without steps has the first id of the next, which "right" then finds.
            places = np.searchsorted(first_ids, ids[own], side="right") - 1
            numbers[own], steps[own] = before[home] + places, ids[own] - first_ids[places]
    return numbers, steps


def content_hash(path: str, size: int) -> str | None:
    """The SHA-256 of a file that is cheap to hash, being local and small; else None.

    It lets a file that was merely copied or touched count as unchanged.
    """
    return sha256_of(path) if storage.is_local(path) and size <= _HASHED_UP_TO else None


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(path) as file:
        while chunk := file.read(1 << 22):
            digest.update(chunk)
    return digest.hexdigest()
