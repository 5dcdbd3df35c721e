"""JSON Lines. Arrow parses a chunk whose fields keep their types; Python parses any other."""

import codecs
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.formats import streams
from beam_jobs.inputs.formats.base import RecordReader, even_parts
from beam_jobs.inputs.formats.jsonl_arrow import is_too_deep, parse_in_arrow, probe_types
from beam_jobs.inputs.formats.lines import (
    Chunk,
    RowSeparator,
    TextFile,
    encoding_of,
    read_whole,
    spelling_of,
    too_long,
)
from beam_jobs.inputs.formats.objects import field_of, parents_of, to_array
from beam_jobs.inputs.raw import HEAD_BYTES, Fault, Part, Raw, Request, Spelling
from beam_jobs.transforms.arrays.text import flat_bytes, from_flat_bytes

_FEW_LINES = 64  # Python parses so few as fast as Arrow can be set up
_ARRAY_BYTES = 64 * limits.MIB  # an array is held whole, several times over
_GAP = re.compile(r"\s*,?\s*")


class _Lines(NamedTuple):
    text: pa.Array
    numbers: np.ndarray
    name: Callable[[int], str]  # of a line by its number, for a message

    def place(self, index: int) -> str:
        return self.name(int(self.numbers[index]))


def _open(options: Input, path: str) -> tuple[Spelling, TextFile | None]:
    """The file's spelling and its TextFile, which is None if the file is one array of objects."""
    head = streams.read_head(path, HEAD_BYTES)
    spelling = spelling_of(head, options)
    start = head[:4096].decode(spelling.encoding, "ignore").lstrip("\ufeff \t\r\n")
    if re.match(r'\{[ \t]*\r?\n\s*"', start):
        raise DataError(
            f"{path} has an object that runs over several lines, but JSON Lines has one on each. "
            "`jq -c .` converts it."
        )
    if re.match(r"\[\s*(\{|\]\s*$|$)", start):
        return spelling, None
    newline = b"\r" if b"\r" in head.strip() and b"\n" not in head else b"\n"
    rows = RowSeparator(re.compile(newline + rb"(?=[\s\S])"), _after_last_line)
    return spelling, TextFile(path, spelling, rows, limits.INPUT_RECORD_BYTES, newline)


def _array_items(path: str, spelling: Spelling) -> _Lines:
    """The items of a file that is one array, as lines."""
    data = read_whole(path, spelling, _ARRAY_BYTES)
    if len(data) > _ARRAY_BYTES:
        raise DataError(
            f"{path} is one JSON array, of more than {_ARRAY_BYTES // limits.MIB} MiB. "
            "`jq -c '.[]'` converts it to JSON Lines, which may have any size."
        )
    text = data.decode(errors="surrogateescape")
    items, numbers = [], []
    start, line = 0, 1
    gap = _GAP.match(text, text.index("[") + 1)
    try:
        while gap and not text.startswith("]", gap.end()):
            line += text.count("\n", start, gap.end())
            start = gap.end()
            stop = _decoder(None).raw_decode(text, start)[1]
            items.append(re.sub("[\r\n]", " ", text[start:stop]).encode(errors="surrogateescape"))
            numbers.append(line)
            gap = _GAP.match(text, stop)
        if not gap or text[gap.end() + 1 :].strip():
            raise ValueError(f"more follows its end, after line {line}")
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} starts as one JSON array, but is cut or broken: {error}."
        ) from None
    lines = pa.array([item + b"\n" for item in items], pa.large_binary())
    return _Lines(lines, np.array(numbers), "line {:,}".format)


def _after_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


class JsonLines(RecordReader):
    name = "jsonl"
    suffixes = "jsonl|ndjson|json"
    keys = ("encoding",)
    is_text = True

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        text = head.decode(encoding_of(head, encoding), "ignore")
        return re.match(r'[\s\ufeff]*(\[\s*)?\{\s*["}]', text) is not None

    def spellings(self, name: str) -> list[bytes]:
        last = name.rpartition(".")[2]
        escaped = json.dumps(last)[1:]
        ways = {escaped, escaped.replace("/", "\\/"), json.dumps(last, ensure_ascii=False)[1:]}
        return [(start + text).encode() for text in ways for start in '".']

    def parts(self, request: Request, file: InputFile, size: int) -> Iterable[Part]:
        _, text = _open(request.options, file.path)
        return even_parts(file.size, file, size) if text and text.can_be_cut else ()

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        spelling, text = _open(request.options, path)
        encoding, size = spelling.encoding, request.batch_bytes
        batches: Iterable[_Lines]
        if text:
            batches = (_lines(chunk, path) for chunk in text.chunks(size, part))
        else:
            batches = [_array_items(path, spelling)]
        for lines in batches:
            for raw in _parse(lines, request):
                yield replace(raw, spelling=spelling, detected={"encoding": encoding})


