"""The job file's top level, and the rules that hold between its sections."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from beam_jobs.config.arrangement import TRAIN, Sequence, Shuffle, Split, Target
from beam_jobs.config.feature import Feature
from beam_jobs.config.input import Input, Paths
from beam_jobs.config.layouts import Samples, Windows
from beam_jobs.config.section import Count, Exact, Name, Section, as_list
from beam_jobs.errors import suggest

RESERVED_NAMES = ("example_id", "reset", "valid", "window")


class Output(Section):
    path: Name
    compression: Literal["none", "gzip"] = "none"
    shard_mb: Annotated[float, Field(gt=0, le=100_000, allow_inf_nan=False)] = 32
    """Size of a shard before compression, in MiB. A shard holds at least one record."""
    work_dir: Name | None = None
    """Scratch space that all workers reach; inside `path` by default."""


class Ids(Section):
    start: Count = 0
    """The id of the first row."""


class BadRows(Section):
    max: Annotated[Exact, Field(ge=0)] = Decimal(0)
    """How many rows may be rejected: a count, or a fraction below 1."""

    @field_validator("max")
    @classmethod
    def _check(cls, limit: Decimal) -> Decimal:
        if limit >= 1 and limit != int(limit):
            raise ValueError("should be a whole number of rows, or a fraction below 1")
        return limit

    @property
    def is_fraction(self) -> bool:
        return 0 < self.max < 1

    def allowed(self, rows: int) -> int:
        return int(self.max * rows if self.is_fraction else self.max)


class Transform(Section):
    reuse: Name | None = None
    """An earlier output whose fitted transform is applied, instead of fitting a new one."""


def _with_path(given: Any) -> Any:
    return given if isinstance(given, dict | Section) else {"path": given}


def _features(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        given = dict.fromkeys(given)
    if not isinstance(given, dict):
        return given
    features: dict[str, Any] = {name: {} if keys is None else keys for name, keys in given.items()}
    tokenize = info.data["input"].tokenize if "input" in info.data else None
    for column, dtype in tokenize.default_dtypes.items() if tokenize else ():
        for name, keys in features.items():
            reads_it = isinstance(keys, dict) and [*as_list(keys.get("from") or name)] == [column]
            if reads_it and not keys.get("dtype") and not keys.get("encode"):
                features[name] = keys | {"dtype": dtype}
    return features


class Job(Section):
    """A beam-jobs job file."""

    input: Annotated[Input, BeforeValidator(_with_path, json_schema_input_type=Input | Paths)]
    features: Annotated[
        dict[Name, Feature],
        Field(min_length=1),
        BeforeValidator(_features, json_schema_input_type=dict[str, Feature | None] | list[str]),
    ]
    output: Annotated[Output, BeforeValidator(_with_path, json_schema_input_type=Output | str)]
    preprocessing_fn: Annotated[str, Field(pattern=r"^.+\.py:\w+$")] | None = None
    """Your own tf.Transform function, as file.py:function."""
    ids: Ids = Field(default_factory=Ids)
    sequence: Sequence = Field(default_factory=Sequence)
    split: Split | None = None
    shuffle: Shuffle | None = None
    targets: dict[Name, Target] = Field(default_factory=dict)
    windows: Windows | None = None
    samples: Samples | None = None
    bad_rows: BadRows = Field(default_factory=BadRows)
    transform: Transform = Field(default_factory=Transform)

    @property
    def split_names(self) -> tuple[str, ...]:
        return self.split.names if self.split else self.input.split_names

    @property
    def joins_rows(self) -> bool:
        """Whether a row of the output depends on which rows are its neighbours."""
        has_shift = any(target.shift for target in self.targets.values())
        fills_forward = any(feature.fill == "previous" for feature in self.features.values())
        return bool(self.windows or self.samples or has_shift or fills_forward)

    @property
    def needs_order(self) -> bool:
        """Whether the job joins rows or splits by time."""
        return self.joins_rows or bool(self.split and self.split.by == "time")

    @property
    def aggregates(self) -> bool:
        return any(feature.aggregate for feature in self.features.values())

    @property
    def flag_names(self) -> list[str]:
        return [added for name, each in self.features.items() for added in each.added_names(name)]

    @property
    def reserved_names(self) -> tuple[str, ...]:
        """What the output of this job has beside its features and targets."""
        names: tuple[str, ...] = RESERVED_NAMES
        if self.samples or any(feature.scale_by for feature in self.features.values()):
            names += ("series_id",)
        if self.samples and self.samples.pack:
            names += ("segment", "position")
        if self.samples and self.samples.horizon:
            future = self.samples.future
            coming = (*self.features, *self.flag_names) if future is None else future
            names += tuple(f"future_{name}" for name in (*coming, "example_id", "valid"))
            names += tuple(f"future_{name}" for name in self.samples.known)
        return names

    @model_validator(mode="after")
    def _check(self) -> "Job":
        self._check_names()
        self._check_split()
        self._check_series()
        self._check_layout()
        return self

    def _check_names(self) -> None:
        seen: set[str] = set()
        reserved = set(self.reserved_names)
        for name in (*self.features, *self.flag_names, *self.targets):
            if name in reserved:
                raise ValueError(
                    f"the name {name!r} is taken by the output itself; choose another, and say "
                    f"`from: {name}` if that is the column"
                )
            if name in seen:
                raise ValueError(f"two features, flags or targets are named {name!r}")
            seen.add(name)
        self._check_serving_names()
        if self.preprocessing_fn:
            return  # its outputs are known only once it has been traced
        sources = dict.fromkeys((*self.features, *self.flag_names))
        wanted = [(f"targets.{name}", target.feature) for name, target in self.targets.items()]
        wanted += [("samples.future", name) for name in self.samples and self.samples.future or ()]
        wanted += [("samples.known", name) for name in (self.samples.known if self.samples else ())]
        for key, name in wanted:
            if name not in sources:
                raise ValueError(f"{key}: there is no feature {name!r}. {suggest(name, sources)}")

    def _check_serving_names(self) -> None:
        """Refuses names that clash once TensorFlow turns a signature's inputs into identifiers."""
        flagged = [
            name
            for name, feature in self.features.items()
            if feature.value_dtype == "string"
            or feature.decode
            or (feature.fill is not None and not feature.value_dtype.startswith("float"))
        ]
        taken = {"self": "self"}
        for name in (*(f"{name}_missing" for name in flagged), *self.features):
            identifier = re.sub(r"\W", "_", name)
            if identifier in taken:
                raise ValueError(
                    f"features.{name}: the serving model could not tell this input from "
                    f"{taken[identifier]!r}; rename the feature and give its column as `from`"
                )
            taken[identifier] = name

    def _check_split(self) -> None:
        if self.split is None:
            return
        if self.input.split_names != (TRAIN,):
            key = "groups" if isinstance(self.input.groups, dict) else "path"
            raise ValueError(f"input.{key} already names the splits; remove that or `split`")
        keys = self.sequence.order_by
        if self.split.starts and not keys:
            raise ValueError("`split.starts` needs `sequence.order_by`")

    def _check_series(self) -> None:
        by = self.split and self.split.by
        if by == "row" and (shifted := [n for n, target in self.targets.items() if target.shift]):
            raise ValueError(
                f"targets.{shifted[0]}: with `split.by: row`, a row's neighbours lie in other "
                "splits; split by time or by series"
            )
        if not self.sequence.order_by and any(join.as_of for join in self.input.join):
            raise ValueError("input.join: `as_of` needs `sequence.order_by`, the time of each row")
        for name, feature in self.features.items():
            if feature.aggregate and not self.sequence.every:
                raise ValueError(
                    f"features.{name}: `aggregate` needs `sequence.every`, the length of a step"
                )
            if feature.scale_by and not self.sequence.series_by:
                raise ValueError(f"features.{name}: `scale_by: series` needs `sequence.series_by`")
            if feature.scale_by and by == "series":
                raise ValueError(
                    f"features.{name}: with `split.by: series`, no series outside train has "
                    "statistics of its own; remove `scale_by`, or split by time"
                )
            if feature.fill == "previous" and by == "row":
                raise ValueError(
                    f"features.{name}: with `split.by: row`, `fill: previous` would carry values "
                    "from one split into another; split by time or by series, or use `fill: mean`"
                )

    def _check_layout(self) -> None:
        if self.windows and self.samples:
            raise ValueError("`samples` takes the place of `windows`; remove one")
        if not (self.windows or self.samples):
            return
        section = "windows" if self.windows else "samples"
        if self.split and self.split.by == "row":
            raise ValueError(
                f"`split.by: row` would tear the sequences that `{section}` reads; split by time "
                "or by series"
            )
        if self.shuffle:
            remedy = "one" if self.windows else "it, and give `batches` a seed as `shuffle`"
            raise ValueError(
                f"`shuffle` would destroy the order that `{section}` reads; remove {remedy}"
            )
        for key in ("inter_cursor_space", "count"):
            value = getattr(self.windows, key, None)
            for split in value if isinstance(value, dict) else ():
                if split not in self.split_names:
                    raise ValueError(
                        f"windows.{key}: there is no split {split!r}. "
                        + suggest(split, self.split_names)
                    )
