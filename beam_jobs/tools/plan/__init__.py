"""What a run would write: its first stages, run on as much input as a few seconds allow."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, inputs
from beam_jobs.blocks import Streams, numbering, provenance, scanning
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.sorting import SequenceOrder
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.job import BadRows
from beam_jobs.config.rows import TOKEN
from beam_jobs.dataset import text
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import Feature, describe
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.job import features, layouts, preparation, scratch
from beam_jobs.job.run import Run
from beam_jobs.pipeline import align, links
from beam_jobs.tools.plan import skips
from beam_jobs.tools.plan.reading import Reading, read_input
from beam_jobs.tools.plan.sizes import Sizes
from beam_jobs.tools.plan.splits import Split, count_splits

SECONDS = 4.0  # of processor time for reading, after which the rest is estimated
_TOKENS_SHOWN = 60


class _Rehearsal(Run):
    has_segments = True  # series are counted even where no record depends on them


@dataclass(frozen=True)
class Forecast:
    run: Run
    census: InputCounts  # of the rows that were read
    is_exact: bool
    layout: RecordLayout
    features: dict[str, Feature]
    splits: dict[str, Split]
    counts: dict[str, dict[str, Any]]  # by split, as they are shown
    inserted: int
    scratch_bytes: int
    first_tokens: str | None
    warnings: tuple[str, ...]


def forecast(declared: Run, files: Sequence[InputFile]) -> Forecast:
    """Raises what the run would, as far as the rows that were read show it."""
    real = preparation.settle(declared, inputs.open_source(declared.job, files))
    with tempfile.TemporaryDirectory(prefix="beam-jobs-plan-") as folder:
        output = real.job.output.model_copy(update={"path": folder, "work_dir": None})
        rehearsal = _with(real, output=output, shuffle=None)  # a shuffle changes no count
        return _rehearse(
            real, _Rehearsal(**{f.name: getattr(rehearsal, f.name) for f in fields(Run)}), files
        )


def _rehearse(real: Run, run: Run, files: Sequence[InputFile]) -> Forecast:
    assert run.source
    job, reading = run.job, read_input(run, files, SECONDS)
    census, streams, foreseen = _arrange(run, reading, files)
    laid_out = streams
    if run.alignment > 1:
        ends = [each for block in streams.blocks for each in links.find_ends(run.work, block)]
        (tasks,) = links.link_ends(run.work, ends)
        laid_out = Streams.of(b for t in tasks for b in align.pad_block(run.work, t, run.alignment))
    described, remarks = _features(run, streams, reading.is_whole)
    warnings = [*run.source.warnings, *census.warnings, *remarks]
    warnings += features.idle_keys(job)

    next_id = job.ids.start + round(sum(census.file_rows) * reading.factor)
    reading = replace(reading, factors=[factor * (1 + foreseen) for factor in reading.factors])
    layout = layouts.of_job(job, described, census.text_bytes, run.columns, next_id)
    splits = dict(count_splits(run, layout, reading, streams, laid_out))
    sizes = Sizes(run, census, layout, described, next_id)
    counts = {name: _counts(split, sizes) for name, split in splits.items()}
    for name, split in splits.items():
        if reading.is_whole or split.rows:  # a sample says nothing of a split that starts later
            warnings += layouts.check_split(
                layout, name, split.grid, may_be_empty=run.after is not None
            )
    if reading.is_whole:
        samplers = {name: each.sampler for name, each in splits.items() if each.sampler is not None}
        warnings += layout.check_samples(samplers)
    if job.output.compression == "none":  # what gzip leaves is not known beforehand
        output_bytes = sum(each["bytes"] for each in counts.values())
        warnings += layouts.check_growth(sum(file.size for file in files), output_bytes)

    first = blocks.read_block(run.work, census.streams.blocks[0])
    is_in_order = {b.name for b in streams.blocks} == {b.name for b in census.streams.blocks}
    typed = max(sum(b.size for b in each.blocks) for each in (census.streams, laid_out))
    return Forecast(
        run=real,
        census=census,
        is_exact=reading.is_whole,
        layout=layout,
        features=described,
        splits=splits,
        counts=counts,
        inserted=round(
            streams.counts.get("inserted", 0) + sum(b.rows for b in streams.blocks) * foreseen
        ),
        scratch_bytes=round(typed * reading.factor * scratch.peak_copies(real, first, is_in_order)),
        first_tokens=_first_tokens(run, first),
        warnings=tuple(warnings),
    )


def _arrange(
    run: Run, reading: Reading, files: Sequence[InputFile]
) -> tuple[InputCounts, Streams, float]:
    """The last is the number of inserted rows, for each row, that are foreseen but not there."""
    try:
        job = _with_limit_for(run, reading).job
        census = numbering.number_rows(run.work, reading.portions, files, job, False)
        run.work.save(provenance.MARKER, census)
        ordered, foreseen = _sorted(run, census.streams), None
        if job.sequence.every and not (reading.is_whole or job.aggregates or job.sequence.until):
            foreseen = skips.inserted_per_row(run, ordered, reading.factor)
        if foreseen is not None:
            gridless = run.job.sequence.model_copy(
                update={"every": None, "max_gap": None, "irregular": True}
            )
            run = _with(run, sequence=gridless)
        for each in scanning.passes(run):
            ordered = scanning.run_here(run.work, each, ordered)
        return census, ordered, foreseen or 0
    except DataError as error:
        if reading.is_whole:
            raise
        rows = sum(portion.rows for portion in reading.portions)
        raise DataError(f"In a sample, the first {rows:,} rows: {error}") from None


def _sorted(run: Run, streams: Streams) -> Streams:
    if not run.has_sort_keys:
        return streams
    tables = [blocks.read_block(run.work, block) for block in streams.blocks]
    order, ordered = SequenceOrder().for_table(pa.concat_tables(tables)), []
    for split in {block.split for block in streams.blocks}:
        own = (t for t, b in zip(tables, streams.blocks, strict=True) if b.split == split)
        table = pa.concat_tables(own).combine_chunks()
        if (rows := order.sort(table))["id"] == table["id"]:
            ordered += streams.of_split(split)
        else:
            ordered.append(blocks.write_block(run.work, "sort", split, (0,), rows))
    return Streams.of(ordered)


def _with(run: Run, **sections: Any) -> Run:
    return replace(run, job=run.job.model_copy(update=sections))


def _with_limit_for(run: Run, reading: Reading) -> Run:
    """A share of bad rows is one of the whole input, however many of them the sample holds."""
    rows = sum(portion.source_rows for portion in reading.portions)
    bad = sum(block.rows for portion in reading.portions for block in portion.rejects)
    if reading.is_whole or bad > run.job.bad_rows.allowed(round(rows * reading.factor)):
        return run
    return _with(run, bad_rows=BadRows(max=Decimal(bad)))


def _features(run: Run, streams: Streams, is_whole: bool) -> tuple[dict[str, Feature], list[str]]:
    if reused := run.job.transform.reuse:
        return features.reused_features(run.job, describe(reused)), []
    train = streams.of_split(0)
    if is_whole and not train and TRAIN in run.job.split_names:
        raise DataError("The split 'train' has no rows.")
    tables = (blocks.read_block(run.work, block) for block in train or streams.blocks)
    specs = features.foresee(
        run.job, run.specs, pa.concat_tables(tables).combine_chunks(), is_whole
    )
    return features.foresee_features(run.job, specs), features.check_widths(specs)


def _counts(split: Split, sizes: Sizes) -> dict[str, Any]:
    return {
        "rows": split.rows,
        "records": split.grid.windows,
        **({} if split.sampler is None else {"samples": split.samples}),
        "dropped": split.dropped,
        "shards": sizes.shards(split),
        "bytes": sizes.bytes(split),
    }


def _first_tokens(run: Run, table: pa.Table) -> str | None:
    keys = run.job.input.tokenize
    column = next((column for column in run.columns if column.sources == (TOKEN,)), None)
    if keys is None or column is None:
        return None
    first = table[column.name][:_TOKENS_SHOWN]
    if keys.gives_text:
        joint = b" " if keys.by == "words" else b""
        return joint.join(first.cast(pa.large_binary()).drop_null().to_pylist()).decode()
    return text.speller(keys.file, keys.file_sha256())(np.array(first.to_pylist(), np.int64))
