"""How a CSV file is written, from its first lines: delimiter, title, header and decimal mark."""

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.raw import Request, match_names

_DELIMITERS = ",;\t|"
_ROWS = 60  # enough to tell a title from the table
_LINE_END = re.compile(r"\r\n|\n|\r")
_SEP_LINE = re.compile(r'"?sep=(.)"?[ \t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_DATE = re.compile(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]  # one per field; empty for a field without a name
    preamble: str  # the text above the first data row
    skipped_lines: int
    newline: bytes
    header: str | None  # as it is written, without the line end
    header_seems_absent: bool = False
    spare_fields: int = 0  # empty ones at the end of every row, that the header lacks
    is_padded: bool = False  # with spaces after each delimiter

    def describe(self) -> dict[str, Any]:
        return {
            "delimiter": self.delimiter,
            "skip_rows": self.skipped_lines,
            "header": self.header is not None,
            **({"header_seems_absent": True} if self.header_seems_absent else {}),
        }


class _Row(NamedTuple):
    cells: list[str]
    start: int
    stop: int

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def decode_head(head: bytes, encoding: str) -> str:
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    return codecs.getincrementaldecoder(encoding)(errors).decode(head)


def sample_rows(text: str, delimiter: str, start: int) -> Iterator[_Row]:
    """The rows that are not blank. Unlike the csv module, this knows where each one lies."""
    mark = re.escape(delimiter)
    lead = "" if delimiter == " " else " *"
    field = re.compile(rf'(?:{lead}"([^"]*(?:""[^"]*)*)")?([^{mark}\r\n]*)({mark}|\r\n|\n|\r|\Z)')
    while start < len(text):
        end = _LINE_END.search(text, start)
        line, stop = (text[start : end.start()], end.end()) if end else (text[start:], len(text))
        cells = line.split(delimiter)
        if '"' in line:
            cells = []
            for match in field.finditer(text, start):
                quoted, plain, after = match.groups()
                cells.append((quoted or "").replace('""', '"') + plain)
                stop = match.end()
                if after != delimiter:
                    break
        if any(map(str.strip, cells)):
            yield _Row(cells, start, stop)
        start = stop


def detect_dialect(text: str, is_whole: bool, request: Request, path: str) -> Dialect | None:
    """The dialect of a file that begins with `text`; None if that holds no row."""
    options = request.options
    start = len(text) - len(text.lstrip("\ufeff"))
    delimiters = options.delimiter or _DELIMITERS
    if options.skip_rows:
        ends = list(itertools.islice(_LINE_END.finditer(text), options.skip_rows))
        start = ends[-1].end() if len(ends) == options.skip_rows else len(text)
    elif hint := _SEP_LINE.match(text, start):
        start, delimiters = hint.end(), options.delimiter or hint[1]
    if delimiters == _DELIMITERS and _has_header(request) and (request.wanted or request.hints):
        delimiters += " " * (not any(delimiter in text for delimiter in delimiters))
    readings = {}
    for delimiter in delimiters:
        if delimiter == delimiters[0] or delimiter in text:
            rows = list(itertools.islice(sample_rows(text, delimiter, start), _ROWS))
            if not is_whole and rows and rows[-1].stop == len(text):
                rows.pop()
            readings[delimiter] = rows
    if not all(readings.values()):
        return None
    delimiter = _choose_delimiter(readings, request, path)
    if not options.delimiter and _is_lone_fraction(readings[delimiter], delimiter, request):
        delimiter = ";"
        readings[";"] = list(itertools.islice(sample_rows(text, ";", start), _ROWS))
    if not delimiter.isascii() or delimiter in '"\r\n\0':
        raise JobError(f"input.delimiter: {delimiter!r} cannot separate the fields of a CSV.")
    return _dialect(text, delimiter, readings[delimiter], request, path)


def _is_lone_fraction(rows: list[_Row], delimiter: str, request: Request) -> bool:
    """Whether the commas are the decimal marks of a single column."""
    if delimiter != "," or all(len(row.cells) == 1 for row in rows):
        return False
    if _has_header(request):
        is_lone, rows = len(rows[0].cells) == 1, rows[1:]
    else:
        is_lone = request.options.decimal == "," or len(request.options.columns or ()) == 1
    is_lone &= 2 * sum(len(row.cells) == 2 for row in rows) > len(rows)
    return is_lone and all(_NUMBER.fullmatch(",".join(row.cells)) for row in rows)


def _has_header(request: Request) -> bool:
    options = request.options
    return options.columns is None if options.header is None else options.header


def _usual_width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows if not row.cells[0].startswith("#"))
    return max(counts, key=lambda width: (counts[width], width), default=len(rows[0].cells))


def _named(row: _Row, request: Request) -> int:
    """How many of the columns that the job uses are named in `row`."""
    return len(match_names(request.wanted or request.hints, row.cells))


def _choose_delimiter(readings: dict[str, list[_Row]], request: Request, path: str) -> str:
    if len(readings) == 1:
        return next(iter(readings))
    has_header, columns = _has_header(request), request.options.columns

    def merit(delimiter: str) -> tuple[float, ...]:
        rows = readings[delimiter]
        header = _header_place(rows, request) if has_header else 0
        width = len(rows[header].cells) if has_header else _usual_width(rows)
        fitting = sum(len(row.cells) == width for row in rows[header:])
        cells = [cell for row in rows[-10:] for cell in row.cells]
        is_table = width > 1 and fitting > len(rows[header:]) / 2
        return (
            len(columns) == width if columns else has_header and _named(rows[header], request),
            is_table,
            has_header and not any(map(_is_value, rows[header].cells)),
            round(fitting / len(rows), 1) if width > 1 else 0,
            -sum(map(_has_delimiter, cells)) if width > 1 else 0,
            width,
        )

    merits = {delimiter: merit(delimiter) for delimiter in readings}
    best, second = sorted(merits, key=merits.__getitem__, reverse=True)[:2]
    if merits[best] == merits[second] and merits[best][1]:
        raise JobError(
            f"{path} reads as well with {best!r} as with {second!r} between its fields. "
            "Set `input.delimiter`."
        )
    return best


