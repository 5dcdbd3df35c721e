"""From a job to a `Run`: all that can be checked before Beam or TensorFlow is imported."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_jobs import inputs, storage
from beam_jobs.config import Job, read_job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.job import Ids, Transform
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.manifest import Manifest, describe
from beam_jobs.dataset.statistics import read_statistics
from beam_jobs.dataset.write.folder import new_run_name
from beam_jobs.errors import DataError, JobError, option
from beam_jobs.inputs import Column, InputFile, Source
from beam_jobs.inputs.memory import IN_MEMORY
from beam_jobs.job import features, layouts, reuse, thresholds
from beam_jobs.job.run import Run
from beam_jobs.job.user_function import UserFunction, read_user_function
from transforms.features.specs import FeatureSpec


@dataclass(frozen=True)
class Request:
    """A job with what it refers to, apart from its input."""

    job: Job
    user_function: UserFunction | None
    reused: Manifest | None
    allow_empty: bool
    s3_options: Mapping[str, str] = dataclasses.field(repr=False)
    images_stamp: str = ""  # of the image files that the input names

    @property
    def is_in_memory(self) -> bool:
        return self.job.input.path == {TRAIN: (IN_MEMORY,)}

    @property
    def sha256(self) -> str:
        """Equal for two requests that make the same dataset of the same files, wherever it goes."""
        places = {"output": {"path", "work_dir"}, "transform": True, "preprocessing_fn": True}
        identity: list[object] = [
            self.job.model_dump(mode="json", exclude_defaults=True, exclude=places),  # type: ignore[arg-type]
            self.job.split_names,
            self.user_function and self.user_function.sha256,
            self.reused and self.reused.transform_sha256,
        ]
        tokenize = self.job.input.tokenize
        identity += filter(None, [tokenize and tokenize.sha256(), self.images_stamp])
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def read_job_for_data(source: JobSource, defaults: Mapping[str, Any] | None = None) -> Job:
    try:
        read_job(source, (), defaults)
    except JobError:  # as it should be, for want of a path
        return read_job(source, [("input.path", IN_MEMORY)], defaults)
    raise JobError("The job names its input in `input.path`. Leave that out, or leave out data=.")


def make_request(
    job: Job,
    after: str | os.PathLike[str] | None = None,
    allow_empty: bool = False,
    s3_options: Mapping[str, str] | None = None,
) -> Request:
    if after is not None:
        previous = storage.absolute(after)
        if previous == job.output.path:
            raise JobError(
                f"{option('after')} names the output itself, {previous}; each run needs its own."
            )
        earlier = describe(previous)
        job = job.model_copy(update={"ids": Ids(start=earlier.ids.next)})
        if earlier.transform_sha256:  # an empty first day has had nothing to fit one to
            job = job.model_copy(update={"transform": Transform(reuse=previous)})
    _check_sizes(job, features.specs_of(job, _declared_columns(job)))
    return Request(
        job,
        read_user_function(job.preprocessing_fn) if job.preprocessing_fn else None,
        describe(job.transform.reuse) if job.transform.reuse else None,
        allow_empty,
        s3_options or {},
    )


def find_input(job: Job, job_file: str | None = None) -> list[InputFile]:
    function_file = job.preprocessing_fn and job.preprocessing_fn.rpartition(":")[0]
    tokenizer_file = job.input.tokenize and job.input.tokenize.file
    own = (job.output.path, job.output.work_dir, job_file, function_file, tokenizer_file)
    excluded = [path for path in own if path]
    return inputs.find_files(job.input, exclude=excluded, skips_images=inputs.names_images(job))


def make_run(request: Request, columns: Sequence[Column], source: Source | None = None) -> Run:
    job, reused = request.job, request.reused
    specs = features.specs_of(job, columns)
    _check_sizes(job, specs)
    thresholds.check(job, columns)
    if reused:
        reuse.check_reuse(job, specs, request.user_function, job.transform.reuse or "", reused)
    run = _assemble(request, columns, specs, source)
    if job.split and job.split.by == "series" and not run.has_series:
        raise JobError(
            "`split.by: series` needs series_by, series_per_file or starts_when in `sequence`."
        )
    learns = run.user_function or any(spec.learns for spec in specs)
    if learns and not reused and TRAIN not in job.split_names:
        raise JobError(
            "Vocabularies and statistics come from the train split, and input.path names none. "
            "Add one, or apply an earlier output's with `transform: {reuse: OUT}`."
        )
    return run


def open_run(request: Request, files: Sequence[InputFile], name: str | None = None) -> Run:
    """The run as a sample of its input settles it."""
    try:
        source = inputs.open_source(request.job, files)
    except inputs.NoRowsError as error:
        if not request.allow_empty:
            advice = f"For a dataset without records, pass {option('allow_empty', 'True')}."
            raise DataError(f"{error} {advice}") from None
        source = inputs.empty_source(request.job, files, _fitted_shapes(request))
    run = make_run(request, source.columns, source)
    return dataclasses.replace(run, name=name or run.name, keeps_receipts=True)


def declare_run(request: Request) -> Run:
    """The run as far as the job alone settles it, for rows that are not in files yet."""
    columns = _declared_columns(request.job)
    return _assemble(request, columns, features.specs_of(request.job, columns), None)


def _fitted_shapes(request: Request) -> dict[str, tuple[int, ...]]:
    """By column, as the rows had them that a reused transform was fitted to."""
    if not request.reused:
        return {}
    path = storage.join(request.job.transform.reuse or "", request.reused.statistics)
    return {
        inputs.feature_column(name): tuple(entry.definition.get("raw_shape", ()))
        for name, entry in read_statistics(path).items()
    }


def _assemble(
    request: Request, columns: Sequence[Column], specs: Sequence[FeatureSpec], source: Source | None
) -> Run:
    return Run(
        name=new_run_name(),
        job=request.job,
        job_sha256=request.sha256,
        columns=tuple(columns),
        specs=tuple(specs),
        source=source,
        user_function=request.user_function,
        reused_sha256=request.reused.transform_sha256 if request.reused else None,
        s3_options=request.s3_options,
        allow_empty=request.allow_empty,
    )


def _declared_columns(job: Job) -> list[Column]:
    """At the least size that the job file allows, before any input is opened."""
    return [dataclasses.replace(c, shape=c.shape or ()) for c in inputs.requested_columns(job)]


def _check_sizes(job: Job, specs: Sequence[FeatureSpec]) -> None:
    layouts.of_job(job, features.foresee_features(job, specs))
