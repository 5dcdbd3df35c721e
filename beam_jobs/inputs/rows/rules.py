"""Takes source rows through the filter, into steps, and to their types."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TEXT
from beam_jobs.inputs.columns import START, Column
from beam_jobs.inputs.raw import BATCH_BYTES, SEARCH_ROWS, STEP_START, Raw
from beam_jobs.inputs.rows import where
from beam_jobs.inputs.rows.steps import Steps, Unfolded
from beam_jobs.inputs.values.batch import Batch, Findings
from beam_jobs.inputs.values.cells import plain
from beam_jobs.inputs.values.convert import convert_columns

TYPED_BYTES = 8 * BATCH_BYTES  # small images and absent lists grow a lot when they are typed
_SAMPLED_STEPS = 10_000


@dataclass(frozen=True)
class RowRules:
    tests: tuple[where.Test, ...] = ()
    steps: Steps | None = None
    may_reject: bool = False  # or else any bad row ends the job

    def batches(self, columns: Sequence[Column], raw: Raw, files: np.ndarray) -> Iterator[Batch]:
        """The rows typed, in batches of bounded size."""
        row_bytes = sum(column.size * (1 if column.decode else 8) for column in columns)
        most = max(TYPED_BYTES // row_bytes, 1)
        for start in range(0, raw.rows, most):
            some, own = _slice(raw, start, min(start + most, raw.rows)), files[start : start + most]
            filtered, findings = where.filter_rows(self.tests, some)
            if self.steps:
                unfolding = _Unfolding(self.steps, columns, some, own, filtered, findings)
                yield from unfolding.batches(row_bytes, self.may_reject)
            else:
                table = convert_columns(columns, some, findings)
                yield Batch(table, own, findings.table(), findings.distinct_warnings, filtered)

    def sampler(self, scan: Callable[[], Iterable[Raw]]) -> Callable[[], Iterator[Raw]]:
        """`scan`, giving the untyped steps of the rows that stay, which alone settle shapes."""
        rows = 0
        for raw in scan():
            if first := next(self._staying([raw]), None):
                return lambda: itertools.chain([first], self._staying(scan()))
            if (rows := rows + raw.rows) > SEARCH_ROWS:
                break
        return replace(self, tests=()).sampler(scan) if self.tests else lambda: iter(())

    def _staying(self, raws: Iterable[Raw]) -> Iterator[Raw]:
        for raw in raws:
            staying = _kept(raw, ~where.filter_rows(self.tests, raw)[1].is_bad)
            if staying.rows and self.steps:
                unfolded = Unfolded(self.steps, staying, Findings(staying.rows, {}))
                total = int(unfolded.bounds[-1])
                for start in range(0, total, _SAMPLED_STEPS):
                    yield unfolded.rows(start, min(start + _SAMPLED_STEPS, total))
            elif staying.rows:
                yield staying


def _slice(raw: Raw, start: int, stop: int) -> Raw:
    if stop - start == raw.rows:
        return raw
    columns = {name: values[start:stop] for name, values in raw.columns.items()}
    faults = {row - start: fault for row, fault in raw.faults.items() if start <= row < stop}
    return replace(raw, rows=stop - start, columns=columns, faults=faults)


def _kept(raw: Raw, keep: np.ndarray) -> Raw:
    columns = {name: plain(values).filter(keep) for name, values in raw.columns.items()}
    return replace(raw, rows=int(keep.sum()), columns=columns, faults={})


class _Unfolding:
    """Types the steps of some source rows. The fault of a step is that of its whole row."""

    def __init__(
        self,
        steps: Steps,
        columns: Sequence[Column],
        raw: Raw,
        files: np.ndarray,
        filtered: np.ndarray,
        findings: Findings,
    ) -> None:
        self._columns, self._raw, self._files = columns, raw, files
        self._filtered, self._findings = filtered, findings
        self._unfolded = Unfolded(steps, raw, findings)
        self._bad_steps: dict[int, int] = {}
        per_step = {STEP_START, *(column.name for column in steps.columns)}
        self._flags_rows = any(
            c.name == START and c.source_names[0] not in per_step for c in columns
        )

    def batches(self, step_bytes: int, may_reject: bool) -> Iterator[Batch]:
        most = max(TYPED_BYTES // (step_bytes + self._unfolded.repeated_bytes), 1)
        bounds, row = self._unfolded.bounds, 0
        while row < self._raw.rows:
            after = max(int(np.searchsorted(bounds, bounds[row] + most, "right")) - 1, row + 1)
            start, stop = int(bounds[row]), int(bounds[after])
            if stop - start <= most:
                yield self._batch(row, after, start, self._typed(start, stop))
            else:
                pieces = list(itertools.pairwise([*range(start, stop, most), stop]))
                yield from self._in_pieces(row, pieces, may_reject)
            row = after

    def _in_pieces(
        self, row: int, pieces: list[tuple[int, int]], may_reject: bool
    ) -> Iterator[Batch]:
        """A piece cannot be taken back, so a row that may be set aside is checked through first."""
        is_bad, raw = self._findings.is_bad, self._raw
        if may_reject and not (raw.continues or raw.is_unfinished):
            for piece in itertools.takewhile(lambda _: not is_bad[row], pieces):
                self._typed(*piece)
        if is_bad[row]:
            blank = pa.nulls(self._unfolded.counts[row], pa.bool_())
            table = pa.table({column.name: blank for column in self._columns})
            yield self._batch(row, row + 1, pieces[0][0], table)
        for start, stop in itertools.takewhile(lambda _: not is_bad[row], pieces):
            yield self._batch(row, row + 1, start, self._typed(start, stop))

    def _typed(self, start: int, stop: int) -> pa.Table:
        unfolded, findings = self._unfolded, self._findings
        if start == stop:
            return pa.schema({c.name: c.arrow_type for c in self._columns}).empty_table()
        raw, found = unfolded.rows(start, stop), Findings(stop - start, {})
        if findings.is_bad.any():
            found.is_bad |= np.repeat(findings.is_bad, unfolded.counts_within(start, stop))
        table = convert_columns(self._columns, raw, found)
        findings.warnings += found.warnings
        places = np.array(sorted(found.faults), np.int64) + start
        rows, firsts = np.unique(unfolded.bounds.searchsorted(places, "right") - 1, True)
        for row, place in zip(rows.tolist(), places[firsts].tolist(), strict=True):
            findings.add(row, found.faults[place - start])
            if not self._raw.continues:
                self._bad_steps[row] = place - int(unfolded.bounds[row])
        if self._flags_rows:  # a series starts with such a row, not with each of its steps
            flags = pc.and_kleene(table[START], raw.columns[STEP_START])
            table = table.set_column(table.column_names.index(START), START, flags)
        return table

    def _batch(self, row: int, after: int, start: int, table: pa.Table) -> Batch:
        bounds, stop = self._unfolded.bounds, start + table.num_rows
        bad = self._findings.table(row, after)
        steps = [self._bad_steps.get(row + index) for index in bad["index"].to_pylist()]
        text = self._raw.columns.get(TEXT, pa.nulls(0))
        return Batch(
            table=table,
            files=self._files[row:after],
            bad=bad.append_column("step", pa.array(steps, pa.int64())),
            warnings=self._findings.distinct_warnings,
            filtered=self._filtered[row:after],
            steps=np.diff(bounds[row : after + 1].clip(start, stop)),
            continues=self._raw.continues or bool(start > bounds[row]),
            is_unfinished=self._raw.is_unfinished or bool(stop < bounds[after]),
            text_bytes=text.nbytes * table.num_rows // max(int(bounds[-1]), 1),
        )
