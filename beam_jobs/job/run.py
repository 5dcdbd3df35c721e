"""All that a worker must know about a run. It is small, and travels with every step."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from beam_jobs import storage
from beam_jobs.config import Job
from beam_jobs.config.feature import Span
from beam_jobs.dataset import manifest
from beam_jobs.dataset.folder import WORK
from beam_jobs.inputs import Source, joins, rows
from beam_jobs.inputs.columns import END, START, Column
from beam_jobs.job import days
from beam_jobs.job.user_function import UserFunction
from beam_jobs.job.work import PickledOnce, WorkFolder
from beam_jobs.transforms.encodings.specs import FeatureSpec


@dataclass(frozen=True)
class Tuning:
    """Sizes that change how the work is cut up, and never the rows that come out."""

    block_bytes: int = 16 << 20
    chunk_bytes: int = 16 << 20  # of records that a writer builds at once
    fan_out: int = 128  # the most blocks that are sorted in one round


@dataclass(frozen=True)
class Run(PickledOnce):
    name: str
    job: Job
    columns: tuple[Column, ...]
    specs: tuple[FeatureSpec, ...]  # before fitting
    job_sha256: str = ""
    source: Source | None = None  # None until the rows are in files
    user_function: UserFunction | None = None
    reused_sha256: str | None = None
    after: str | None = None  # the folder of the day before
    earlier: days.Earlier | None = None  # what that day has left, if keys keep their ids
    s3_options: Mapping[str, str] = field(default_factory=dict, repr=False)
    started: float = field(default_factory=time.time)
    allow_empty: bool = False
    size: int | None = None  # about how many bytes its blocks will have, where that is known
    tuning: Tuning = Tuning()

    @property
    def folder(self) -> str:
        return storage.join(self.job.output.path, self.name)

    @functools.cached_property
    def work(self) -> WorkFolder:
        elsewhere = self.job.output.work_dir
        path = storage.join(self.folder, WORK)
        if elsewhere:
            path = storage.join(elsewhere, f"{self.name}.{WORK}")
        sizes = (self.tuning.block_bytes, self.tuning.chunk_bytes)
        return WorkFolder(path, self.name, self.folder, self.s3_options, *sizes)

    @property
    def other_inputs(self) -> list[str]:
        """Files beside the input that workers read: of earlier outputs, and of side tables."""
        folders = sorted(filter(None, {self.after, self.job.transform.reuse}))
        sides = (side.files[0].path for side in joins.sides_of(self.source))
        return [*(storage.join(folder, manifest.FILE_NAME) for folder in folders), *sides]

    @property
    def is_large(self) -> bool:
        """Whether the rows may fill too many blocks to be sorted in one round."""
        return self.size is None or self.size > self.tuning.fan_out * self.tuning.block_bytes

    @property
    def source_names(self) -> list[str] | None:
        """The input's columns that the job reads. None if a range or a join leaves that open."""
        if self.job.input.join:
            return None
        names: list[str] = []
        for column in rows.columns_to_read(self.job):
            if isinstance(column.sources, Span):
                return None
            names += column.sources
        return names

    @property
    def has_sort_keys(self) -> bool:
        return bool(self.job.sequence.series_by or self.job.sequence.order_by)

    @property
    def has_origin(self) -> bool:
        has_flags = any(column.name.startswith((START, END)) for column in self.columns)
        return self.job.sequence.series_per_file or has_flags

    @property
    def has_series(self) -> bool:
        return self.has_origin or bool(self.job.sequence.series_by)

    @property
    def has_series_ids(self) -> bool:
        return bool(self.job.samples) or any(f.scale_by for f in self.job.features.values())

    @property
    def goes_on(self) -> bool:
        """Whether the next day can continue this run's series."""
        return days.may_go_on(self.job) and not self.has_origin

    @property
    def has_segments(self) -> bool:
        """Whether anything depends on where in a stream one series ends and the next starts."""
        has_breaks = self.has_series or self.job.sequence.max_gap is not None
        return bool(self.job.samples or (has_breaks and (self.job.windows or self.job.targets)))

    @property
    def alignment(self) -> int:
        """The number of rows to a multiple of which each series is padded."""
        windows = self.job.windows
        return windows.time_depth if windows and windows.align_series else 1

    @property
    def shifts(self) -> list[int]:
        return sorted({target.shift for target in self.job.targets.values()})

    def features_ahead(self, shift: int) -> set[str]:
        """The features that targets need of the row `shift` later. A derived one may need any."""
        names = {t.feature for t in self.job.targets.values() if shift and t.shift == shift}
        return names if names <= self.job.features.keys() else set(self.job.features)
