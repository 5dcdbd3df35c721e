"""Takes source rows through the filter, into steps, and to their types."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TEXT
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import BATCH_BYTES, SEARCH_ROWS, Raw, is_text
from beam_jobs.inputs.rows import aggregated, where
from beam_jobs.inputs.rows.steps import Steps, Unfolded
from beam_jobs.inputs.rows.tokens import PIECE_BYTES, Tokenizer
from beam_jobs.inputs.values.batch import Batch, Findings
from beam_jobs.inputs.values.cells import cells_of, plain, to_numpy
from beam_jobs.transforms.arrays.ranges import cut_by_size

TYPED_BYTES = 8 * BATCH_BYTES  # small images and absent lists grow greatly when they are typed
_HEAD_ROWS = 10_000


@dataclass(frozen=True)
class RowRules:
    tests: tuple[where.Test, ...] = ()
    steps: Steps | None = None
    may_reject: bool = False  # or else any bad row ends the job
    later_bytes: int = 0  # that each row is yet to gain, if batches should stay small with those

    def batches(self, columns: Sequence[Column], raw: Raw, files: np.ndarray) -> Iterator[Batch]:
        """The rows typed, in batches of bounded size."""
        for rows, pieces in self._divide(raw, _rows_at_once(columns, self.later_bytes)):
            if self.steps:
                yield from self._document_batches(self.steps, columns, pieces, files[rows])
                continue
            filtered, findings = where.filter_rows(self.tests, pieces[0])
            table = aggregated.convert(columns, pieces[0], findings)
            yield Batch(
                table,
                files[rows],
                findings.table(),
                findings.distinct_warnings,
                filtered,
                roundings=findings.take_roundings(),
            )

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.steps.tokenizer if self.steps else None

    def _divide(self, raw: Raw, most: int) -> Iterator[tuple[slice, list[Raw]]]:
        """Ranges of at most `most` rows, each as one piece; a long document alone, as several."""
        long: set[int] = set()
        cutter = None if self.steps and self.steps.has_lists else self.tokenizer
        if cutter and is_text((text := cells_of(raw, cutter.keys.column)).type):
            long.update(np.flatnonzero(to_numpy(pc.binary_length(text)) > PIECE_BYTES).tolist())
        cuts = {*range(0, raw.rows, most), *long, *(row + 1 for row in long), raw.rows}
        for start, stop in itertools.pairwise(sorted(cuts)):
            some = _slice(raw, start, stop)
            yield slice(start, stop), cutter.pieces(some) if cutter and start in long else [some]

    def _document_batches(
        self, steps: Steps, columns: Sequence[Column], pieces: list[Raw], files: np.ndarray
    ) -> Iterator[Batch]:
        """The typed batches of a range of rows, or of the pieces of one long document.

        A document whose first piece is left out is left out as a whole.
        """
        batches = (b for piece in pieces for b in self._step_batches(steps, columns, piece, files))
        first = next(batches)
        if len(pieces) > 1 and (first.bad.num_rows or first.filtered.any()):
            count = sum(int(Unfolded(steps, each, Findings(1, {})).bounds[-1]) for each in pieces)
            blank, is_torn = _blank(columns, count), pieces[-1].is_unfinished
            yield replace(first, table=blank, steps=np.array([count]), is_unfinished=is_torn)
        else:
            yield first
            yield from batches

    def _step_batches(
        self, steps: Steps, columns: Sequence[Column], raw: Raw, files: np.ndarray
    ) -> Iterator[Batch]:
        filtered, findings = where.filter_rows(self.tests, raw)
        unfolded = Unfolded(steps, raw, findings)
        bounds = unfolded.bounds
        most = _rows_at_once(columns, unfolded.repeated_bytes(columns) + self.later_bytes)
        text_bytes = raw.columns[TEXT].nbytes if TEXT in raw.columns else 0

        def batch(row: int, after: int, start: int, table: pa.Table) -> Batch:
            bad, stop = findings.table(row, after), start + table.num_rows
            bad_steps = [unfolded.bad_steps.get(row + n) for n in bad["index"].to_pylist()]
            return Batch(
                table=table,
                files=files[row:after],
                bad=bad.append_column("step", pa.array(bad_steps, pa.int64())),
                warnings=findings.distinct_warnings,
                roundings=findings.take_roundings(),
                filtered=filtered[row:after],
                steps=np.diff(bounds[row : after + 1].clip(start, stop)),
                continues=raw.continues or bool(start > bounds[row]),
                is_unfinished=raw.is_unfinished or bool(stop < bounds[after]),
                text_bytes=text_bytes * table.num_rows // max(int(bounds[-1]), 1),
            )

        def in_pieces(row: int, start: int, stop: int) -> Iterator[Batch]:
            for piece in _pieces(start, stop, most):
                if not findings.is_bad[row]:
                    yield batch(row, row + 1, piece[0], unfolded.typed(columns, *piece))

        for row, after in cut_by_size(bounds, most):
            start, stop = int(bounds[row]), int(bounds[after])
            if stop - start <= most:
                yield batch(row, after, start, unfolded.typed(columns, start, stop))
                continue
            # A piece cannot be taken back, so a row that may be set aside is checked through first.
            if self.may_reject and not (raw.continues or raw.is_unfinished):
                for _ in in_pieces(row, start, stop):
                    pass
            if findings.is_bad[row]:
                yield batch(row, after, start, _blank(columns, stop - start))
            yield from in_pieces(row, start, stop)

    def head_of(self, scan: Callable[[], Iterable[Raw]]) -> Callable[[], Iterator[Raw]]:
        """`scan`, giving the untyped steps of the rows that stay, which alone settle shapes."""
        rows = 0
        for raw in scan():
            if first := next(self._staying([raw]), None):
                return lambda: itertools.chain([first], self._staying(scan()))
            if (rows := rows + raw.rows) > SEARCH_ROWS:
                break
        return replace(self, tests=()).head_of(scan) if self.tests else lambda: iter(())

    def _staying(self, raws: Iterable[Raw]) -> Iterator[Raw]:
        for raw in raws:
            staying = _kept(raw, ~where.filter_rows(self.tests, raw)[1].is_bad)
            if staying.rows and self.steps:
                for _, pieces in self._divide(staying, _HEAD_ROWS):
                    yield from _first_steps(self.steps, pieces[0])
            elif staying.rows:
                yield staying


def _first_steps(steps: Steps, raw: Raw) -> Iterator[Raw]:
    unfolded = Unfolded(steps, raw, Findings(raw.rows, {}))
    most = min(_HEAD_ROWS, _rows_at_once([], unfolded.repeated_bytes() + 1))
    for start, stop in _pieces(0, int(unfolded.bounds[-1]), most):
        yield unfolded.rows(start, stop, steps.repeated)


def _blank(columns: Sequence[Column], rows: int) -> pa.Table:
    """A table of nulls that stands for the steps of a row that is left out."""
    return pa.table({column.name: pa.nulls(rows, pa.bool_()) for column in columns})


def _rows_at_once(columns: Sequence[Column], other_bytes: int = 0) -> int:
    row_bytes = sum(column.working_bytes for column in columns)
    return max(TYPED_BYTES // (row_bytes + other_bytes), 1)


def _pieces(start: int, stop: int, most: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([*range(start, stop, most), stop])


def _slice(raw: Raw, start: int, stop: int) -> Raw:
    if stop - start == raw.rows:
        return raw
    columns = {name: values[start:stop] for name, values in raw.columns.items()}
    faults = {row - start: fault for row, fault in raw.faults.items() if start <= row < stop}
    return replace(raw, rows=stop - start, columns=columns, faults=faults)


def _kept(raw: Raw, keep: np.ndarray) -> Raw:
    columns = {name: plain(values).filter(keep) for name, values in raw.columns.items()}
    return replace(raw, rows=int(keep.sum()), columns=columns, faults={})