def _lines(chunk: Chunk, path: str) -> _Lines:
    """The lines that are not blank."""
    data = chunk.data[3:] if chunk.data.startswith(codecs.BOM_UTF8) else chunk.data
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    codes = np.frombuffer(data, np.uint8)
    offsets = np.concatenate([[0], np.flatnonzero(codes[:-1] == ord("\n")) + 1, [len(codes)]])
    lines = from_flat_bytes(codes, offsets)
    numbers = np.arange(len(lines))
    if (is_long := np.diff(offsets) > limits.INPUT_RECORD_BYTES).any():
        raise too_long(path, chunk.line(int(is_long.argmax())), limits.INPUT_RECORD_BYTES)
    if data and (codes[offsets[:-1]] == ord("{")).all():
        return _Lines(lines, numbers, chunk.line)
    is_row = pc.match_substring_regex(lines, r"[^ \t\r\n\x1a]")
    return _Lines(lines.filter(is_row), numbers[is_row.to_numpy(zero_copy_only=False)], chunk.line)


def _parse(numbered: _Lines, request: Request) -> Iterator[Raw]:
    wanted, (lines, numbers, name) = request.wanted, numbered
    is_usual = len(lines) > _FEW_LINES and request.options.decimal != ","
    probe = probe_types(lines, wanted) if wanted and is_usual else None
    if probe is None:
        yield _parse_in_python(numbered, request)
    elif raw := parse_in_arrow(lines, probe):
        yield raw
    else:  # most of the chunk is usually sound
        step = max(len(lines) // 16, _FEW_LINES)
        for start in range(0, len(lines), step):
            some = lines[start : start + step]
            raw = parse_in_arrow(some, probe) or parse_in_arrow(some, probe.spelled())
            yield raw or _parse_in_python(
                _Lines(some, numbers[start : start + step], name), request
            )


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


@functools.cache
def _decoder(decimal: str | None) -> json.JSONDecoder:
    """A JSON decoder that leaves numbers as text, to keep their spelling and all their digits."""
    return json.JSONDecoder(
        parse_int=str,
        parse_float=(lambda text: text.replace(".", ",")) if decimal == "," else str,
        parse_constant=lambda name: None if name == "NaN" else name,
        object_pairs_hook=_object,
    )


def _load(line: memoryview, decoder: json.JSONDecoder) -> dict[str, Any] | str:
    """The line's object, or why it has none."""
    if is_too_deep(bytes(line)):
        return f"is nested deeper than the limit of {limits.NESTING}"
    try:
        row = decoder.decode(str(line, "utf-8").lstrip("\ufeff"))
    except UnicodeDecodeError:
        return "is not UTF-8 text; see `input.encoding`"
    except json.JSONDecodeError as error:
        return f"is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return row if isinstance(row, dict) else "is not a JSON object"


def _parse_in_python(lines: _Lines, request: Request) -> Raw:
    wanted, decoder = request.wanted, _decoder(request.options.decimal)
    rows: list[dict[str, Any]] = []
    faults = {}
    codes, offsets = flat_bytes(lines.text)  # and no copies, since one line may be very long
    for index, (start, stop) in enumerate(itertools.pairwise(offsets.tolist())):
        row = _load(codes.data[start:stop], decoder)
        if isinstance(row, str):
            faults[index] = Fault(None, None, f"{lines.place(index)} {row}")
        rows.append({} if isinstance(row, str) else row)
    columns = {}
    for name in wanted or _all_names(rows):
        values = [field_of(row, name) for row in rows]
        if set(map(type, values)) & {dict, list, _Repeated}:
            for index, value in enumerate(values):
                if problem := _problem(value):
                    values[index] = None
                    if wanted:
                        reason = f"{lines.place(index)} {problem}"
                        faults.setdefault(index, Fault(name, None, reason))
        columns[name] = to_array(values)
    for name in _step_objects(request):
        for index, row in enumerate(rows):
            if isinstance(value := field_of(row, name), str | bool) and value != "":
                reason = f"{lines.place(index)} has a single value in place of a list of objects"
                faults.setdefault(index, Fault(name, value, reason))
    return Raw(len(rows), columns, faults=faults)


def _step_objects(request: Request) -> list[str]:
    """The fields that `input.steps` takes for lists of objects."""
    entries = [f"{entry}." for entry in request.options.steps if isinstance(entry, str)]
    parents = parents_of(request.wanted or ())
    return [name for name in parents if any(entry.startswith(f"{name}.") for entry in entries)]


def _problem(value: Any) -> str | None:
    if isinstance(value, list):
        if set(map(type, value)) <= {str, bool, type(None)}:
            return None
        return next(filter(None, map(_problem, value)), None)
    if isinstance(value, dict):
        return "has an object here; name one of its fields, as in `from: outer.inner`"
    return "has this key twice" if isinstance(value, _Repeated) else None


def _all_names(rows: list[dict[str, Any]]) -> list[str]:
    """The dotted names of the columns that these rows have.

    A null or an empty list makes no column where other rows have objects.
    """
    names = dict.fromkeys(name for row in rows for name in _names(row))
    for parent in names.keys() & parents_of(names):
        if not any(isinstance(field_of(row, parent), str | bool) for row in rows):
            del names[parent]
    return list(names)


def _names(value: Any, prefix: str = "") -> Iterator[str]:
    """The dotted names of all values, through lists of objects too."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _names(inner, f"{prefix}{name}.")
    elif isinstance(value, list) and {dict, list} & set(map(type, value)):
        for item in filter(None, value):
            yield from _names(item, prefix)
    else:
        yield prefix[:-1]
