"""The fast way through JSON lines, for those that Arrow reads exactly as Python would."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from beam_jobs import limits
from beam_jobs.inputs.formats.objects import cuts, field_of, parents_of
from beam_jobs.inputs.raw import Raw, is_list, relist, whole
from beam_jobs.transforms.arrays.text import flat_bytes

_ONE_KIND = bytes.maketrans(b"[]", b"{}")
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_PROBE_LINES = 16
_MOST_DOTS = 4  # each may be a nesting or part of a key, so the schema doubles with each
_SPELLED = pa.large_string()  # marks a field whose numbers are put in quotes before the parse


def is_too_deep(text: bytes) -> bool:
    """Whether any line nests too deeply. It is exact up to the first mistake in the JSON."""
    if len(text) < 4096 and text.count(b"[") + text.count(b"{") <= limits.NESTING:
        return False
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_ONE_KIND, _NO_MARKS)
    codes = np.frombuffer(marks, np.uint8)
    is_quote = codes == ord('"')
    brackets = codes[~(is_quote | np.logical_xor.accumulate(is_quote))]
    depths = np.cumsum(np.where(brackets == ord("{"), np.int8(1), np.int8(-1)), dtype=np.int32)
    return bool(depths.max(initial=0) > limits.NESTING)


class Probe(NamedTuple):
    types: dict[str, pa.DataType]  # of a field inside its object
    listed: set[str]  # the dotted names that are lists of objects

    def spelled(self) -> "Probe":
        """The probe for lines in which a field is a number here and a string there."""
        scalars = (pa.float64(), pa.int64(), pa.string())
        types = {name: _SPELLED if kind in scalars else kind for name, kind in self.types.items()}
        return Probe(types, self.listed)


def probe_types(lines: pa.Array, wanted: Mapping[str, str]) -> Probe | None:
    """The types that the first lines have; None if Arrow has none that loses nothing."""
    rows: list[Any] = []
    for line in lines[:_PROBE_LINES].to_pylist():
        try:
            rows.append(None if is_too_deep(line) else json.loads(line))
        except ValueError:
            continue
    parents = parents_of(wanted)
    probe = Probe({}, set())

    def values_of(name: str) -> list[Any]:
        values = [field_of(row, name) for row in rows if isinstance(row, dict)]
        for _ in probe.listed.intersection(parents_of([name])):
            values = [item for value in values if isinstance(value, list) for item in value]
        return values

    for parent in parents:
        if list in map(type, values_of(parent)):
            probe.listed.add(parent)
    for name, use in wanted.items():
        probe.types[name] = _arrow_type(values_of(name), use)
        if probe.types[name] is None or name in parents or name.count(".") > _MOST_DOTS:
            return None
    return probe


def _arrow_type(values: list[Any], use: str) -> pa.DataType | None:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        item = _arrow_type([item for value in values for item in value or ()], use)
        return None if item is None or item == _SPELLED else pa.list_(item)
    if use == "float" and kinds <= {int, float}:
        return pa.float64()
    if kinds == {int} or (not kinds and use == "integer"):
        return pa.int64()
    if kinds <= {str}:
        return pa.string()
    if kinds <= {str, int, float}:
        return _SPELLED
    return pa.bool_() if kinds == {bool} else None


def _fields(types: Mapping[str, pa.DataType], listed: set[str], prefix: str = "") -> pa.StructType:
    """Every place that a name can mean: `a.b` is a key, or the key `b` inside `a`."""
    inner: dict[str, dict[str, pa.DataType]] = {}
    for name, kind in types.items():
        for parent, rest in cuts(name):
            inner.setdefault(parent, {})[rest] = kind
    fields = [(name, pa.string() if kind == _SPELLED else kind) for name, kind in types.items()]
    for parent, children in inner.items():
        kind = _fields(children, listed, f"{prefix}{parent}.")
        fields.append((parent, pa.list_(kind) if prefix + parent in listed else kind))
    return pa.struct(fields)


def _column(rows: pa.Array, name: str) -> pa.Array:
    """The field's column. It has the null type if no row has it, as any other would be a guess."""
    if is_list(rows.type):
        return relist(rows, _column(rows.flatten(), name))
    places = [pc.struct_field(rows, [name])]
    places += [_column(pc.struct_field(rows, [parent]), rest) for parent, rest in cuts(name)]
    if not (found := [values for values in places if values.null_count < len(values)]):
        return pa.nulls(len(rows))
    return found[0] if len(found) == 1 else pc.coalesce(*found)


def _quote_numbers(lines: pa.Array, names: list[str]) -> pa.Array:
    """Puts quotes around the numbers in the fields `names`, as Arrow cannot read a number as text.

    No string holds the pattern, whose quotes are bare.
    """
    keys = {*names, *(rest for name in names for _, rest in cuts(name))}
    literals = ("".join(f"\\x{byte:02x}" for byte in key.encode()) for key in sorted(keys))
    pattern = rf'([{{,]\s*"(?:{"|".join(literals)})"\s*:\s*)({_NUMBER})'
    return pc.replace_substring_regex(lines, pattern, r'\1"\2"')


def _are_single_objects(lines: pa.Array) -> bool:
    """Whether each line starts and ends as an object does, and does not nest too deeply.

    Arrow alone would let objects span lines, and would follow any depth of nesting.
    """
    codes, offsets = flat_bytes(lines)
    last = offsets[1:] - 1
    for blank in b"\n\r ":
        last = last - (codes[last] == blank)
    if (codes[offsets[:-1]] != ord("{")).any() or (codes[last] != ord("}")).any():
        return False
    brackets = np.diff(np.searchsorted(np.flatnonzero((codes | 0x20) == ord("{")), offsets))
    return brackets.max() <= limits.NESTING or not is_too_deep(codes.tobytes())


def parse_in_arrow(lines: pa.Array, probe: Probe) -> Raw | None:
    """The columns of the lines as Arrow parses them; None if a line needs a closer look."""
    types = probe.types
    if not _are_single_objects(lines):
        return None
    if names := [name for name, kind in types.items() if kind == _SPELLED]:
        lines = _quote_numbers(lines, names)
    codes = flat_bytes(lines)[0]
    try:
        lines.cast(pa.large_string())
        table = arrow_json.read_json(
            pa.BufferReader(pa.py_buffer(codes)),
            arrow_json.ReadOptions(use_threads=False, block_size=len(codes) + 1),
            arrow_json.ParseOptions(
                explicit_schema=pa.schema(_fields(*probe)), unexpected_field_behavior="ignore"
            ),
        )
        table.validate(full=True)
        rows = whole(table.to_struct_array())
        columns = {name: _column(rows, name) for name in types}
    except pa.ArrowException:
        return None
    return Raw(len(lines), columns) if len(rows) == len(lines) else None
