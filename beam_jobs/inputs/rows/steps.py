"""`input.steps`: source rows that hold lists, unfolded into a row for each step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.columns import START, Column
from beam_jobs.inputs.raw import FILE, STEP_START, Fault, Raw, is_list, is_text
from beam_jobs.inputs.rows import aggregated
from beam_jobs.inputs.rows.tokens import Tokenizer
from beam_jobs.inputs.values import lists, tensors
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import (
    cells_of,
    is_present,
    lengths_of,
    mask,
    parse_text,
    plain,
    tidy,
    to_numpy,
)
from beam_jobs.transforms.arrays.ranges import offsets

_LIST_OF_LISTS = r"^\s*\[\s*\[\s*[^\s,;\]]+[\s,;]+[^\s\]]"


@dataclass(frozen=True)
class StepColumn:
    name: str
    width: int = 1  # how many values of a flat list make one step
    cells: tuple[str, ...] = ()  # the range of columns that it stands for
    holds_text: bool = False  # in which "NA" is a value like any other
    tensor_step: tuple[int, ...] | None = None  # a step's shape, where one tensor holds them all

    def split(self, raw: Raw, findings: Findings) -> tuple[pa.Array, np.ndarray]:
        """The column's steps, and each row's number of them; -1 if none fits."""
        listed = self._as_lists(raw, findings)
        values, lengths = plain(listed.flatten()), lengths_of(listed)
        if is_list(values.type) or self.width == 1:
            return values, lengths
        is_torn = lengths % self.width != 0
        if is_torn.any():
            reason = f"values, which are no whole number of steps of {self.width}; see `shape`"
            findings.add_all(
                is_torn, lambda row: Fault(self.name, listed[row], f"has {lengths[row]} {reason}")
            )
            values = values.filter(np.repeat(~is_torn, lengths))
        steps = pa.FixedSizeListArray.from_arrays(values, self.width)
        return steps, np.where(is_torn, -1, lengths // self.width)

    def _as_lists(self, raw: Raw, findings: Findings) -> pa.Array:
        if self.cells:
            return self._join_cells(raw)
        values = cells_of(raw, self.name)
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
        columns = [cells_of(raw, name) for name in self.cells]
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
    repeated: frozenset[str]  # the raw columns that come with each step
    trim: bool
    tokenizer: Tokenizer | None

    @property
    def has_lists(self) -> bool:
        """Whether any steps come from the input's own lists, and not from the tokenizer."""
        return len(self.columns) > len(self.tokenizer.keys.outputs if self.tokenizer else ())


