"""The `input` section: which files, and in which format."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from beam_jobs.config.arrangement import TRAIN, OrderKey, SplitName, train_first
from beam_jobs.config.dialect import Dialect
from beam_jobs.config.rows import RowKeys
from beam_jobs.config.section import MappingOr, Name, Names, Text, as_list

Format = Literal[
    "csv", "jsonl", "text", "parquet", "arrow", "tfrecord", "npz", "npy", "hdf5", "images"
]
Paths = Annotated[Names, Field(min_length=1)]
Groups = MappingOr[
    Annotated[dict[SplitName, Name], Field(min_length=1), AfterValidator(train_first)], Name
]


def _by_split(given: Any) -> Any:
    return given if isinstance(given, dict) else {TRAIN: given}


def _order_key(given: Any) -> Any:
    return given if isinstance(given, dict | OrderKey) else {"column": given}


class Join(Dialect):
    path: Paths
    """The side table: a file, folder, glob or a list of these."""
    format: Format | None = None
    """Taken from each file's name and content by default."""
    by: MappingOr[dict[Name, Name], Names] = ()
    """The columns that must be equal, or a mapping from the input's to the side table's."""
    as_of: (
        Annotated[OrderKey, BeforeValidator(_order_key, json_schema_input_type=str | OrderKey)]
        | None
    ) = None
    """The side table's time column. A row gets the last side row that is not after it."""
    prefix: Text = ""
    """Put before the names of the side table's columns."""

    @property
    def pairs(self) -> dict[str, str]:
        """The side table's column for each of the input's in `by`."""
        return self.by if isinstance(self.by, dict) else {name: name for name in self.by}

    @model_validator(mode="after")
    def _check(self) -> "Join":
        if not self.by and not self.as_of:
            raise ValueError("a join needs `by`, the columns that must be equal, or `as_of`")
        return self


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
    groups: Groups | None = None
    """The HDF5 groups that are each a series: a pattern such as data/*, or an array that lists
    their names; or a mapping from split name to such."""
    join: Annotated[
        tuple[Join, ...], BeforeValidator(as_list, json_schema_input_type=Join | list[Join])
    ] = ()
    """Side tables, whose columns features can read."""

    @model_validator(mode="after")
    def _check_splits(self) -> "Input":
        if isinstance(self.groups, dict) and tuple(self.path) != (TRAIN,):
            raise ValueError("`path` and `groups` both name splits; leave that to one of them")
        return self

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(self.groups if isinstance(self.groups, dict) else self.path)

    @property
    def is_prose(self) -> bool:
        """Whether the files are documents, so that any text may be data."""
        return self.format == "text" or (not self.format and self.document is not None)
