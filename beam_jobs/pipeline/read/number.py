"""Gives each block its first id: a prefix sum of the row counts, which moves no data."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import apache_beam as beam

from beam_jobs.blocks import Block, Streams, keys, ledger, notes
from beam_jobs.blocks.tallies import Census, Portion
from beam_jobs.errors import DataError, JobError
from beam_jobs.job.run import Run
from beam_jobs.runtime.steps import Stage


class Number(Stage):
    def expand(self, portions: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        census = self.gather(take_census, portions)
        return census, self.each(census, streams_of)


def take_census(run: Run, unordered: Sequence[Portion]) -> Iterator[Census]:
    portions = sorted(unordered, key=lambda portion: portion.key)
    count = len(ledger.load_files(run))
    file_rows, file_sha256 = [0] * count, list[str | None]([None] * count)
    text_bytes: Counter[str] = Counter()
    numbered: list[Block] = []
    rejects: list[Block] = []
    first_id = origin = run.job.ids.start
    for portion in portions:
        place = {"first_id": first_id, "earlier_origin": origin}
        numbered += (dataclasses.replace(block, **place) for block in portion.blocks)  # type: ignore[arg-type]
        rejects += (dataclasses.replace(block, first_id=first_id) for block in portion.rejects)
        for file in portion.files:
            file_rows[file.number] += file.rows
            file_sha256[file.number] = file.sha256 or file_sha256[file.number]
        text_bytes.update(portion.text_bytes)
        if portion.last_origin >= 0:
            origin = first_id + portion.last_origin
        first_id += portion.rows
        if not portion.is_complete:  # the rows after it cannot be numbered
            break

    _check_rejects(run, rejects, file_rows, all(portion.is_complete for portion in portions))
    rows = sum(block.rows for block in numbered)
    if not rows:
        raise DataError("The input has no rows" + (" that are not bad." if rejects else "."))
    if first_id >= 2**63:
        raise JobError("ids.start is too large: the last id would not fit into 64 bits.")
    numeric_keys = tuple(
        map(all, zip(*(portion.numeric_keys for portion in portions), strict=True))
    )
    notes.save(run, keys.NUMERIC_KEYS, numeric_keys)
    yield Census(
        streams=Streams.of(numbered),
        file_rows=file_rows,
        file_sha256=file_sha256,
        rejects=tuple(rejects),
        text_bytes={name: size / rows for name, size in text_bytes.items()},
        warnings=tuple(dict.fromkeys(text for portion in portions for text in portion.warnings)),
    )


def streams_of(run: Run, census: Census) -> Iterator[Streams]:
    yield census.streams


def _check_rejects(run: Run, rejects: Sequence[Block], file_rows: list[int], is_all: bool) -> None:
    count, rows = sum(block.rows for block in rejects), sum(file_rows)
    if count > run.job.bad_rows.allowed(rows):
        first = itertools.islice(
            ledger.rejected_rows(run, rejects, file_rows), ledger.REJECTS_SHOWN
        )
        among = f"{'' if is_all else 'the first '}{rows:,} rows"
        raise ledger.too_many_rejects(run, count, among, map(ledger.describe_reject, first))
