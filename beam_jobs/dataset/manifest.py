"""manifest.json: the one file that says what a dataset is, and whose writing commits it."""

import dataclasses
import functools
import hashlib
import json
import math
import os
import types
import typing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from beam_jobs import storage
from beam_jobs.errors import DataError, JobError, suggest

if TYPE_CHECKING:
    from beam_jobs.dataset.layouts import RecordLayout
    from beam_jobs.transforms.sequence.cursors import RecordGrid

FORMAT_VERSION = 3
FILE_NAME = "manifest.json"
TOKENIZER_FILE_NAME = "tokenizer.json"


@dataclass(frozen=True)
class Stored:
    """One row's value as it lies in a record."""

    dtype: str  # float32, int64, string; or packed as bytes: uint8, uint16, int32, float64
    shape: tuple[int, ...]
    depth: int | None = None  # for indices: the value that means "nothing here"
    divisor: int | None = None  # for pixels: what loading divides them by
    scaling: str | None = None  # for pixels: the centre of each and then its unit, in base64

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Feature:
    """One row's value as `load` gives it."""

    dtype: str
    shape: tuple[int, ...]
    stored: Stored
    encoding: str | None = None
    vocabulary_size: int | None = None  # without the buckets for unknown values
    target_of: str | None = None
    shift: int | None = None
    computed_from: tuple[str, ...] | None = None  # the features that the preprocessing_fn reads

    @property
    def is_stored_as_index(self) -> bool:
        """Whether loading expands it to a one-hot."""
        return self.stored.depth is not None and self.dtype == "float32"

    @property
    def is_stored_as_pixels(self) -> bool:
        """Whether records have its raw values in a narrower type than it loads as."""
        return self.stored.dtype in ("uint8", "uint16") and self.stored.dtype != self.dtype


@dataclass(frozen=True)
class Shard:
    path: str
    records: int
    bytes: int
    sha256: str
    tail: str  # the last bytes, in hex: they hold a CRC, so they tell shards apart at once
    index: str
    index_sha256: str
    min_id: int
    max_id: int


@dataclass(frozen=True)
class Split:
    rows: int  # includes the dropped ones
    records: int
    dropped: int
    positions: int  # length of the stream: the rows, and the padding of `align_series`
    inter_cursor_space: int | None
    steps: int | None  # per lane
    missing: dict[str, int]  # written rows that lack a value, by feature
    out_of_vocabulary: dict[str, int]
    shards: tuple[Shard, ...]
    cut: dict[str, int] = field(default_factory=dict)  # rows that `max_length` shortened
    lane_starts: tuple[int, ...] | None = None  # with `whole_series`
    samples: int | None = None  # with the job's own settings
    spans: str | None = None  # with `samples`: the table of its series and ids
    series: int | None = None  # how many have rows here; formats 1 and 2 lack this and the times
    first_time: str | None = None  # of `order_by`: ISO 8601 in UTC for times, else the number
    last_time: str | None = None

    @property
    def written(self) -> int:
        return self.rows - self.dropped

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)


@dataclass(frozen=True)
class Windows:
    batch_size: int
    time_depth: int
    end: str
    align_series: bool
    whole_series: bool = False


@dataclass(frozen=True)
class Samples:
    """How the job would have samples cut, and then how their rows are stored."""

    context: int
    horizon: int
    future: tuple[str, ...]
    shift: int
    stride: int
    edges: str
    across_series: bool
    record_rows: int  # a split's last record may have fewer
    known: tuple[str, ...] = ()
    pack: str | None = None  # then `record_rows` is a whole number of samples, padding included
    id_dtype: str = "int64"  # of the ids of a record that has to list them
    made_up: tuple[str, ...] = ()  # the features that have a bit in a record's `made_up`
    time_order: tuple[str, ...] = ()  # the splits from early to late, with `split.by: time`
    order: tuple[str, ...] = ()  # what `order_by` holds: time, clock, number or string
    calendar: tuple[str, ...] = ()  # the features that follow from the time, with `every`
    every: int | None = None  # in microseconds, if there are such features


@dataclass(frozen=True)
class Day:
    """The place of a dataset in a chain of `--after`, throughout which a key keeps its id."""

    number: int = 0
    chain: str | None = None  # the `end_state` of the chain's first day
    after: str | None = None  # the `end_state` of the day before
    since: int = 0  # the number of the day on which its series began anew
    last_rows: str | None = None  # if they can go on: the file with each key's last row

    @property
    def continues(self) -> bool:
        return self.number > self.since


@dataclass(frozen=True)
class Ids:
    start: int
    next: int


