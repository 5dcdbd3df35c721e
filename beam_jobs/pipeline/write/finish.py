"""Puts the last files in place, checks that every row is accounted for, and drafts the manifest."""

import datetime
import importlib.metadata
import platform
from collections.abc import Iterator, Sequence

import beam_jobs
from beam_jobs import storage
from beam_jobs.blocks import Streams, provenance
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.dataset import quality, series, sources, statistics
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import FORMAT_VERSION, Ids, Manifest, Rows, Split
from beam_jobs.job import layouts
from beam_jobs.job.fitted import Fitted, unpack
from beam_jobs.job.run import Run
from beam_jobs.pipeline.write import records
from beam_jobs.pipeline.write.builder import WrittenShard, part_path
from beam_jobs.runtime.steps import Flow, Stage
from beam_jobs.transforms.sequence.cursors import Layout

_LIBRARIES = ("apache-beam", "tensorflow", "tensorflow-transform", "pyarrow", "numpy")


class Finish(Stage):
    """`rows` are the streams before any padding, and `streams` those that were written."""

    def expand(self, flows: tuple[Flow, ...]) -> Flow:
        return self.gather(finish, *flows)


def finish(
    run: Run,
    counted: Sequence[InputCounts],
    rows: Sequence[Streams],
    streams: Sequence[Streams],
    fitted: Sequence[Fitted],
    written: Sequence[WrittenShard],
) -> Iterator[Manifest]:
    job, census, transform = run.job, counted[0], fitted[0]
    ordered = sorted(written, key=lambda shard: shard.number)
    layout, grids, remarks = records.lay_out(run, streams[0], transform, census)
    warnings = [*(run.source.warnings if run.source else ()), *census.warnings, *rows[0].warnings]
    warnings += remarks
    splits = {}
    for number, name in enumerate(job.split_names):
        own = [shard for shard in ordered if shard.split == number]
        count = int(rows[0].starts(number)[-1])
        found = sum((shard.quality for shard in own), quality.Counts())
        splits[name] = _describe_split(run, layout, count, grids[number], own, found)
        warnings += quality.warnings(run.specs, name, sum(shard.ids for shard in own), found)

    def save(name: str, content: bytes) -> str:
        storage.write(storage.join(run.folder, name), content, durable=True)
        saved.append(f"{run.name}/{name}")
        return saved[-1]

    saved: list[str] = []
    parts = {
        name: map(storage.read, [part_path(run, n, shard) for shard in range(len(split.shards))])
        for n, (name, split) in enumerate(splits.items())
    }
    splits, remarks = layout.finish_splits(splits, parts, save)
    warnings += remarks

    models = unpack(run.work, transform.archive, run.folder, durable=True)
    listed, names = provenance.publish(run, census)
    output_bytes = sum(each.shard.bytes for each in written)
    keys = f"{run.name}/{series.FILE_NAME}" if run.has_series_ids else None
    files = [f"{run.name}/{name}" for name in (*models, *names)]
    files += filter(None, (keys, *saved))
    yield Manifest(
        format_version=FORMAT_VERSION,
        run=run.name,
        created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        compression=job.output.compression,
        ids=Ids(job.ids.start, job.ids.start + sum(census.file_rows)),
        rows=_account(census, rows[0], splits, written),
        **layout.manifest_keys,
        series=keys,
        features=transform.features,
        splits=splits,
        transform=f"{run.name}/transform",
        serving=f"{run.name}/serving",
        rejected=f"{run.name}/{provenance.REJECTED}",
        statistics=f"{run.name}/{statistics.FILE_NAME}",
        files={path: sources.sha256_of(storage.join(job.output.path, path)) for path in files},
        inputs=listed,
        job=job.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        job_sha256=run.job_sha256,
        transform_sha256=transform.sha256,
        grown_from=transform.grown_from,
        versions=_versions(),
        detected=run.source.detected if run.source else {},
        warnings=(
            *warnings,
            *transform.warnings,
            *layouts.check_growth(listed.bytes, output_bytes),
        ),
        preprocessing_fn_sha256=run.user_function.sha256 if run.user_function else None,
    )


def _describe_split(
    run: Run,
    layout: RecordLayout,
    rows: int,
    grid: Layout,
    own: Sequence[WrittenShard],
    found: quality.Counts,
) -> Split:
    count, written = sum(each.shard.records for each in own), sum(each.rows for each in own)
    # The grid drops positions, and with `align_series` some of those are padding.
    is_accounted = grid.dropped - (grid.length - rows) <= rows - written <= grid.dropped
    if count != grid.windows or not is_accounted:
        raise RuntimeError(f"{count} records with {written} of {rows} rows, for {grid}.")
    return Split(
        rows=rows,
        records=count,
        dropped=rows - written,
        positions=grid.length,
        **layout.split_keys(grid),
        missing=quality.missing(run.specs, found),
        out_of_vocabulary=quality.unknown(run.specs, found),
        cut=quality.cut(run.specs, found),
        shards=tuple(each.shard for each in own),
    )


def _account(
    census: InputCounts, streams: Streams, splits: dict[str, Split], written: Sequence[WrittenShard]
) -> Rows:
    rows = Rows(
        read=sum(census.file_rows),
        written=sum(each.rows for each in written),
        rejected=census.rejected,
        dropped=sum(split.dropped for split in splits.values()),
        filtered=census.filtered,
        empty=census.empty,
        inserted=sum(block.inserted for block in streams.blocks),
    )
    if rows.read + rows.inserted != rows.written + rows.rejected + rows.filtered + rows.dropped:
        raise RuntimeError(f"The runner has lost or repeated work: {rows}.")
    return rows


def _versions() -> dict[str, str]:
    versions = {"beam-jobs": beam_jobs.__version__, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in _LIBRARIES}
