"""JSON Lines. Arrow parses a chunk whose fields keep their types; Python parses any other."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.formats import streams
from beam_jobs.formats.lines import Chunk, cut_chunks, cut_parts
from beam_jobs.formats.objects import field_of, to_array
from beam_jobs.formats.raw import SAMPLE_BYTES, Fault, Part, Raw, Request, Spelling, unnest, whole
from transforms.text import flat_bytes, from_flat_bytes

_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')
_PROBE_LINES = 16
_FEW_LINES = 64  # Python parses so few as fast as Arrow can be set up


def _encoding(request: Request, path: str) -> str:
    head = streams.read_head(path, SAMPLE_BYTES)
    encoding = streams.detect_encoding(head, request.options.encoding)
    start = head[:4096].decode(encoding, "ignore").lstrip("\ufeff \t\r\n")
    if re.match(r'\[\s*(\{|$)|\{[ \t]*\r?\n\s+"', start):
        raise DataError(
            f"{path} is one JSON document, but JSON Lines has one object on each line. "
            "`jq -c '.[]'` converts an array of objects."
        )
    return encoding


def _chunks(blocks: Iterable[bytes], path: str, lines: int) -> Iterator[Chunk]:
    return cut_chunks(blocks, _after_last_line, b"\n", limits.INPUT_RECORD_BYTES, path, lines)


def _after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


def split(request: Request, path: str, task_bytes: int) -> list[Part]:
    if streams.is_compressed(path) or not streams.is_bytewise(_encoding(request, path)):
        return [Part()]
    blocks = streams.read_blocks(path, min(task_bytes, limits.MIB))
    return cut_parts(_chunks(blocks, path, 0), task_bytes)


def read(request: Request, path: str, part: Part) -> Iterator[Raw]:
    encoding = _encoding(request, path)
    spelling = Spelling(request.options.decimal, request.options.missing_values or (), encoding)
    blocks = streams.to_utf8(streams.read_blocks(path, request.batch_bytes, part), encoding, path)
    for chunk in _chunks(blocks, path, part.before):
        lines, numbers = _lines(chunk)
        for raw in _parse(lines, numbers, request.wanted):
            raw.spelling, raw.detected = spelling, {"encoding": encoding}
            yield raw


def _lines(chunk: Chunk) -> tuple[pa.Array, np.ndarray]:
    """The lines that are not blank, and their numbers."""
    data = chunk.data.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    codes = np.frombuffer(data, np.uint8)
    offsets = np.concatenate([[0], np.flatnonzero(codes[:-1] == ord("\n")) + 1, [len(codes)]])
    lines = from_flat_bytes(codes, offsets)
    numbers = chunk.lines_before + 1 + np.arange(len(lines))
    if data and (codes[offsets[:-1]] == ord("{")).all():
        return lines, numbers
    is_row = pc.match_substring_regex(lines, r"[^ \t\r\n\x1a]")
    return lines.filter(is_row), numbers[is_row.to_numpy(zero_copy_only=False)]


def _parse(lines: pa.Array, numbers: np.ndarray, wanted: Mapping[str, str] | None) -> Iterator[Raw]:
    schema = _schema(lines, wanted) if wanted and len(lines) > _FEW_LINES else None
    if schema is None:
        yield _parse_in_python(lines, numbers, wanted)
    elif raw := _parse_in_arrow(lines, schema):
        yield raw
    else:  # most of the chunk is usually sound
        step = max(len(lines) // 16, _FEW_LINES)
        for start in range(0, len(lines), step):
            some = lines[start : start + step]
            raw = _parse_in_arrow(some, schema)
            yield raw or _parse_in_python(some, numbers[start : start + step], wanted)


def _schema(lines: pa.Array, wanted: Mapping[str, str]) -> pa.Schema | None:
    """The types that the first lines have, unless Arrow would lose something by them."""
    rows: list[Any] = []
    for line in lines[:_PROBE_LINES].to_pylist():
        try:
            rows.append(json.loads(line) if not _is_too_deep(line) else None)
        except ValueError:
            continue
    rows = [row for row in rows if isinstance(row, dict)]
    tree: dict[str, Any] = {}
    for name, use in wanted.items():
        kind = _arrow_type([field_of(row, name) for row in rows], use)
        if kind is None or any(other.startswith(name + ".") for other in wanted if "." in other):
            return None
        tree[name] = kind
        if "." in name and not any(name in row for row in rows):
            if any(field_of(row, name) is not None for row in rows) and not _nest(tree, name, rows):
                return None
            if name in tree:
                return None  # nothing shows whether the name is nested
    return pa.schema(_fields(tree))


def _nest(tree: dict[str, Any], name: str, rows: list[dict[str, Any]]) -> bool:
    *parents, leaf = name.split(".")
    if not any(parents[0] in row for row in rows):
        return False
    kind = tree.pop(name)
    values: list[Any] = rows
    for parent in parents:
        tree = tree.setdefault(parent, {})
        values = [value[parent] for value in values if isinstance(value.get(parent), dict)]
    tree[leaf] = kind
    return any(leaf in value for value in values)


def _fields(tree: dict[str, Any]) -> list[tuple[str, pa.DataType]]:
    return [
        (name, pa.struct(_fields(kind)) if isinstance(kind, dict) else kind)
        for name, kind in tree.items()
    ]


def _arrow_type(values: list[Any], use: str) -> pa.DataType | None:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        item = _arrow_type([item for value in values for item in value or ()], use)
        return None if item is None else pa.list_(item)
    if use == "float" and kinds <= {int, float}:
        return pa.float64()
    if kinds == {int} or (not kinds and use == "integer"):
        return pa.int64()
    if kinds <= {str}:
        return pa.string()
    return pa.bool_() if kinds == {bool} else None


def _parse_in_arrow(lines: pa.Array, schema: pa.Schema) -> Raw | None:
    """None if a line needs a closer look. Arrow alone would let objects share or span lines."""
    codes, offsets = flat_bytes(lines)
    last = offsets[1:] - 1
    for blank in b"\n\r ":
        last = last - (codes[last] == blank)
    if (codes[offsets[:-1]] != ord("{")).any() or (codes[last] != ord("}")).any():
        return None
    brackets = np.diff(np.searchsorted(np.flatnonzero((codes | 0x20) == ord("{")), offsets))
    if any(map(_is_too_deep, lines.filter(brackets > limits.NESTING).to_pylist())):
        return None
    try:
        lines.cast(pa.large_string())
        table = arrow_json.read_json(
            pa.BufferReader(pa.py_buffer(codes)),
            arrow_json.ReadOptions(use_threads=False, block_size=len(codes) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if table.num_rows != len(lines):
        return None
    return Raw(len(lines), unnest(zip(table.column_names, map(whole, table.columns), strict=True)))


def _is_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= limits.NESTING:
        return False
    codes = np.frombuffer(_STRING.sub(b"", line), np.uint8) | 0x20  # [ becomes {, and ] becomes }
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    depths = np.cumsum(np.where(brackets == ord("{"), np.int8(1), np.int8(-1)), dtype=np.int32)
    return bool(depths.max(initial=0) > limits.NESTING)


class _Repeated:
    """Stands for the value of a key that an object has twice."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                fields[key] = _Repeated()
            seen.add(key)
    return fields


