"""The account of the input: the file and row of each id, and the rows that were left out."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from beam_jobs import blocks, storage
from beam_jobs.blocks import ID, Block, Streams
from beam_jobs.config.tokenizer import TokenizerFile
from beam_jobs.dataset import sources
from beam_jobs.dataset.manifest import TOKENIZER_FILE_NAME, Documents, Inputs
from beam_jobs.inputs import InputFile
from beam_jobs.job.work import WorkFolder

REJECTED = "rejected.jsonl"
MARKER = "ReadRows"
_INPUTS_NAMED = 100


@dataclass(frozen=True)
class InputCounts:
    """All that was read, added up."""

    streams: Streams  # in input order
    first_id: int
    has_order: bool  # false for the rows of a PCollection, whose row numbers mean nothing
    files: list[InputFile]
    file_rows: list[int]
    file_source_rows: list[int]
    file_sha256: list[str | None]
    rejects: tuple[Block, ...]
    step_starts: tuple[Block, ...]
    rejected: int  # ids, as is `filtered`
    filtered: int
    empty: int  # source rows without steps, which take no id
    text_bytes: dict[str, float]  # per row, by feature
    warnings: tuple[str, ...] = ()
    documents: Documents | None = None
    deviations: dict[str, float] | None = None


def input_counts(work: WorkFolder) -> InputCounts:
    """Loads the saved `InputCounts`, for a task that needs them only to word an error."""
    return work.load(MARKER, InputCounts)


def places(counts: InputCounts, numbers: np.ndarray) -> Iterator[dict[str, Any]]:
    """The `file` and `row` of source rows, by their numbers in the whole input."""
    for file, row in zip(*sources.find_rows(counts.file_source_rows, numbers), strict=True):
        yield {"file": counts.files[file].path, "row": row if counts.has_order else None}


def place_of(work: WorkFolder, example_id: int) -> str:
    """For a message: the file, row and step that an id came from."""
    counts = input_counts(work)
    number, step, before = example_id - counts.first_id, None, 0
    for block in counts.step_starts:
        first_ids = blocks.read_block(work, block)[ID].to_numpy()
        if (found := int(first_ids.searchsorted(example_id, "right"))) > 0:
            number, step = before + found - 1, example_id - int(first_ids[found - 1])
        if found < block.rows:
            break
        before += block.rows
    return describe_place({**next(places(counts, np.array([number]))), "step": step})


def rejected_rows(work: WorkFolder, counts: InputCounts) -> Iterator[dict[str, Any]]:
    """The `file`, `row`, `column`, `value` and `reason` of each rejected row, in input order."""
    for block in counts.rejects:
        table = blocks.read_block(work, block)
        rejects = table.drop_columns(ID).to_pylist()
        for place, reject in zip(places(counts, table[ID].to_numpy()), rejects, strict=True):
            yield place | reject


def describe_place(place: Mapping[str, Any]) -> str:
    numbers = (f"{key} {place[key]}" for key in ("row", "step") if place.get(key) is not None)
    return ", ".join([place["file"], *numbers])


def describe_reject(reject: Mapping[str, Any]) -> str:
    parts = [describe_place(reject), reject["column"] and f"column {reject['column']!r}"]
    parts.append(reject["value"] and f"value {reject['value']!r}")
    return f"{', '.join(filter(None, parts))}: {reject['reason']}"


def publish(
    work: WorkFolder, counts: InputCounts, tokenizer: TokenizerFile | None
) -> tuple[Inputs, list[str]]:
    """Writes the account into the run's folder. Gives its summary, and the names of its files."""
    names, files = list[str](), counts.files

    def path_for(name: str) -> str:
        names.append(name)
        return work.output_path(name)

    has_steps = counts.step_starts and counts.has_order  # whose ids the sort gives anew
    listed = sources.Sources(
        path=[file.path for file in files],
        split=[file.split for file in files],
        bytes=[file.size for file in files],
        stamp=[file.stamp for file in files],
        sha256=counts.file_sha256,
        rows=counts.file_rows,
        source_rows=counts.file_source_rows if has_steps else None,
    )
    storage.write(path_for(sources.FILE_NAME), listed.to_json().encode())
    with storage.create(path_for(REJECTED)) as file:
        for reject in rejected_rows(work, counts):
            file.write(json.dumps(reject).encode() + b"\n")
    if has_steps:
        first_ids = (blocks.read_block(work, block)[ID].to_numpy() for block in counts.step_starts)
        sources.write_steps(path_for(sources.STEPS_FILE_NAME), first_ids)
    if tokenizer:
        storage.write(path_for(TOKENIZER_FILE_NAME), tokenizer.content)
    first = tuple(listed.path[:_INPUTS_NAMED])
    return Inputs(
        len(files), sum(listed.bytes), first, f"{work.run_name}/{sources.FILE_NAME}"
    ), names
