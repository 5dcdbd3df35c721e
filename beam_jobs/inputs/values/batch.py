"""Typed rows, and the record of which of them are bad."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.inputs.raw import Fault
from beam_jobs.inputs.values.rounding import Rounding

BAD_SCHEMA = pa.schema(
    {"index": pa.int64(), "column": pa.string(), "value": pa.string(), "reason": pa.string()}
)
NO_LOGARITHM = "is -1 or less, for which `log` has no value"
_SHOWN = 200


@dataclass(frozen=True)
class Batch:
    """Some source rows. Each takes one id, or with `input.steps` one for each of its steps."""

    table: pa.Table  # a row for each id; arbitrary where the source row is bad or filtered
    files: np.ndarray  # each source row's file number
    bad: pa.Table  # of BAD_SCHEMA, ascending by source row; with steps, also the `step` at fault
    warnings: tuple[str, ...]
    filtered: np.ndarray  # the source rows that `input.where` leaves out
    steps: np.ndarray | None = None  # how many rows of `table` each source row has
    # A source row that is too large for one batch has several to itself.
    continues: bool = False
    is_unfinished: bool = False
    text_bytes: int = 0  # about how much of a text file these steps stand for
    roundings: tuple[Rounding, ...] = ()


class Findings:
    """Collects the first fault of each row of one batch, and warnings."""

    def __init__(self, rows: int, faults: Mapping[int, Fault]) -> None:
        self.warnings: list[str] = []
        self.roundings: list[Rounding] = []
        self.faults = dict(faults)
        self.is_bad = np.zeros(rows, bool)  # also true of rows that are not to be looked at
        self.is_bad[list(faults)] = True

    def add_notes(self, other: "Findings") -> None:
        """Takes over all but the faults of some of these rows."""
        self.warnings += other.warnings
        self.roundings += other.roundings

    def take_roundings(self) -> tuple[Rounding, ...]:
        """The roundings since the last call, so that each is in one batch."""
        taken, self.roundings = tuple(self.roundings), []
        return taken

    @property
    def distinct_warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.warnings))

    def add(self, row: int, fault: Fault) -> None:
        if not self.is_bad[row]:
            self.is_bad[row], self.faults[row] = True, fault

    def add_all(self, flags: np.ndarray, describe: Callable[[int], Fault]) -> None:
        if flags.any():
            for row in np.flatnonzero(flags & ~self.is_bad).tolist():
                self.add(row, describe(row))

    def table(self, start: int = 0, stop: float = math.inf) -> pa.Table:
        rows = sorted(row for row in self.faults if start <= row < stop)
        faults = [self.faults[row] for row in rows]
        columns = [
            [row - start for row in rows],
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
