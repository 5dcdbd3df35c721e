"""`input.steps`: source rows that hold lists, unfolded into a row for each step."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config.rows import TOKEN
from beam_jobs.inputs.raw import STEP_START, Fault, Raw, is_list, is_text
from beam_jobs.inputs.rows.tokens import Tokenizer
from beam_jobs.inputs.values import lists, tensors
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import is_present, mask, parse_text, plain, tidy, to_numpy
from transforms.arrays.ranges import offsets

_LIST_OF_LISTS = r"^\s*\[\s*\[\s*[^\s,;\]]+[\s,;]+[^\s\]]"


@dataclass(frozen=True)
class StepColumn:
    name: str
    width: int = 1  # how many values of a flat list make one step
    cells: tuple[str, ...] = ()  # the range of columns that it stands for
    holds_text: bool = False  # in which "NA" is a value like any other
    tensor_step: tuple[int, ...] | None = None  # a step's shape, where one tensor holds them all

    def as_lists(self, raw: Raw, findings: Findings) -> pa.Array:
        if self.cells:
            return self._join_cells(raw)
        values = plain(raw.columns.get(self.name, pa.nulls(raw.rows)))
        if self.tensor_step is not None:
            return tensors.unpack_steps(self.name, values, self.tensor_step, findings)
        if is_list(values.type):
            return values
        if is_text(values.type):
            if self.width == 1:  # the brackets inside are lost, so each value would be a step
                reason = "is a list of lists; give its feature the `shape` of one step"
                is_nested = mask(pc.match_substring_regex(values, _LIST_OF_LISTS))
                findings.add_all(is_nested, lambda row: Fault(self.name, values[row], reason))
            return lists.split_text(values, raw.spelling)
        return pa.LargeListArray.from_arrays(offsets(is_present(values)), values.drop_null())

    def _join_cells(self, raw: Raw) -> pa.Array:
        columns = [plain(raw.columns.get(name, pa.nulls(raw.rows))) for name in self.cells]
        if len({column.type for column in columns}) > 1:
            columns = [column.cast(pa.large_string()) for column in columns]
        counts = np.zeros(raw.rows, np.int64)
        for count in range(len(columns), 0, -1):
            if not len(open_rows := np.flatnonzero(counts == 0)):
                break
            counts[open_rows[self._is_filled(columns[count - 1].take(open_rows), raw)]] = count
        rows, cells = np.nonzero(np.arange(len(columns)) < counts[:, None])
        values = pa.concat_arrays(columns).take(cells * raw.rows + rows)
        return pa.LargeListArray.from_arrays(offsets(counts), values)

    def _is_filled(self, cells: pa.Array, raw: Raw) -> np.ndarray:
        if not is_text(cells.type) or cells.null_count == len(cells):
            return ~mask(cells.is_null(nan_is_null=True))
        text = (
            parse_text(cells, raw.spelling).values if self.holds_text else tidy(cells, raw.spelling)
        )
        return to_numpy(pc.binary_length(text)) > 0


@dataclass(frozen=True)
class Steps:
    columns: tuple[StepColumn, ...]
    spent: frozenset[str]  # raw columns that need not repeat on each step
    trim: bool
    tokenizer: Tokenizer | None


class Unfolded:
    """The steps of some source rows. A row whose steps cannot be counted gets one."""

    def __init__(self, steps: Steps, raw: Raw, findings: Findings) -> None:
        self._raw = raw
        if steps.tokenizer:
            raw = replace(
                raw, columns=raw.columns | {TOKEN: steps.tokenizer.tokenize(raw, findings)}
            )
        split = {column.name: _split(column, raw, findings) for column in steps.columns}
        lengths = np.stack([lengths for _, lengths, _ in split.values()])
        counts = lengths.min(axis=0)
        if not steps.trim:
            is_uneven = counts != lengths.max(axis=0)
            findings.add_all(is_uneven, lambda row: _unequal(list(split), lengths[:, row]))
            counts[is_uneven] = -1
        self.is_empty = counts == 0
        self.is_empty[list(findings.faults)] = False
        self.counts = np.where(self.is_empty, 0, np.maximum(counts, 1))
        self.bounds = offsets(self.counts)
        self._steps = {name: self._aligned(*parts) for name, parts in split.items()}
        self._repeated = {
            name: plain(values)
            for name, values in raw.columns.items()
            if name not in split and name not in steps.spent and name != STEP_START
        }
        self.repeated_bytes = sum(values.nbytes for values in self._repeated.values()) // raw.rows

    def _aligned(self, values: pa.Array, lengths: np.ndarray, firsts: np.ndarray) -> pa.Array:
        """With just `counts` steps for each row."""
        if np.array_equal(lengths, self.counts) and len(values) == self.bounds[-1]:
            return values
        step = np.arange(self.bounds[-1]) - np.repeat(self.bounds[:-1], self.counts)
        is_absent = step >= np.repeat(lengths, self.counts)
        return values.take(pa.array(np.repeat(firsts, self.counts) + step, mask=is_absent))

    def counts_within(self, start: int, stop: int) -> np.ndarray:
        return np.diff(self.bounds.clip(start, stop))

    def rows(self, start: int, stop: int) -> Raw:
        """Steps `start` to `stop` of all the source rows together."""
        columns = {name: values[start:stop] for name, values in self._steps.items()}
        if self._repeated:
            owners = np.repeat(np.arange(self._raw.rows), self.counts_within(start, stop))
            columns |= {name: values.take(owners) for name, values in self._repeated.items()}
        is_first = np.zeros(stop - start, bool)
        if not self._raw.continues:
            is_first[self.bounds[(self.bounds >= start) & (self.bounds < stop)] - start] = True
        columns[STEP_START] = pa.array(is_first)
        return replace(self._raw, rows=stop - start, columns=columns, faults={})


def _split(
    column: StepColumn, raw: Raw, findings: Findings
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The column's steps, and each row's number of them (-1 if none fits) and first one."""
    listed = column.as_lists(raw, findings)
    values, lengths = plain(listed.flatten()), to_numpy(pc.list_value_length(listed)).astype(int)
    width = 1 if is_list(values.type) else column.width
    is_torn = lengths % width != 0
    if is_torn.any():
        reason = f"values, which are no whole number of steps of {width}; see `shape`"
        findings.add_all(
            is_torn, lambda r: Fault(column.name, listed[r], f"has {lengths[r]} {reason}")
        )
        values = values.filter(np.repeat(~is_torn, lengths))
    counts = np.where(is_torn, 0, lengths // width)
    if width > 1:
        values = pa.FixedSizeListArray.from_arrays(values, width)
    return values, np.where(is_torn, -1, counts), offsets(counts)[:-1]


def _unequal(names: list[str], lengths: np.ndarray) -> Fault:
    shortest, longest = int(lengths.argmin()), int(lengths.argmax())
    return Fault(
        names[shortest],
        None,
        f"has {lengths[shortest]:,} steps, but {names[longest]!r} has {lengths[longest]:,}; "
        "a flat list needs its feature's `shape` for one step, and `input.trim: true` cuts all "
        "to the shortest",
    )
