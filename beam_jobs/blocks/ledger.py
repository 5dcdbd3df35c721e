"""The run's list of input files, and the rows of them that were rejected."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, Block, notes
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.job.run import Run
from transforms.arrays.ranges import offsets

REJECTS_SHOWN = 5
_FILES = "files"

# Stands for the file of rows that came from none.
COLLECTION = InputFile(number=0, split="train", path="<PCollection>", size=0, stamp="")


def save_files(run: Run, files: Sequence[InputFile]) -> None:
    """Through the work folder, since a million paths do not fit into a pipeline's description."""
    notes.save(run, _FILES, list(files))


def load_files(run: Run) -> list[InputFile]:
    return notes.load(run, _FILES)


def rejected_rows(
    run: Run, rejects: Sequence[Block], file_rows: Sequence[int]
) -> Iterator[dict[str, Any]]:
    """The `file`, `row`, `column`, `value` and `reason` of each, in input order."""
    files = load_files(run) if rejects else []
    first_ids = offsets(list(file_rows), run.job.ids.start)
    for block in rejects:
        for reject in blocks.read_block(run, block).to_pylist():
            example_id = reject.pop(ID)
            number = int(np.searchsorted(first_ids, example_id, side="right")) - 1
            row = example_id - int(first_ids[number]) + 1 if run.source else None
            yield {"file": files[number].path, "row": row, **reject}


def describe_reject(reject: Mapping[str, Any]) -> str:
    place = [reject["file"], reject["row"] and f"row {reject['row']}"]
    place.append(reject["column"] and f"column {reject['column']!r}")
    place.append(reject["value"] is not None and f"value {reject['value']!r}")
    return f"{', '.join(filter(None, place))}: {reject['reason']}"


def too_many_rejects(run: Run, count: int, among: str, first: Iterable[str]) -> DataError:
    listed = "".join(f"  {line}\n" for line in first)
    return DataError(
        f"{count:,} of {among} {'is' if count == 1 else 'are'} bad, and bad_rows.max is "
        f"{run.job.bad_rows.max}:\n{listed}"
        "Mend them, or raise bad_rows.max to set such rows aside in rejected.jsonl."
    )