class Unfolded:
    """The steps of some source rows. A row whose steps cannot be counted gets one."""

    def __init__(self, steps: Steps, raw: Raw, findings: Findings) -> None:
        self._raw, self._findings = raw, findings
        if steps.tokenizer:
            raw = replace(raw, columns=raw.columns | steps.tokenizer.tokenize(raw, findings))
        split = {column.name: column.split(raw, findings) for column in steps.columns}
        lengths = np.stack([lengths for _, lengths in split.values()])
        counts = lengths.min(axis=0)
        if not steps.trim:
            is_uneven = counts != lengths.max(axis=0)
            findings.add_all(is_uneven, lambda row: _unequal(list(split), lengths[:, row]))
            counts[is_uneven] = -1
        faulty = list(findings.faults)
        counts[faulty] = np.maximum(counts[faulty], 1)
        self.bounds = offsets(np.abs(counts))  # where each row's steps begin, and then their end
        self.bad_steps: dict[int, int] = {}  # by row
        self._steps = {name: self._aligned(*parts) for name, parts in split.items()}
        self._repeated = steps.repeated

    def repeated_bytes(self, columns: Iterable[Column] | None = None) -> int:
        """The bytes that each step repeats, as it is read or once it has the types of `columns`."""
        names = self._repeated & self._raw.columns.keys()
        if columns is not None:
            spelled = (c for c in columns if not (c.is_coded and names.issuperset(c.source_names)))
            names &= {name for column in spelled for name in column.source_names}
        return sum(_longest(cells_of(self._raw, name)) for name in names)

    def _aligned(self, values: pa.Array, lengths: np.ndarray) -> pa.Array:
        """The values with as many steps for each row as `bounds` gives it."""
        counts, firsts = np.diff(self.bounds), offsets(lengths.clip(0))[:-1]
        if np.array_equal(lengths, counts):
            return values
        step = np.arange(self.bounds[-1]) - np.repeat(self.bounds[:-1], counts)
        is_absent = step >= np.repeat(lengths, counts)
        return values.take(pa.array(np.repeat(firsts, counts) + step, mask=is_absent))

    def _for_each_step(self, of_rows: np.ndarray, start: int, stop: int) -> np.ndarray:
        return np.repeat(of_rows, np.diff(self.bounds.clip(start, stop)))

    def rows(self, start: int, stop: int, repeated: Iterable[str]) -> Raw:
        """Steps `start` to `stop` of all the source rows together, with these other columns."""
        columns = {name: values[start:stop] for name, values in self._steps.items()}
        if names := self._raw.columns.keys() & repeated:
            owners = self._for_each_step(np.arange(self._raw.rows), start, stop)
            columns |= {name: self._raw.columns[name].take(owners) for name in names}
        is_first = np.zeros(stop - start, bool)
        if not self._raw.continues:
            is_first[self.bounds[(self.bounds >= start) & (self.bounds < stop)] - start] = True
        bits = pa.py_buffer(np.packbits(is_first, bitorder="little"))  # pa.array is slow at this
        columns[STEP_START] = pa.Array.from_buffers(pa.bool_(), len(is_first), [None, bits])
        return replace(self._raw, rows=stop - start, columns=columns, faults={})

    def typed(self, columns: Sequence[Column], start: int, stop: int) -> pa.Table:
        """The same steps with their types. The fault of a step is that of its whole row."""
        if start == stop:
            return pa.schema({column.name: column.arrow_type for column in columns}).empty_table()
        repeated = [c for c in columns if self._repeated.issuperset(c.source_names)]
        arrays = self._type_once(repeated, start, stop) if repeated else {}
        stepped = [column for column in columns if column.name not in arrays]
        stacked = self._repeated & {FILE, *(name for c in stepped for name in c.source_names)}
        raw = self.rows(start, stop, stacked)
        if START in arrays:  # a series starts with a flagged row, not with each of its steps
            arrays[START] = pc.and_kleene(arrays[START], raw.columns[STEP_START])
        arrays |= self._type_steps(stepped, raw, start)
        return pa.table({column.name: arrays[column.name] for column in columns})

    def _type_once(self, columns: Sequence[Column], start: int, stop: int) -> dict[str, pa.Array]:
        """Repeats typed values, so that each is parsed once and coded text stays as codes."""
        counts = np.diff(self.bounds.clip(start, stop))
        rows, names = np.flatnonzero(counts), self._repeated & self._raw.columns.keys()
        values = {name: self._raw.columns[name].take(rows) for name in names}
        raw, found = replace(self._raw, rows=len(rows), columns=values), Findings(len(rows), {})
        found.is_bad |= self._findings.is_bad[rows]
        table = aggregated.convert(columns, raw, found).take(
            np.arange(len(rows)).repeat(counts[rows])
        )
        self._findings.add_notes(found)
        for place, fault in found.faults.items():
            self._findings.add(int(rows[place]), fault)
        return dict(zip(table.column_names, table.columns, strict=True))

    def _type_steps(self, columns: Sequence[Column], raw: Raw, start: int) -> dict[str, pa.Array]:
        found, findings = Findings(raw.rows, {}), self._findings
        if findings.is_bad.any():
            found.is_bad |= self._for_each_step(findings.is_bad, start, start + raw.rows)
        table = aggregated.convert(columns, raw, found)
        findings.add_notes(found)
        for place, fault in sorted(found.faults.items()):
            row = int(self.bounds.searchsorted(start + place, "right")) - 1
            if fault.column in self._steps:
                fault = fault._replace(reason=fault.reason.removesuffix(lists.STEPS_ADVICE))
            findings.add(row, fault)
            if not self._raw.continues:
                self.bad_steps.setdefault(row, start + place - int(self.bounds[row]))
        return dict(zip(table.column_names, table.columns, strict=True))


def _longest(values: pa.Array) -> int:
    """About how many bytes the largest value takes."""
    if is_text(values.type):
        return int(pc.max(pc.binary_length(values)).as_py() or 0)
    return int(values.nbytes // len(values))


def _unequal(names: list[str], lengths: np.ndarray) -> Fault:
    shortest, longest = int(lengths.argmin()), int(lengths.argmax())
    return Fault(
        names[shortest],
        None,
        f"has {lengths[shortest]:,} steps, but {names[longest]!r} has {lengths[longest]:,}; "
        "a flat list needs its feature's `shape` for one step, and `input.trim: true` cuts all "
        "to the shortest",
    )
