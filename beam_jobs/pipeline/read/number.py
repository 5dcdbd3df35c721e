"""Gives each block its first id: a prefix sum of the row counts, which moves no data."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs.blocks import Block, Streams, ledger
from beam_jobs.blocks.tallies import Census, Portion
from beam_jobs.errors import DataError, JobError, option
from beam_jobs.inputs import InputFile, memory
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Flow, Stage

_REJECTS_SHOWN = 5
_ALIKE_WARNINGS = 3  # of those that begin with the same words, as a warning about each file does
_ALIKE_LENGTH = 40


class Number(Stage):
    def expand(self, portions_and_files: tuple[Flow, Flow]) -> tuple[Flow, Flow]:
        census = self.gather(take_census, *portions_and_files)
        return census, self.each(census, streams_of)


def take_census(
    run: Run, unordered: Sequence[Portion], listed: Sequence[Sequence[InputFile]]
) -> Iterator[Census]:
    portions = sorted(unordered, key=lambda portion: portion.key)
    # The rows after a portion that gave up cannot be numbered.
    given_up = next((n for n, portion in enumerate(portions, 1) if not portion.is_complete), None)
    portions = portions[:given_up]
    census = _add_up(run, portions, listed[0])
    wanted = sum(portion.source_rows - portion.left_out["unwanted"] for portion in portions)
    _check_rejects(run, census, wanted, is_all=given_up is None)
    if not census.streams.blocks and (census.rejects or not run.allow_empty):
        raise DataError(_why_no_rows(census))
    if memory.stand_in(run.job, listed[0]):
        run.release(*(file.path.removeprefix(f"{run.work}/") for file in listed[0]))
    warnings = [
        *_thinned(text for portion in portions for text in portion.warnings),
        *_warn_of_holes(run, census),
        *_warn_of_empty_rows(run, census, portions),
    ]
    yield replace(census, warnings=tuple(warnings))


def streams_of(run: Run, census: Census) -> Iterator[Streams]:
    yield census.streams


def _add_up(run: Run, portions: Sequence[Portion], files: Sequence[InputFile]) -> Census:
    stand_in = memory.stand_in(run.job, files)
    files = [stand_in] if stand_in else files
    file_rows, file_source_rows = [0] * len(files), [0] * len(files)
    file_sha256 = list[str | None]([None] * len(files))
    text_bytes, left_out = Counter[str](), Counter[str]()
    numbered, rejects, step_starts = list[Block](), list[Block](), list[Block]()
    first_id = origin = run.job.ids.start
    source_rows = 0
    for portion in portions:
        numbered += (replace(b, first_id=first_id, earlier_origin=origin) for b in portion.blocks)
        step_starts += (replace(block, first_id=first_id) for block in portion.step_starts)
        rejects += (replace(block, first_id=source_rows) for block in portion.rejects)
        for file in portion.files:
            number = 0 if stand_in else file.number
            file_rows[number] += file.rows
            file_source_rows[number] += file.source_rows
            file_sha256[number] = file.sha256 or file_sha256[number]
        text_bytes.update(portion.text_bytes)
        left_out.update(portion.left_out)
        if portion.last_origin >= 0:
            origin = first_id + portion.last_origin
        first_id += portion.rows
        source_rows += portion.source_rows
    if first_id >= 2**63:
        raise JobError("ids.start is too large: the last id would not fit into 64 bits.")

    numeric_keys = zip(*(portion.numeric_keys for portion in portions), strict=True)
    rows = sum(block.rows for block in numbered)
    return Census(
        streams=replace(Streams.of(numbered), numeric_keys=tuple(map(all, numeric_keys))),
        files=files,
        file_rows=file_rows,
        file_source_rows=file_source_rows,
        file_sha256=file_sha256,
        rejects=tuple(rejects),
        step_starts=tuple(step_starts),
        rejected=left_out["rejected"],
        filtered=left_out["filtered"],
        empty=left_out["empty"],
        text_bytes={name: size / rows for name, size in text_bytes.items()},
    )


def _check_rejects(run: Run, census: Census, rows: int, is_all: bool) -> None:
    """The limit counts source rows, as the list of them does."""
    count = sum(block.rows for block in census.rejects)
    rejects = map(ledger.describe_reject, ledger.rejected_rows(run, census))
    if count > run.job.bad_rows.allowed(rows):
        among = f"{'' if is_all else 'the first '}{rows:,} rows"
        listed = "".join(f"  {line}\n" for line in itertools.islice(rejects, _REJECTS_SHOWN))
        raise DataError(
            f"{count:,} of {among} {'is' if count == 1 else 'are'} bad, and bad_rows.max is "
            f"{run.job.bad_rows.max}:\n{listed}"
            f"Mend them, or raise bad_rows.max to set such rows aside in {ledger.REJECTED}."
        )
    if not is_all:
        raise DataError(
            f"{list(rejects)[-1]}. The file is too long to be set aside as one row. Mend it, or "
            "set `input.document` to line or paragraph."
        )


def _why_no_rows(census: Census) -> str:
    causes = {
        "that pass `input.where`": census.filtered,
        "that are not bad": census.rejected,
        "that have steps": census.empty,
    }
    found = f"The input has no rows {' and '.join(filter(causes.get, causes))}".rstrip()
    remedy = f" For a dataset without records, pass {option('allow_empty', 'True')}."
    return f"{found}.{'' if census.rejects else remedy}"


def _thinned(warnings: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for text in dict.fromkeys(warnings):
        seen[text[:_ALIKE_LENGTH]] += 1
        if seen[text[:_ALIKE_LENGTH]] <= _ALIKE_WARNINGS:
            yield text


def _warn_of_holes(run: Run, census: Census) -> Iterator[str]:
    """A rejected row's key and time may be unreadable, so each counts as inside a series."""
    job, sequence = run.job, run.job.sequence
    names_series = sequence.series_by or sequence.series_per_file or sequence.starts_when
    is_sequence = run.has_series or sequence.order_by or job.windows or job.samples or job.targets
    if census.rejects and is_sequence and (names_series or not job.input.has_steps):
        count = sum(block.rows for block in census.rejects)
        first = ledger.describe_reject(next(ledger.rejected_rows(run, census)))
        yield (
            f"{count:,} rejected {'row lies' if count == 1 else 'rows lie'} inside series, so the "
            "rows on either side may become neighbours; `sequence.max_gap` breaks a series where "
            f"its `order_by` skips. The first: {first}."
        )


def _warn_of_empty_rows(run: Run, census: Census, portions: Sequence[Portion]) -> Iterator[str]:
    before = 0
    for portion in portions:
        if portion.first_empty is not None:
            (place,) = ledger.places(run, census, np.array([before + portion.first_empty]))
            what = "document" if run.job.input.tokenize else "list"
            counted = "1 row has" if census.empty == 1 else f"{census.empty:,} rows have"
            first = ledger.describe_place(place)
            yield f"{counted} an empty {what}, and so no steps. The first: {first}."
            return
        before += portion.source_rows
