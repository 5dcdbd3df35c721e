"""Numbers the unbroken pieces of series, which no window, sample or target may leave."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_jobs.transforms.arrays.ranges import offsets
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Linked, SurveyedOperation
from beam_jobs.transforms.rows.series import Series


@dataclass(frozen=True)
class NumberSegments(SurveyedOperation):
    series: Series

    keeps_rows = True

    def survey(self, table: pa.Table, before: pa.Table | None, carry: None) -> tuple[int, bool]:
        """How many segments start in the table, and whether one starts on its first row."""
        breaks = self.series.breaks(table, before)
        return len(breaks), 0 in breaks[:1]

    def link(self, surveys: Sequence[tuple[int, bool]]) -> Linked:
        ends = offsets([count for count, _ in surveys]).tolist()
        return Linked([end - (not opens) for end, (_, opens) in zip(ends, surveys, strict=False)])

    def apply(self, table: pa.Table, first: int) -> Applied:
        breaks = self.series.breaks(table, None)
        labels = tables.runs(breaks, first + np.arange(len(breaks)), table.num_rows)
        return [table.append_column(tables.SEGMENT, labels)], None
