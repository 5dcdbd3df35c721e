"""Puts the last files in place, checks that every row is accounted for, and drafts the manifest."""

import datetime
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam

import beam_jobs
from beam_jobs import storage
from beam_jobs.blocks import Streams, provenance
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.writing import RecordPlan, SplitTotals
from beam_jobs.config import Job
from beam_jobs.config.tokenizer import TokenizerFile
from beam_jobs.dataset import quality, series, sources, statistics
from beam_jobs.dataset.manifest import FORMAT_VERSION, Day, Ids, Manifest, Rows, Split
from beam_jobs.job import layouts
from beam_jobs.job.fitted import Fitted, unpack
from beam_jobs.job.run import Run
from beam_jobs.job.work import PickledOnce, WorkFolder
from beam_jobs.runtime.tasks import Do, Given
from beam_jobs.transforms.encodings.specs import FeatureSpec

_LIBRARIES = ("apache-beam", "tensorflow", "tensorflow-transform", "pyarrow", "numpy")


@dataclass(frozen=True)
class JobFacts(PickledOnce):
    """What a manifest says that was known before any row was read."""

    job: Job
    specs: tuple[FeatureSpec, ...]
    job_sha256: str
    function_sha256: str | None
    tokenizer: TokenizerFile | None
    detected: dict[str, Any]
    warnings: tuple[str, ...]
    has_series_ids: bool
    day: Day | None

    @classmethod
    def of(cls, run: Run) -> "JobFacts":
        source = run.source
        tokenizer = source.rules.tokenizer if source else None
        keeps_ids = run.goes_on or (run.has_series_ids and run.job.sequence.series_by)
        return cls(
            job=run.job,
            specs=run.specs,
            job_sha256=run.job_sha256,
            function_sha256=run.user_function.sha256 if run.user_function else None,
            tokenizer=tokenizer.file if tokenizer else None,
            detected=source.detected if source else {},
            warnings=tuple(source.warnings) if source else (),
            has_series_ids=run.has_series_ids,
            day=(run.earlier.day if run.earlier else Day()) if keeps_ids else None,
        )


class DraftManifest(beam.PTransform):
    """Checks that every row is accounted for, and drafts the manifest for the driver to commit.

    It takes the result of `WriteShards`, the `InputCounts`, the `Streams` before any padding, the
    `Fitted`, and where series go on the name of the file of their last rows. It gives a `Manifest`.
    """

    def __init__(self, work: Given[WorkFolder], facts: Given[JobFacts]) -> None:
        super().__init__()
        self._work, self._facts = work, facts

    def expand(self, inputs: Any) -> beam.PCollection:
        written, *others = inputs
        sides = map(beam.pvalue.AsSingleton, others)
        return written | Do(draft_manifest, self._work, self._facts, *sides)


def draft_manifest(
    work: WorkFolder,
    written: tuple[RecordPlan, Mapping[str, SplitTotals]],
    facts: JobFacts,
    counts: InputCounts,
    streams: Streams,
    fitted: Fitted,
    last_rows: str | None = None,
) -> Iterator[Manifest]:
    job, (plan, totals) = facts.job, written
    warnings = [*facts.warnings, *counts.warnings, *plan.warnings]
    splits, parts = {}, {}
    for number, name in enumerate(job.split_names):
        own = totals.get(name, SplitTotals.add([]))
        own.shards.sort(key=lambda pair: pair[0].path)
        splits[name] = _describe_split(facts, plan, name, int(streams.starts(number)[-1]), own)
        parts[name] = map(storage.read, [work.path_of(part.name) for _, part in own.shards if part])
        warnings += quality.warnings(facts.specs, name, own.ids, own.counts)

    for extent in streams.extents:
        name, times = job.split_names[extent.split], (extent.first_time, extent.last_time)
        first, last = map(extent.spelled, times)
        splits[name] = replace(splits[name], series=extent.series, first_time=first, last_time=last)

    def in_run(name: str) -> str:
        return f"{work.run_name}/{name}"

    def save(name: str, content: bytes) -> str:
        storage.write(work.output_path(name), content)
        names.append(name)
        return in_run(name)

    inputs, names = provenance.publish(work, counts, facts.tokenizer)
    names += unpack(work, fitted.archive, work.run_folder)
    names += [series.FILE_NAME] * facts.has_series_ids
    names += filter(None, [last_rows])
    splits, remarks = plan.layout.finish_splits(splits, parts, save)
    warnings += [*remarks, *fitted.warnings]
    warnings += layouts.check_growth(inputs.bytes, sum(split.bytes for split in splits.values()))
    yield Manifest(
        format_version=FORMAT_VERSION,
        run=work.run_name,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        compression=job.output.compression,
        ids=Ids(job.ids.start, job.ids.start + sum(counts.file_rows)),
        rows=_account(counts, streams, splits),
        **plan.layout.manifest_keys,
        series=in_run(series.FILE_NAME) if facts.has_series_ids else None,
        day=facts.day and replace(facts.day, last_rows=last_rows and in_run(last_rows)),
        features=fitted.features,
        splits=splits,
        transform=in_run("transform"),
        serving=in_run("serving"),
        rejected=in_run(provenance.REJECTED),
        statistics=in_run(statistics.FILE_NAME),
        files={in_run(name): sources.sha256_of(work.output_path(name)) for name in names},
        inputs=inputs,
        documents=counts.documents,
        deviations=counts.deviations,
        job=job.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        job_sha256=facts.job_sha256,
        transform_sha256=fitted.sha256,
        grown_from=fitted.grown_from,
        versions=_versions(),
        detected=facts.detected,
        warnings=tuple(warnings),
        preprocessing_fn_sha256=facts.function_sha256,
    )


def _describe_split(
    facts: JobFacts, plan: RecordPlan, name: str, rows: int, totals: SplitTotals
) -> Split:
    grid, shards = plan.grids[name], tuple(shard for shard, _ in totals.shards)
    records, dropped = sum(shard.records for shard in shards), rows - totals.rows
    # The grid drops positions, and with `align_series` some of those are padding.
    is_accounted = grid.dropped - (grid.length - rows) <= dropped <= grid.dropped
    if records != grid.windows or not is_accounted:
        raise RuntimeError(f"{records} records with {totals.rows} of {rows} rows, for {grid}.")
    return Split(
        rows=rows,
        records=records,
        dropped=dropped,
        positions=grid.length,
        **plan.layout.split_keys(grid),
        missing=quality.missing(facts.specs, totals.counts),
        out_of_vocabulary=quality.unknown(facts.specs, totals.counts),
        cut=quality.cut(facts.specs, totals.counts),
        shards=shards,
    )


def _account(counts: InputCounts, streams: Streams, splits: Mapping[str, Split]) -> Rows:
    rows = Rows(
        read=sum(counts.file_rows),
        written=sum(split.written for split in splits.values()),
        rejected=counts.rejected,
        dropped=sum(split.dropped for split in splits.values()),
        filtered=counts.filtered + streams.counts.get("filtered", 0),
        empty=counts.empty,
        inserted=streams.counts.get("inserted", 0),
        merged=streams.counts.get("merged", 0),
    )
    if not rows.add_up:
        raise RuntimeError(f"The runner has lost or repeated work: {rows}.")
    return rows


def _versions() -> dict[str, str]:
    versions = {"beam-jobs": beam_jobs.__version__, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in _LIBRARIES}