def _has_delimiter(cell: str) -> bool:
    """The true delimiter leaves no other in the cells, except for commas in numbers and prose."""
    return bool(re.search(r'[";\t|]|,\S', cell)) and not re.fullmatch(r"[-+\d.,eE ]+", cell)


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell))


def _header_place(rows: list[_Row], request: Request) -> int:
    """The first row that is no title: one that names the job's columns, or spans the table."""
    if request.options.skip_rows is not None:
        return 0
    width = _usual_width(rows)
    most = max((row.filled for row in rows if len(row.cells) == width), default=0)
    place = None if request.options.columns else _naming_place(rows, width, most, request)
    if place is not None:
        return place
    for place, row in enumerate(rows[:-1]):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width
        is_narrow = row.filled < most and (len(row.cells) < width or 2 * row.filled <= most)
        below = next((other for other in rows[place + 1 :] if other.filled == most), None)
        if not is_comment and not (is_narrow and below and not _looks_like_data(below)):
            return place
    return len(rows) - 1


def _naming_place(rows: list[_Row], width: int, most: int, request: Request) -> int | None:
    """The row that names most of the job's columns, unless it is a data row that happens to."""
    expected = len(request.wanted or request.hints)
    best, best_score = None, (0, False, False)
    is_below_table = False
    for place, row in enumerate(rows if expected else ()):
        is_wide = len(row.cells) >= width
        heads_values = place + 1 < len(rows) and _looks_like_data(rows[place + 1])
        if not is_below_table or (heads_values and not _looks_like_data(row)):
            score = (_named(row, request), is_wide, row.filled > 1)
            if score[0] and score > best_score:
                best, best_score = place, score
            if best_score == (expected, True, width > 1):
                break
        is_below_table |= is_wide and row.filled >= most and not row.cells[0].startswith("#")
    return best


def _looks_like_data(row: _Row) -> bool:
    return any(map(_is_value, row.cells))


def _dialect(text: str, delimiter: str, rows: list[_Row], request: Request, path: str) -> Dialect:
    options, has_header = request.options, _has_header(request)
    place = _header_place(rows, request) if has_header else 0
    first = rows[place]
    if options.columns and options.header is None:
        has_header = len(match_names(options.columns, first.cells)) == len(options.columns)
    body = rows[place + has_header :]
    line = len(_LINE_END.findall(text, 0, first.start)) + 1
    names = [cell.strip() for cell in first.cells]
    if options.columns:
        width = len(names) if has_header else _usual_width(rows)
        is_spare = all(not row.cells[-1].strip() for row in rows)
        if len(options.columns) not in (width, width - is_spare, len(names)):
            raise JobError(
                f"input.columns names {len(options.columns)} columns, but {path}, line {line}, "
                f"has {width} fields."
            )
        names = list(options.columns)
    elif not has_header:
        names = [f"c{number}" for number in range(_usual_width(rows))]
    seems_absent = has_header and not options.columns and _seems_data(first, body)
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated and options.columns:
        raise JobError(f"input.columns has {repeated[0]!r} twice.")
    if repeated and not (seems_absent and request.wanted is None):
        raise DataError(
            f"{path}, line {line}: the header has the column {repeated[0]!r} twice. Rename one, or "
            "give `input.columns` with `header: true`; without a header, set `header: false`."
        )
    if body and not names[-1] and all(len(row.cells) == len(names) - 1 for row in body):
        names.pop()  # only the header ends with a delimiter
    has_spare = bool(body) and all(
        len(row.cells) == len(names) + 1 and not row.cells[-1].strip() for row in body
    )
    return Dialect(
        delimiter=delimiter,
        names=(*names, *[""] * has_spare),
        preamble=text[: first.stop if has_header else first.start],
        skipped_lines=line - 1,
        newline=b"\r" if text[first.stop - 1] == "\r" else b"\n",
        header=text[first.start : first.stop].rstrip("\r\n") if has_header else None,
        header_seems_absent=seems_absent,
        spare_fields=int(has_spare),
        is_padded=delimiter != " " and _is_padded(text, delimiter, rows[place:]),
    )


def _seems_data(first: _Row, body: list[_Row]) -> bool:
    """Whether the first row has numbers or dates wherever the rows below it do."""
    below = [row.cells for row in body[:10] if len(row.cells) == len(first.cells)]
    if [cell.strip() for cell in first.cells] == [str(n) for n in range(len(first.cells))]:
        return False  # as pandas names columns
    typed = [
        _is_value(cell)
        for cell, *others in zip(first.cells, *below, strict=True)
        if cell.strip() and all(map(_is_value, others))
    ]
    return bool(typed) and all(typed)


def _is_padded(text: str, delimiter: str, rows: list[_Row]) -> bool:
    """Whether every delimiter, in the header too, has a space or a quoted value beside it."""
    tight = re.compile(f"[^ ]{re.escape(delimiter)}[^ \r\n]")
    lines = (re.sub(r'"[^"]*"', " ", text[row.start : row.stop]) for row in rows)
    first = re.sub(r'"[^"]*"', "x", text[rows[0].start : rows[0].stop])
    return len(rows[0].cells) > 1 and not any(map(tight.search, [first, *lines]))
