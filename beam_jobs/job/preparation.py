"""From a job to a `Run`: all that can be checked before Beam or TensorFlow is imported.

A run is first declared, from the job alone, and then settled by the head of its input.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from beam_jobs import inputs, storage
from beam_jobs.config import Job, read_job
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.job import Ids, Transform
from beam_jobs.config.reading import JobSource
from beam_jobs.dataset.folder import new_run_name
from beam_jobs.dataset.manifest import describe
from beam_jobs.errors import DataError, JobError, option
from beam_jobs.inputs import Column, InputFile, Source, joins
from beam_jobs.inputs.memory import IN_MEMORY
from beam_jobs.job import days, features, layouts, operations, reuse, thresholds
from beam_jobs.job.run import Run
from beam_jobs.job.user_function import read_user_function
from beam_jobs.transforms.encodings.specs import FeatureSpec


def read_job_for_data(source: JobSource, defaults: Mapping[str, Any] | None = None) -> Job:
    try:
        read_job(source, (), defaults)
    except JobError:  # as it should be, for want of a path
        return read_job(source, [("input.path", IN_MEMORY)], defaults)
    raise JobError("The job names its input in `input.path`. Leave that out, or leave out data=.")


def declare(job: Job, after: str | os.PathLike[str] | None = None, **options: Any) -> Run:
    """Makes a run from the job alone, with columns of the least size that the job allows.

    `options` are fields of the run.
    """
    if after is not None:
        folder = storage.absolute(after)
        job, earlier = _following(job, folder)
        options |= {"after": folder, "earlier": earlier}
    columns = tuple(replace(c, shape=c.shape or ()) for c in inputs.requested_columns(job))
    run = Run(
        name=new_run_name(),
        job=job,
        columns=columns,
        specs=_checked_specs(job, columns),
        user_function=read_user_function(job.preprocessing_fn) if job.preprocessing_fn else None,
        reused_sha256=job.transform.reuse and describe(job.transform.reuse).transform_sha256,
        **options,
    )
    return identify(run)


def identify(run: Run, images_stamp: str = "") -> Run:
    """The run with its job's hash.

    It is equal for jobs that make the same dataset of the same files, wherever that goes.
    """
    job, tokenize = run.job, run.job.input.tokenize
    places: Any = {"output": {"path", "work_dir"}, "transform": True, "preprocessing_fn": True}
    identity: list[object] = [
        job.model_dump(mode="json", exclude_defaults=True, exclude=places),
        job.split_names,
        run.user_function and run.user_function.identity,
        run.reused_sha256,
        *filter(
            None,
            [tokenize and tokenize.sha256(), images_stamp, run.earlier and vars(run.earlier.day)],
        ),
    ]
    identity += [[(f.path, f.size, f.stamp) for f in files] for files in joins.side_files(job)]
    sha256 = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return replace(run, job_sha256=sha256)


def find_input(job: Job, job_file: str | None = None) -> list[InputFile]:
    function_file = job.preprocessing_fn and job.preprocessing_fn.rpartition(":")[0]
    keys = job.input.tokenize
    tokenizer_files = [keys.file, *keys.chat_files.values()] if keys else []
    own = (job.output.path, job.output.work_dir, job_file, function_file, *tokenizer_files)
    excluded = [path for path in own if path]
    excluded += [file.path for files in joins.side_files(job) for file in files]
    return inputs.find_files(job.input, exclude=excluded, skips_images=inputs.names_images(job))


def open_input(declared: Run, files: Sequence[InputFile]) -> Run:
    try:
        source = inputs.open_source(declared.job, files)
    except inputs.NoRowsError as error:
        if not declared.allow_empty:
            advice = f"For a dataset without records, pass {option('allow_empty', 'True')}."
            raise DataError(f"{error} {advice}") from None
        source = inputs.empty_source(declared.job, files, reuse.fitted_shapes(declared.job))
        if declared.earlier:
            columns = thresholds.with_order(source.columns, declared.earlier.order)
            source = replace(source, columns=columns)
    return settle(declared, source)


def settle(declared: Run, source: Source) -> Run:
    job, columns = declared.job, joins.all_columns(source)
    run = replace(declared, columns=columns, specs=_checked_specs(job, columns), source=source)
    if run.earlier:
        thresholds.check_order(columns, run.earlier.order, "this input", run.after or "")
    operations.check(job, columns, joins.sides_of(source), run.earlier)
    for side in joins.sides_of(source):
        side.load()  # so that its faults stop the job before any work is done
    if job.transform.reuse:
        reuse.check_reuse(run, job.transform.reuse)
    if job.split and job.split.by == "series" and not run.has_series:
        raise JobError(
            "`split.by: series` needs series_by, series_per_file, starts_when or ends_when in "
            "`sequence`."
        )
    learns = run.user_function or any(spec.learns for spec in run.specs)
    if learns and not job.transform.reuse and TRAIN not in job.split_names:
        raise JobError(
            "Vocabularies and statistics come from the train split, and input.path names none. "
            "Add one, or apply an earlier output's with `transform: {reuse: OUT}`."
        )
    return run


def _following(job: Job, previous: str) -> tuple[Job, days.Earlier | None]:
    if previous == job.output.path:
        raise JobError(
            f"{option('after')} names the output itself, {previous}; each run needs its own."
        )
    earlier = describe(previous)
    job = job.model_copy(update={"ids": Ids(start=earlier.ids.next)})
    if earlier.transform_sha256:  # an empty first day has had nothing to fit one to
        job = job.model_copy(update={"transform": Transform(reuse=previous)})
    return job, days.find_earlier(job, previous, earlier)


def _checked_specs(job: Job, columns: Sequence[Column]) -> tuple[FeatureSpec, ...]:
    specs = reuse.as_fitted(job, features.specs_of(job, columns))
    layouts.of_job(job, features.foresee_features(job, specs))  # refuses records that are too large
    return specs
