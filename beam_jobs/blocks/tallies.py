"""What the stages count, and hand on to later ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from beam_jobs.blocks import Block, Streams
from beam_jobs.dataset.manifest import Feature
from beam_jobs.inputs import InputFile


@dataclass(frozen=True, slots=True)
class FileRows:
    number: int
    rows: int  # that have taken an id: with `input.steps`, the steps
    source_rows: int
    sha256: str | None = None


@dataclass(frozen=True, slots=True)
class Portion:
    """What one task has read. Its rows are numbered from 0 until all portions are counted."""

    key: tuple[int, ...]  # sorts portions into input order
    files: tuple[FileRows, ...]
    blocks: tuple[Block, ...]
    last_origin: int  # the row that starts its last series; -1 if that starts earlier
    rejects: tuple[Block, ...]  # a row for each, whose `id` is its number among the source rows
    step_starts: tuple[Block, ...]  # with steps, the first `id` of each source row
    left_out: Counter[str]  # the `rejected` and `filtered` ids; `unwanted` and `empty` source rows
    first_empty: int | None  # its number among the source rows
    numeric_keys: tuple[bool, ...]
    text_bytes: dict[str, int]
    warnings: tuple[str, ...]
    is_complete: bool  # false if it gave up over its bad rows

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def source_rows(self) -> int:
        return sum(file.source_rows for file in self.files)


@dataclass(frozen=True)
class Census:
    """All portions added up."""

    streams: Streams
    files: Sequence[InputFile]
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


@dataclass(frozen=True)
class Fitted:
    archive: str  # of transform/, serving/ and statistics.json
    sha256: str
    features: dict[str, Feature]
    warnings: tuple[str, ...] = ()
