"""The `input` section: which files, and in which format."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from beam_jobs.config.arrangement import TRAIN, SplitName, train_first
from beam_jobs.config.dialect import Dialect
from beam_jobs.config.rows import RowKeys
from beam_jobs.config.section import Name, Names

Format = Literal[
    "csv", "jsonl", "text", "parquet", "arrow", "tfrecord", "npz", "npy", "hdf5", "images"
]
Paths = Annotated[Names, Field(min_length=1)]


def _by_split(given: Any) -> Any:
    return given if isinstance(given, dict) else {TRAIN: given}


class Input(Dialect, RowKeys):
    path: Annotated[
        dict[SplitName, Paths],
        Field(min_length=1),
        BeforeValidator(_by_split, json_schema_input_type=Paths | dict[str, Paths]),
        AfterValidator(train_first),
    ]
    """A file, folder, glob or a list of these; or a mapping from split name to such."""
    format: Format | None = None
    """Taken from each file's name and content by default."""
    groups: Name | None = None
    """The groups of an HDF5 file that are each a series, such as data/*."""

    @property
    def is_prose(self) -> bool:
        """Whether the files are documents, so that any text may be data."""
        return self.format == "text" or (not self.format and self.document is not None)
