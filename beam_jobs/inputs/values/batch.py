"""Typed rows, and the record of which of them are bad."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.inputs.raw import Fault

BAD_SCHEMA = pa.schema(
    {"index": pa.int64(), "column": pa.string(), "value": pa.string(), "reason": pa.string()}
)
_SHOWN = 200


@dataclass(frozen=True)
class Batch:
    table: pa.Table  # one row for every data row; the values of a bad one are arbitrary
    files: np.ndarray  # each row's file number
    bad: pa.Table  # of BAD_SCHEMA, ascending by index
    warnings: tuple[str, ...] = ()


class Findings:
    """Collects the first fault of each row of one batch, and warnings."""

    def __init__(self, rows: int, faults: Mapping[int, Fault]) -> None:
        self.warnings: list[str] = []
        self.is_bad = np.zeros(rows, bool)
        self.is_bad[list(faults)] = True
        self._faults = dict(faults)

    def add(self, row: int, fault: Fault) -> None:
        self.is_bad[row] = True
        self._faults.setdefault(row, fault)

    def add_all(self, flags: np.ndarray, describe: Callable[[int], Fault]) -> None:
        if flags.any():
            for row in np.flatnonzero(flags & ~self.is_bad).tolist():
                self.add(row, describe(row))

    def table(self) -> pa.Table:
        rows = sorted(self._faults)
        faults = [self._faults[row] for row in rows]
        columns = [
            rows,
            [fault.column for fault in faults],
            [printable(fault.value) for fault in faults],
            [fault.reason for fault in faults],
        ]
        return pa.table(columns, schema=BAD_SCHEMA)


def printable(value: Any) -> str:
    """Short text that is safe to show in a terminal."""
    if isinstance(value, pa.Scalar):
        try:
            value = value.as_py()
        except (ValueError, OverflowError):
            value = value.value
    if isinstance(value, list):
        value = "[" + ", ".join(map(printable, value[:_SHOWN])) + "]"
    if isinstance(value, bytes):
        value = value[: 4 * _SHOWN + 4].decode(errors="backslashreplace")
    text = "" if value is None else str(value)[: _SHOWN + 1]
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= _SHOWN else text[: _SHOWN - 3] + "..."
