"""JSON Lines. Arrow parses a chunk whose fields keep their types; Python parses any other."""

import codecs
import functools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs import limits
from beam_jobs.errors import DataError
from beam_jobs.inputs.files import InputFile
from beam_jobs.inputs.raw import SAMPLE_BYTES, Fault, Part, Raw, Request, Spelling
from beam_jobs.inputs.readers import extent, streams
from beam_jobs.inputs.readers.jsonl_arrow import is_too_deep, parse_in_arrow, probe_types, spelled
from beam_jobs.inputs.readers.lines import Chunk, cut_chunks, cut_parts, too_long
from beam_jobs.inputs.readers.objects import field_of, to_array
from beam_jobs.inputs.readers.records import RecordReader
from transforms.arrays.text import from_flat_bytes

_FEW_LINES = 64  # Python parses so few as fast as Arrow can be set up


def _encoding(request: Request, path: str) -> str:
    head = streams.read_head(path, SAMPLE_BYTES)
    encoding = streams.detect_encoding(head, request.options.encoding)
    if not request.options.encoding:
        streams.check_guess(head, encoding, path)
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


class JsonLines(RecordReader):
    name = "jsonl"
    suffixes = "jsonl|ndjson|json"
    keys = ("encoding",)
    is_text = True

    def resembles(self, head: bytes, encoding: str | None) -> bool:
        text = head.decode(streams.detect_encoding(head, encoding), "ignore")
        return re.match(r'[\s\ufeff]*(\[\s*)?\{\s*["}]', text) is not None

    def spellings(self, name: str) -> list[bytes]:
        last = name.rpartition(".")[2]
        escaped = json.dumps(last)[1:]
        ways = {escaped, escaped.replace("/", "\\/"), json.dumps(last, ensure_ascii=False)[1:]}
        return [(start + text).encode() for text in ways for start in '".']

    def split(self, request: Request, path: str, task_bytes: int) -> list[Part]:
        if streams.is_compressed(path) or not streams.is_bytewise(_encoding(request, path)):
            return [Part()]
        blocks = streams.read_blocks(path, min(task_bytes, limits.MIB))
        return cut_parts(_chunks(blocks, path, 0), task_bytes)

    def read(self, request: Request, path: str, part: Part) -> Iterator[Raw]:
        encoding = _encoding(request, path)
        spelling = replace(Spelling.given(request.options), encoding=encoding)
        blocks = streams.read_blocks(path, request.batch_bytes, part)
        for chunk in _chunks(streams.to_utf8(blocks, encoding, path), path, part.before):
            lines, numbers = _lines(chunk, path)
            for raw in _parse(lines, numbers, request):
                raw.spelling, raw.detected = spelling, {"encoding": encoding}
                yield raw

    def estimate_rows(self, request: Request, file: InputFile) -> float:
        return extent.estimate_lines(file)


def _lines(chunk: Chunk, path: str) -> tuple[pa.Array, np.ndarray]:
    """The lines that are not blank, and their numbers."""
    data = chunk.data.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    codes = np.frombuffer(data, np.uint8)
    offsets = np.concatenate([[0], np.flatnonzero(codes[:-1] == ord("\n")) + 1, [len(codes)]])
    lines = from_flat_bytes(codes, offsets)
    numbers = chunk.lines_before + 1 + np.arange(len(lines))
    if (is_long := np.diff(offsets) > limits.INPUT_RECORD_BYTES).any():
        raise DataError(too_long(path, int(numbers[is_long.argmax()]), limits.INPUT_RECORD_BYTES))
    if data and (codes[offsets[:-1]] == ord("{")).all():
        return lines, numbers
    is_row = pc.match_substring_regex(lines, r"[^ \t\r\n\x1a]")
    return lines.filter(is_row), numbers[is_row.to_numpy(zero_copy_only=False)]


def _parse(lines: pa.Array, numbers: np.ndarray, request: Request) -> Iterator[Raw]:
    wanted = request.wanted
    is_usual = len(lines) > _FEW_LINES and request.options.decimal != ","
    types = probe_types(lines, wanted) if wanted and is_usual else None
    if types is None:
        yield _parse_in_python(lines, numbers, request)
    elif raw := parse_in_arrow(lines, types):
        yield raw
    else:  # most of the chunk is usually sound
        step = max(len(lines) // 16, _FEW_LINES)
        for start in range(0, len(lines), step):
            some = lines[start : start + step]
            raw = parse_in_arrow(some, types) or parse_in_arrow(some, spelled(types))
            yield raw or _parse_in_python(some, numbers[start : start + step], request)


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
    """Numbers stay text, which keeps both their spelling and all their digits."""
    return json.JSONDecoder(
        parse_int=str,
        parse_float=(lambda text: text.replace(".", ",")) if decimal == "," else str,
        parse_constant=lambda name: None if name == "NaN" else name,
        object_pairs_hook=_object,
    )


def _load(line: bytes, decoder: json.JSONDecoder) -> dict[str, Any] | str:
    """The line's object, or why it has none."""
    if is_too_deep(line):
        return f"is nested deeper than the limit of {limits.NESTING}"
    try:
        row = decoder.decode(line.decode().lstrip("\ufeff"))
    except UnicodeDecodeError:
        return "is not UTF-8 text; set `input.encoding`"
    except json.JSONDecodeError as error:
        return f"is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return row if isinstance(row, dict) else "is not a JSON object"


def _parse_in_python(lines: pa.Array, numbers: np.ndarray, request: Request) -> Raw:
    wanted, decoder = request.wanted, _decoder(request.options.decimal)
    rows: list[dict[str, Any]] = []
    faults = {}
    for index, line in enumerate(lines.to_pylist()):
        row = _load(line, decoder)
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
