"""What a run would write: its first stages, run on as much input as a few seconds allow."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs import blocks, inputs
from beam_jobs.blocks import Streams
from beam_jobs.blocks.tallies import Census
from beam_jobs.config.arrangement import TRAIN
from beam_jobs.config.job import BadRows
from beam_jobs.config.rows import TOKEN
from beam_jobs.dataset import tokens
from beam_jobs.dataset.layouts import RecordLayout
from beam_jobs.dataset.manifest import Feature, describe
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.job import features, layouts, preparation, scratch
from beam_jobs.job.run import Run
from beam_jobs.pipeline import wiring
from beam_jobs.pipeline.fit import learning
from beam_jobs.pipeline.read.number import Number
from beam_jobs.runtime import eager
from beam_jobs.tools.preview.reading import Reading, read_input
from beam_jobs.tools.preview.sizes import Sizes
from beam_jobs.tools.preview.splits import Split, count_splits
from transforms.sequence.samples import remark_on_short

SECONDS = 4.0  # of processor time for reading, after which the rest is estimated
_TOKENS_SHOWN = 60


class _Rehearsal(Run):
    has_segments = True  # series are counted even where no record depends on them


@dataclass(frozen=True)
class Forecast:
    run: Run
    census: Census  # of the rows that were read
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
    source = inputs.open_source(declared.job, files)
    real = preparation.settle(declared, source)
    with tempfile.TemporaryDirectory(prefix="beam-jobs-plan-") as folder:
        output = real.job.output.model_copy(update={"path": folder, "work_dir": None})
        job = real.job.model_copy(update={"output": output, "shuffle": None})  # it changes no count
        run = _Rehearsal(**vars(replace(real, job=job)))
        reading = read_input(run, files, SECONDS)
        census, streams, laid_out = _arrange(run, reading, files)
        described, remarks = _features(run, streams, reading.is_whole)
        warnings = [*source.warnings, *census.warnings, *streams.warnings, *remarks]
        warnings += features.idle_keys(job)

        next_id = job.ids.start + round(sum(census.file_rows) * reading.factor)
        layout = layouts.of_job(job, described, census.text_bytes, run.columns, next_id)
        splits = dict(count_splits(run, layout, reading, streams, laid_out))
        sizes = Sizes(run, census, layout, described, next_id)
        counts = {name: _counts(split, sizes) for name, split in splits.items()}
        for name, split in splits.items():
            if reading.is_whole or split.rows:  # a sample says nothing of a split that starts later
                warnings += layouts.check_split(layout, name, split.grid, allow_empty=False)
            if reading.is_whole and split.sampler is not None:
                warnings += remark_on_short(name, split.sampler)
        if job.output.compression == "none":  # what gzip leaves is not known beforehand
            output_bytes = sum(each["bytes"] for each in counts.values())
            warnings += layouts.check_growth(sum(file.size for file in files), output_bytes)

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
            inserted=sum(block.inserted for block in streams.blocks),
            scratch_bytes=scratch.peak_bytes(real, typed * reading.factor, is_in_order),
            first_tokens=_first_tokens(run, census.streams),
            warnings=tuple(warnings),
        )


def _arrange(
    run: Run, reading: Reading, files: Sequence[InputFile]
) -> tuple[Census, Streams, Streams]:
    """The streams come before and after `align_series`."""
    try:
        read = eager.flow(reading.portions), eager.flow([files])
        census, unordered = read | Number(_with_limit_for(run, reading))
        streams: Any = wiring.arrange(run, census, unordered)
    except DataError as error:
        if reading.is_whole:
            raise
        rows = sum(portion.rows for portion in reading.portions)
        raise DataError(f"In a sample, the first {rows:,} rows: {error}") from None
    laid_out: Any = wiring.lay_out(run, streams)
    return census.values[0], streams.values[0], laid_out.values[0]


def _with_limit_for(run: Run, reading: Reading) -> Run:
    """A share of bad rows is one of the whole input, however many of them the sample holds."""
    rows = sum(portion.source_rows for portion in reading.portions)
    bad = sum(block.rows for portion in reading.portions for block in portion.rejects)
    if reading.is_whole or bad > run.job.bad_rows.allowed(round(rows * reading.factor)):
        return run
    return replace(run, job=run.job.model_copy(update={"bad_rows": BadRows(max=Decimal(bad))}))


def _features(run: Run, streams: Streams, is_whole: bool) -> tuple[dict[str, Feature], list[str]]:
    if reused := run.job.transform.reuse:
        return features.reused_features(run.job, describe(reused)), []
    train = streams.of_split(0)
    if is_whole and not train and TRAIN in run.job.split_names:
        raise DataError("The split 'train' has no rows.")
    tables = (blocks.read_block(run, block) for block in train or streams.blocks)
    specs = learning.foresee(run, pa.concat_tables(tables).combine_chunks(), is_whole)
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


def _first_tokens(run: Run, streams: Streams) -> str | None:
    keys = run.job.input.tokenize
    column = next((column for column in run.columns if column.sources == (TOKEN,)), None)
    if keys is None or column is None:
        return None
    first = blocks.read_block(run, streams.blocks[0], [column.name]).column(0)[:_TOKENS_SHOWN]
    if keys.gives_text:
        joint = b" " if keys.by == "words" else b""
        return joint.join(first.cast(pa.large_binary()).drop_null().to_pylist()).decode()
    return tokens.speller(keys.file, keys.sha256())(np.array(first.to_pylist()).astype(np.int64))
