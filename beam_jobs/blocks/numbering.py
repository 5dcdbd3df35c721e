"""Gives each block its first id: a prefix sum of the row counts, which moves no data."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from beam_jobs import blocks
from beam_jobs.blocks import ID, Block, Streams, provenance
from beam_jobs.blocks.provenance import InputCounts
from beam_jobs.blocks.reading import IS_KEPT, ReadResult
from beam_jobs.config import Job
from beam_jobs.config.job import BadRows
from beam_jobs.dataset.manifest import Documents, describe
from beam_jobs.dataset.text import count_documents
from beam_jobs.errors import DataError, JobError, option
from beam_jobs.inputs import InputFile, memory, read_head
from beam_jobs.inputs.formats.registry import reader_of
from beam_jobs.inputs.values import rounding
from beam_jobs.job.work import WorkFolder

_REJECTS_SHOWN = 5
_FEWEST_ROWS_TO_DOUBT = 10  # fewer may all be empty by chance
_ALIKE_WARNINGS = 3  # of those that begin with the same words, as a warning about each file does
_ALIKE_LENGTH = 40


def number_rows(
    work: WorkFolder,
    unordered: Sequence[ReadResult],
    files: Sequence[InputFile],
    job: Job,
    allow_empty: bool,
) -> InputCounts:
    """Adds up the tasks' counts, and gives each block its first id.

    Raises if the input has too many bad rows, or no good ones.
    """
    results = sorted(unordered, key=lambda result: result.key)
    # The rows after a task that gave up cannot be numbered.
    given_up = next((n for n, result in enumerate(results, 1) if not result.is_complete), None)
    results = results[:given_up]
    counts = _add_up(job, results, files)
    wanted = sum(result.source_rows - result.left_out["unwanted"] for result in results)
    _check_rejects(work, job.bad_rows, counts, wanted, is_all=given_up is None)
    if not counts.streams.blocks and (counts.rejects or not allow_empty):
        raise DataError(_why_no_rows(counts))
    deviations = _check_rounding(job, results)
    warnings = [
        *_thinned(text for result in results for text in result.warnings),
        *_count_gaps(work, job, counts),
        *_warn_of_empty_rows(job, counts, results),
    ]
    _check_files_have_steps(job, counts)
    documents = _count_documents(work, counts, results) if job.input.tokenize else None
    return replace(counts, warnings=tuple(warnings), documents=documents, deviations=deviations)


def _check_rounding(job: Job, results: Sequence[ReadResult]) -> dict[str, float] | None:
    earlier = describe(job.transform.reuse).deviations if job.transform.reuse else None
    if job.transform.reuse and earlier is None:  # formats 1 and 2 do not say how their rows varied
        return None
    return rounding.check((each for result in results for each in result.roundings), earlier)


def _add_up(job: Job, results: Sequence[ReadResult], files: Sequence[InputFile]) -> InputCounts:
    stand_in = memory.stand_in(job, files)
    files = [stand_in] if stand_in else files
    file_rows, file_source_rows = [0] * len(files), [0] * len(files)
    file_sha256 = list[str | None]([None] * len(files))
    text_bytes, left_out = Counter[str](), Counter[str]()
    numbered, rejects, step_starts = list[Block](), list[Block](), list[Block]()
    first_id = origin = job.ids.start
    source_rows = 0
    for result in results:
        numbered += (replace(b, first_id=first_id, earlier_origin=origin) for b in result.blocks)
        step_starts += (replace(block, first_id=first_id) for block in result.step_starts)
        rejects += (replace(block, first_id=source_rows) for block in result.rejects)
        for file in result.files:
            number = 0 if stand_in else file.number
            file_rows[number] += file.rows
            file_source_rows[number] += file.source_rows
            file_sha256[number] = file.sha256 or file_sha256[number]
        text_bytes.update(result.text_bytes)
        left_out.update(result.left_out)
        if result.last_origin >= 0:
            origin = first_id + result.last_origin
        first_id += result.rows
        source_rows += result.source_rows
    if first_id >= 2**63:
        raise JobError("ids.start is too large: the last id would not fit into 64 bits.")

    rows = sum(block.rows for block in numbered)
    return InputCounts(
        streams=Streams.of(numbered),
        first_id=job.ids.start,
        has_order=not memory.is_unordered(job),
        files=list(files),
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


def _check_rejects(
    work: WorkFolder, limit: BadRows, counts: InputCounts, rows: int, is_all: bool
) -> None:
    """Raises if too many rows are bad. The limit counts source rows, as the list of them does."""
    count = sum(block.rows for block in counts.rejects)
    rejects = map(provenance.describe_reject, provenance.rejected_rows(work, counts))
    if count > limit.allowed(rows):
        among = f"{'' if is_all else 'the first '}{rows:,} rows"
        listed = "".join(f"  {line}\n" for line in itertools.islice(rejects, _REJECTS_SHOWN))
        raise DataError(
            f"{count:,} of {among} {'is' if count == 1 else 'are'} bad, and bad_rows.max is "
            f"{limit.max}:\n{listed}"
            f"Mend them, or raise bad_rows.max to set such rows aside in {provenance.REJECTED}."
        )
    if not is_all:
        raise DataError(
            f"{list(rejects)[-1]}. The file is too long to be set aside as one row. Mend it, or "
            "set `input.document` to line or paragraph."
        )


def _why_no_rows(counts: InputCounts) -> str:
    causes = {
        "that pass `input.where`": counts.filtered,
        "that are not bad": counts.rejected,
        "that have steps": counts.empty,
    }
    found = f"The input has no rows {' and '.join(filter(causes.get, causes))}".rstrip()
    remedy = f" For a dataset without records, pass {option('allow_empty', 'True')}."
    return f"{found}.{'' if counts.rejects else remedy}"


def _thinned(warnings: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for text in dict.fromkeys(warnings):
        seen[text[:_ALIKE_LENGTH]] += 1
        if seen[text[:_ALIKE_LENGTH]] <= _ALIKE_WARNINGS:
            yield text


def _count_gaps(work: WorkFolder, job: Job, counts: InputCounts) -> Iterator[str]:
    """Warns of rejected rows inside series. All count, as a key and time may be unreadable."""
    sequence = job.sequence
    are_whole_series = job.input.has_steps and not sequence.names_series
    is_sequence = job.joins_rows or sequence.names_series or sequence.order_by
    if counts.rejects and is_sequence and not are_whole_series:
        count = sum(block.rows for block in counts.rejects)
        first = provenance.describe_reject(next(provenance.rejected_rows(work, counts)))
        yield (
            f"{count:,} rejected {'row lies' if count == 1 else 'rows lie'} inside series, as "
            f"`bad_rows` allows. `sequence.every` or `max_gap` marks such gaps. The first: {first}."
        )


def _count_documents(
    work: WorkFolder, counts: InputCounts, results: Sequence[ReadResult]
) -> Documents | None:
    """Counts the documents and their lengths.

    A document may span tasks, so its length is the distance to the next one's first id.
    """

    def lengths() -> Iterator[np.ndarray]:
        stop = counts.first_id + sum(counts.file_rows)
        for block in reversed(counts.step_starts):
            table = blocks.read_block(work, block)
            firsts = table[ID].to_numpy()
            yield np.diff(firsts, append=stop)[table[IS_KEPT].to_numpy()]
            stop = firsts[0]

    with_loss = [result.loss_tokens for result in results if result.loss_tokens is not None]
    return count_documents(lengths(), sum(with_loss) if with_loss else None)


def _check_files_have_steps(job: Job, counts: InputCounts) -> None:
    """Refuses a file whose rows have no steps, if it seems to have another name for the column.

    Such a JSON file would else be lost as empty rows.
    """
    if job.input.is_prose or not counts.streams.blocks:
        return
    sound = counts.files[np.argmax(counts.file_rows)]
    for file, steps, rows in zip(
        counts.files, counts.file_rows, counts.file_source_rows, strict=True
    ):
        if rows and not steps and (rows >= _FEWEST_ROWS_TO_DOUBT or _renames(job, file, sound)):
            key = "tokenize" if job.input.tokenize else "steps"
            raise DataError(
                f"{file.path} has {rows:,} row{'s' * (rows > 1)}, but nothing in the columns that "
                f"`input.{key}` reads. Give them the names that the other files have, or leave the "
                "file out of `input.path`."
            )


def _renames(job: Job, file: InputFile, other: InputFile) -> bool:
    """Whether each of two files whose rows name their own fields has one that the other lacks."""
    if reader_of(job.input, file).lists_columns:
        return False
    own, others = (
        set(read_head(job.input, [each], _FEWEST_ROWS_TO_DOUBT).table.column_names)
        for each in (file, other)
    )
    return bool(own - others and others - own)


def _warn_of_empty_rows(
    job: Job, counts: InputCounts, results: Sequence[ReadResult]
) -> Iterator[str]:
    before = 0
    for result in results:
        if result.first_empty is not None:
            (place,) = provenance.places(counts, np.array([before + result.first_empty]))
            what = "document" if job.input.tokenize else "list"
            counted = "1 row has" if counts.empty == 1 else f"{counts.empty:,} rows have"
            first = provenance.describe_place(place)
            yield f"{counted} an empty {what}, and so no steps. The first: {first}."
            return
        before += result.source_rows
