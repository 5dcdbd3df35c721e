"""Measures the text that joins and fills have put into rows, by which shards are sized."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from beam_jobs.transforms.arrays.text import byte_lengths
from beam_jobs.transforms.rows import tables
from beam_jobs.transforms.rows.operation import Applied, Operation

_ROWS, _BYTES = "measured_rows", "text_bytes/"


@dataclass(frozen=True)
class MeasureText(Operation):
    """Counts the bytes of features that travel as codes, but that records have spelled out."""

    features: tuple[str, ...]

    keeps_rows = True
    looks_back = False

    def apply(self, table: pa.Table, carry: None) -> Applied:
        return [table], None

    def count(self, table: pa.Table) -> dict[str, int]:
        counts = {_ROWS: table.num_rows}
        for name in self.features:
            text = tables.elements(tables.column(table, f"feature/{name}"))
            counts[_BYTES + name] = int(byte_lengths(text).sum())
        return counts


def mean_lengths(counts: Mapping[str, int]) -> dict[str, float]:
    """The bytes in a row of each feature that was measured, from the counts of a scan."""
    measured = (name for name in counts if name.startswith(_BYTES))
    return {name.removeprefix(_BYTES): counts[name] / counts[_ROWS] for name in measured}
