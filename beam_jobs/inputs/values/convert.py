"""Raw columns to the typed, validated columns that the job asks for, whatever the format."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.scalars import INTEGER_RANGES
from beam_jobs.errors import JobError
from beam_jobs.inputs.columns import Column
from beam_jobs.inputs.raw import Fault, Raw, Spelling, is_bytes, is_list, is_text
from beam_jobs.inputs.values import lists, max_length, numbers, packed, times
from beam_jobs.inputs.values.batch import NO_LOGARITHM, Findings
from beam_jobs.inputs.values.cells import Parsed, cells_of, is_present, parse_text, plain, to_numpy
from beam_jobs.inputs.values.rounding import Rounding
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.arrays.text import flat_bytes
from beam_jobs.transforms.encodings.grammar import find_bad

_LOOKALIKES = {
    r"^ +[^ ]|[^ ] +$": "a space at one end",
    r"\w\xcc": "an accent stored apart",
    r"\w(\xc2\xa0|\xe2\x80\x8b)|(\xc2\xa0|\xe2\x80\x8b)\w": "a no-break or zero-width space",
}


def convert_columns(columns: Sequence[Column], raw: Raw, findings: Findings) -> pa.Table:
    arrays = {column.name: _convert_column(column, raw, findings) for column in columns}
    for day, clock in itertools.pairwise(columns):
        if day.name == "order/0" and day.dtype == "time" and clock.is_clock and day.timezone:
            arrays[clock.name] = _in_utc(arrays[day.name], arrays[clock.name], clock, raw, findings)
    return pa.table(arrays)


def _in_utc(
    days: pa.Array, clocks: pa.Array, column: Column, raw: Raw, findings: Findings
) -> pa.Array:
    """Local times of day as the time that has passed since their days began.

    This is for `order_by: [Date, Time]`, whose sum is each row's moment.
    """
    elapsed, ((is_open, reason),) = times.clocks_in_utc(days, clocks, column.timezone or "UTC")
    name = column.source_names[0]
    findings.add_all(is_open, lambda row: Fault(name, raw.columns[name][row], reason))
    return elapsed


def _convert_column(column: Column, raw: Raw, findings: Findings) -> pa.Array:
    if column.is_coded and column.is_one_text:
        return _coded(column, raw, findings)
    if column.max_length:
        raw = max_length.cut(column, raw, findings)
    if column.decode:
        values = packed.unpack(column, raw, findings)
    elif column.separator is not None:
        values = _tokens(column, raw, findings)
    else:
        values = _stack(column, raw, findings)
    if column.is_coded:
        values = values.dictionary_encode()
    if values.type == exact.TYPE and values.null_count and not column.may_be_missing:
        return exact.to_arrow(values.values.to_numpy())
    return pa.FixedSizeListArray.from_arrays(values, column.size) if column.shape else values


def _coded(column: Column, raw: Raw, findings: Findings) -> pa.Array:
    """Text as a dictionary. Only its distinct values are typed and checked."""
    name = column.source_names[0]
    cells = raw.columns.get(name, pa.nulls(raw.rows))
    if not pa.types.is_dictionary(cells.type):
        cells = plain(cells)
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            return _stack(column, raw, findings).dictionary_encode()
        cells = cells.dictionary_encode()
    values, codes = cells.dictionary, cells.indices.cast(pa.int32())
    if len(values) > len(codes):  # as in a slice of a file whose batches share one dictionary
        used = codes.dictionary_encode()
        values, codes = values.take(used.dictionary), used.indices
    if codes.null_count:
        values, codes = (
            pa.concat_arrays([values, pa.nulls(1, values.type)]),
            codes.fill_null(len(values)),
        )
    found = Findings(len(values), {})
    distinct = replace(raw, rows=len(values), columns={name: values})
    text = _stack(column, distinct, found).dictionary_encode()
    findings.warnings += found.warnings
    if found.faults:
        places = codes.to_numpy()
        findings.add_all(found.is_bad[places], lambda row: found.faults[places[row]])
    if len(text.dictionary) < len(text):  # some are missing, or are spelled alike
        codes = text.indices.take(codes)
    return pa.DictionaryArray.from_arrays(codes, text.dictionary, safe=False)


def _stack(column: Column, raw: Raw, findings: Findings) -> pa.Array:
    """All elements of the column, row by row."""
    names = column.source_names
    widths = column.widths or (column.size // len(names),) * len(names)
    sources = [
        (name, cells_of(raw, name), width) for name, width in zip(names, widths, strict=True)
    ]
    pieces = []
    # Neighbours of one type are parsed as one array, or 784 pixels would take 784 calls.
    for (_, width), group in itertools.groupby(sources, lambda item: (item[1].type, item[2])):
        run_names, arrays, _ = zip(*group, strict=True)
        cells = _Cells(column, run_names, arrays, raw, findings)
        pieces.append(cells.parse((column.shape or ()) if len(names) == 1 else (width,)))
    values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
    return values if len(names) == 1 else _by_row(values, raw.rows, widths)


def _by_row(values: pa.Array, rows: int, widths: tuple[int, ...]) -> pa.Array:
    """Reorders values from one source after another to one row after another."""
    if max(widths) == 1 and not values.null_count and not is_text(values.type):
        return pa.array(to_numpy(values).reshape(len(widths), rows).T.ravel())
    before = np.repeat(np.cumsum(widths) - widths, widths)
    in_first_row = before * rows + np.arange(sum(widths)) - before
    return values.take(
        (in_first_row + np.outer(np.arange(rows), np.repeat(widths, widths))).ravel()
    )


class _Cells:
    """The values of some sources of one type: all rows of the first, then of the second, ..."""

    def __init__(
        self,
        column: Column,
        names: Sequence[str],
        arrays: Sequence[pa.Array],
        raw: Raw,
        findings: Findings,
    ) -> None:
        self._column, self._names, self._findings = column, names, findings
        self._rows, self._spelling = raw.rows, raw.spelling
        self._values = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)

    def _report(
        self, flags: np.ndarray, values: pa.Array, reason: str | Callable[[int], str]
    ) -> None:
        """Reports a fault for each row that has a flagged value.

        `flags` and `values` have the same number of entries for each cell.
        """
        if not flags.any():
            return
        by_cell = flags.reshape(len(self._names), self._rows, -1)

        def describe(row: int) -> Fault:
            source, element = divmod(int(by_cell[:, row].argmax()), by_cell.shape[2])
            place = (source * self._rows + row) * by_cell.shape[2] + element
            why = reason if isinstance(reason, str) else reason(place)
            return Fault(self._names[source], values[place], why)

        self._findings.add_all(np.asarray(by_cell.any(axis=(0, 2))), describe)

    def elements(self, shape: tuple[int, ...]) -> pa.Array:
        values, width = self._values, math.prod(shape)
        is_listed = is_text(values.type) and shape and self._column.dtype != "string"
        if is_listed and (width > 1 or lists.is_bracketed(values)):
            values = lists.split_text(values, self._spelling)
        if not is_list(values.type) and width == 1:
            return values
        elements = lists.elements_of(values)
        flat, misfits = lists.fixed_width(elements, shape)
        expected = " x ".join(map(str, shape or [1]))
        is_packed = is_bytes(elements.values.type) and not self._spelling.encoding
        keys = "`shape` and `decode`" if is_packed else "`shape` and `max_length`"
        wanted = f"not {expected}; see {keys}{lists.STEPS_ADVICE}"
        self._report(
            misfits, self._values, lambda at: f"has {lists.describe_size(elements, at)}, {wanted}"
        )
        return flat

    def parse(self, shape: tuple[int, ...]) -> pa.Array:
        column = self._column
        cells = self.elements(shape)
        values, problems = _parse(column, self._names[0], cells, self._spelling)
        for flags, reason in problems:
            self._report(flags, cells, reason)
        if values.null_count and not column.may_be_missing:
            remedy = "; set `fill`" if column.setting.startswith("features.") else ""
            reason = f"is missing{remedy or f', and {column.setting} needs it'}"
            self._report(~is_present(values), cells, reason)
        if column.dtype in INTEGER_RANGES or column.dtype.startswith("float"):
            doubtful = numbers.may_be_thousands(cells, self._spelling, column.dtype)
            self._report(doubtful, cells, numbers.THOUSANDS)
        if column.is_logged:
            self._report(is_present(values) & (to_numpy(values) <= -1), cells, NO_LOGARITHM)
        if column.dtype.startswith("float"):
            return self._narrow(values, cells)
        if column.is_encoded:
            self._check_encoded(values)
        is_category = column.is_encoded and not column.grammar and column.separator is None
        if self._spelling.encoding and is_category:
            self._findings.warnings += _lookalike_warnings(values, column.setting)
        return values

    def _narrow(self, values: pa.Array, cells: pa.Array) -> pa.Array:
        column = self._column
        result = values.cast(pa.type_for_alias(column.dtype), safe=False)
        wide, narrow = to_numpy(values), to_numpy(result)
        if (is_infinite := np.isinf(narrow)).any():
            reason = "is too large for float32; set `dtype: float64`"
            self._report(is_infinite & np.isfinite(wide), cells, reason)
            if column.must_be_finite:
                self._report(is_infinite, cells, "is infinite, which would spoil the statistics")
        if narrow.itemsize < wide.itemsize:
            self._note_rounding(wide, narrow)
        return result

    def _note_rounding(self, wide: np.ndarray, narrow: np.ndarray) -> None:
        """Notes how much float32 changes the values of each source.

        Only the whole input shows whether float32 is too coarse; `number_rows` decides.
        """
        shape = (len(self._names), self._rows, -1 if self._rows else 0)
        is_kept = np.isfinite(narrow).reshape(shape) & ~self._findings.is_bad[:, None]
        sources = zip(self._names, is_kept, wide.reshape(shape), narrow.reshape(shape), strict=True)
        for name, kept, *pair in sources:
            values = [each.ravel() if kept.all() else each[kept] for each in pair]
            if len(values[0]):
                self._findings.roundings.append(Rounding.of(self._column.setting, name, *values))

    def _check_encoded(self, text: pa.Array) -> None:
        if text.nbytes > limits.FIELD_BYTES:
            reason = f"is longer than the limit of {limits.FIELD_BYTES // limits.MIB} MiB"
            self._report(to_numpy(pc.binary_length(text)) > limits.FIELD_BYTES, text, reason)
        if grammar := self._column.grammar:
            self._report(
                find_bad(grammar, text),
                text,
                lambda place: grammar.explain(text[place].as_py()) or "does not fit the alphabet",
            )


def _parse(column: Column, source: str, values: pa.Array, spelling: Spelling) -> Parsed:
    dtype = column.dtype
    try:
        if dtype == "string":
            return parse_text(values, spelling)
        if dtype in ("timestamp", "time", "clock"):
            how = times.TimeSpelling.of(column)
            return times.parse_times(values, spelling, how, as_pairs=dtype != "timestamp")
        if dtype in ("number", "order"):
            return numbers.parse_exact(values, spelling)
        if dtype == "bool":
            return numbers.parse_flags(values, spelling)
        if dtype in INTEGER_RANGES:
            return numbers.parse_integers(values, dtype, spelling)
        return numbers.parse_floats(values, spelling)
    except pa.ArrowNotImplementedError:
        remedy = " Set `dtype: timestamp`." if times.is_time_type(values.type) else ""
        raise JobError(
            f"{column.setting}: the column {source!r} holds {values.type} values, which cannot "
            f"be read as {dtype}.{remedy}"
        ) from None


def _tokens(column: Column, raw: Raw, findings: Findings) -> pa.Array:
    """The tokens of all sources, in lists or already joined, as one text for each row."""
    separator = column.separator or ""
    joined = None
    for name in column.source_names:
        values = cells_of(raw, name)
        if is_text(values.type) and raw.spelling.encoding:
            values = lists.split_lists(values)
        if is_list(values.type):
            elements = lists.elements_of(values)
            texts = _parse(column, name, elements.values, raw.spelling).values
            text, is_torn = lists.join_tokens(texts, elements.counts, separator, is_present(values))
            reason = f"has a token that holds {separator!r}; choose another `separator`"
            findings.add_all(is_torn, lambda row: Fault(name, values[row], reason))  # noqa: B023
            values = text
        text = _Cells(column, [name], [values], raw, findings).parse(())
        if joined is not None:
            both = pc.binary_join_element_wise(
                joined, text, pa.scalar(separator.encode(), text.type)
            )
            text = pc.coalesce(both, joined, text)
        joined = text
    return joined


def _lookalike_warnings(text: pa.Array, setting: str) -> list[str]:
    """Warnings of values that differ from others in a way that nobody sees.

    They can differ so because text stays as typed.
    """
    codes, offsets = flat_bytes(text)
    ends = codes.take([offsets[:-1], offsets[1:] - 1], mode="clip") if len(codes) else codes
    if not (ends == ord(" ")).any() and codes.max(initial=0) < 0x80:
        return []
    text = text.unique()
    return [
        f"{setting}: a value has {cause}, so it differs from one that looks the same: "
        f"{odd[0].as_py().decode(errors='replace')[:60]!r}."
        for pattern, cause in _LOOKALIKES.items()
        if len(odd := text.filter(pc.match_substring_regex(text, pattern)))
    ]