@dataclass(frozen=True)
class Rows:
    """The counts of a job's rows.

    read + inserted = written + rejected + filtered + merged + dropped
    """

    read: int
    written: int
    rejected: int
    dropped: int
    filtered: int = 0
    inserted: int = 0
    empty: int = 0  # source rows without steps, which take no id
    merged: int = 0  # by `aggregate`, into the first row of their step

    @property
    def add_up(self) -> bool:
        left_out = self.rejected + self.filtered + self.merged + self.dropped
        return self.read + self.inserted == self.written + left_out

    def counts(self, job: dict[str, Any]) -> dict[str, int]:
        """The counts, without those that the job has no key for."""
        given = job.get("input", {}).keys() | job.get("sequence", {}).keys()
        is_idle = {
            "filtered": not given & {"where", "until", "min_rows"} and not self.filtered,
            "merged": not any("aggregate" in each for each in job["features"].values()),
            "inserted": "every" not in given,
            "empty": not self.empty,
        }
        return {name: count for name, count in vars(self).items() if not is_idle.get(name)}


@dataclass(frozen=True)
class Documents:
    """What `input.tokenize` made of the documents that were kept. Lengths are in tokens."""

    count: int
    tokens: int
    shortest: int
    median: int
    longest: int
    loss_tokens: int | None = None  # where a feature stores `loss`


@dataclass(frozen=True)
class Inputs:
    count: int
    bytes: int
    first: tuple[str, ...]  # the first few paths, for people
    path: str  # the list of all


@dataclass(frozen=True)
class Manifest:
    """The content of manifest.json. Its paths are relative to the dataset's folder."""

    format_version: int
    run: str
    created: str
    compression: str
    ids: Ids
    rows: Rows
    windows: Windows | None
    features: dict[str, Feature]
    splits: dict[str, Split]
    transform: str
    serving: str
    rejected: str
    statistics: str
    files: dict[str, str]  # the SHA-256 of each file beside the shards and their indices
    inputs: Inputs
    job: dict[str, Any]
    job_sha256: str  # of all that decides the output, apart from the input files
    transform_sha256: str
    versions: dict[str, str]
    detected: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    preprocessing_fn_sha256: str | None = None
    grown_from: tuple[str, ...] = ()  # the transforms that this one appends to, by 16 hex digits
    previous_run: str | None = None  # the replaced run, whose files are kept for its readers
    samples: Samples | None = None
    documents: Documents | None = None
    series: str | None = None  # the table of keys by series_id
    day: Day | None = None
    deviations: dict[str, float] | None = None  # of the columns that were rounded to float32

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise JobError(f"The dataset has no split {name!r}. {suggest(name, self.splits)}")
        return self.splits[name]

    @functools.cached_property
    def layout(self) -> "RecordLayout":
        from beam_jobs.dataset import layouts  # which is written in this module's terms

        return layouts.of_manifest(self)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """The axes that a loaded feature has before those of one row."""
        return self.layout.cell_shape

    @property
    def cell_features(self) -> dict[str, Feature]:
        """The features, and the id and flags that each row of a record has beside them."""
        return self.layout.companions | self.features

    @property
    def tokenizer_sha256(self) -> str | None:
        return self.files.get(f"{self.run}/{TOKENIZER_FILE_NAME}")

    @functools.cached_property
    def end_state(self) -> str:
        """A hash of all that a day hands on to the next, besides its transform."""
        day = self.day or Day()
        files = [self.files.get(path or "") for path in (self.series, day.last_rows)]
        return hashlib.sha256(json.dumps([day.after, self.ids.next, *files]).encode()).hexdigest()

    def grid(self, split: str) -> "RecordGrid":
        return self.layout.written_grid(split, self.split(split))

    @property
    def row_counts(self) -> dict[str, int]:
        return self.rows.counts(self.job)

    def to_json(self) -> bytes:
        document = dataclasses.asdict(self) | {"rows": self.row_counts}
        return json.dumps(document, indent=1).encode() + b"\n"


def describe(path: str | os.PathLike[str]) -> Manifest:
    """The manifest of the dataset at `path`."""
    folder = storage.absolute(path)
    manifest = find(folder)
    if manifest is None:
        raise JobError(f"{folder} holds no dataset: it has no {FILE_NAME}.")
    return manifest


def find(folder: str) -> Manifest | None:
    path = storage.join(folder, FILE_NAME)
    return parse(storage.read(path), path) if storage.stat(path) else None


def parse(content: bytes, path: str) -> Manifest:
    try:
        document = json.loads(content)
        version = document["format_version"]
        if version == 2:
            for split in document["splits"].values():
                split["spans"] = split.get("passages")
        if version <= FORMAT_VERSION:
            return build(Manifest, document)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged, or not from beam-jobs ({error!r}).") from None
    raise JobError(
        f"{path} has format_version {version}, but this release reads up to {FORMAT_VERSION}. "
        "Upgrade beam-jobs."
    )


def build(kind: Any, value: Any) -> Any:
    """`value` from JSON as the type `kind`. Keys that a later release has added are passed over."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else build(arguments[0], value)
    if origin is tuple:
        return tuple(build(arguments[0], item) for item in value)
    if origin is dict:
        return {key: build(arguments[1], item) for key, item in value.items()}
    if kind in (int, float, str, bool):
        if not isinstance(value, kind):
            raise TypeError(f"{value!r:.40} is no {kind.__name__}")
        return value
    if kind is Any:
        return value
    fields = _fields(kind)
    return kind(**{key: build(fields[key], item) for key, item in value.items() if key in fields})


_fields = functools.cache(typing.get_type_hints)