# Numbers stay text, which keeps both their spelling and all their digits.
_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    object_pairs_hook=_object,
)


def _load(line: bytes) -> dict[str, Any] | str:
    """The line's object, or why it has none."""
    if _is_too_deep(line):
        return f"is nested deeper than the limit of {limits.NESTING}"
    try:
        row = _DECODER.decode(line.decode().lstrip("\ufeff"))
    except UnicodeDecodeError:
        return "is not UTF-8 text; set `input.encoding`"
    except json.JSONDecodeError as error:
        return f"is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return row if isinstance(row, dict) else "is not a JSON object"


def _parse_in_python(lines: pa.Array, numbers: np.ndarray, wanted: Iterable[str] | None) -> Raw:
    rows: list[dict[str, Any]] = []
    faults = {}
    for index, line in enumerate(lines.to_pylist()):
        row = _load(line)
        if isinstance(row, str):
            faults[index] = Fault(None, line.strip(), f"line {numbers[index]} {row}")
        rows.append({} if isinstance(row, str) else row)
    columns = {}
    for name in wanted or dict.fromkeys(name for row in rows for name in _names(row)):
        values = [field_of(row, name) for row in rows]
        if set(map(type, values)) & {dict, list, _Repeated}:
            for index, value in enumerate(values):
                if problem := _problem(value):
                    values[index] = None
                    if wanted:
                        reason = f"line {numbers[index]} {problem}"
                        faults.setdefault(index, Fault(name, lines[index].as_py().strip(), reason))
        columns[name] = to_array(values)
    return Raw(len(rows), columns, faults=faults)


def _problem(value: Any) -> str | None:
    if isinstance(value, list):
        if set(map(type, value)) <= {str, bool, type(None)}:
            return None
        return next(filter(None, map(_problem, value)), None)
    if isinstance(value, dict):
        return "has an object here; name one of its fields, as in `from: outer.inner`"
    return "has this key twice" if isinstance(value, _Repeated) else None


def _names(row: dict[str, Any]) -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in _names(value))
        else:
            yield name
