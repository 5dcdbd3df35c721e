"""The first rows of a CSV under each delimiter that it may have, and what they look like."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from beam_jobs import limits
from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs.formats import lines, streams
from beam_jobs.inputs.raw import HEAD_BYTES, Spelling
from beam_jobs.inputs.values.cells import MISSING

LINE_END = re.compile(r"\r\n|\n|\r")
NUMBER = re.compile(r"[-+]?(\d+([.,' ]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?")

_ROWS = 100
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_COMMENT = re.compile(r"(#|//)(?![^\W_])")
_SEP_LINE = re.compile(r'"?sep=(.)"?[ \t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_TIME = re.compile(r"(\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d\d?:\d\d)(\W.*|T.*)?")


class Row(NamedTuple):
    cells: list[str]
    start: int  # in the text
    stop: int

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter, as it does the commas of a sentence."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def kinds(cells: Sequence[str]) -> str:
    """A letter for each cell up to the last that is filled: date, number, text, or `.` for none.

    >>> kinds(["2020-01-31", "NA", "1,5", "Oslo", ""])
    'd.nt'
    """

    def kind(cell: str) -> str:
        if cell.lower() in MISSING:
            return "."
        return "d" if _TIME.fullmatch(cell) else "n" if NUMBER.fullmatch(cell) else "t"

    return "".join(kind(cell.strip()) for cell in cells).rstrip(".")


def has_values(row: Row) -> bool:
    return bool(kinds(row.cells).strip("t."))


def agree(first: str, second: str) -> bool:
    """Whether two rows have the same `kinds` wherever both are filled."""
    return all(a == b or "." in (a, b) for a, b in zip(first, second, strict=False))


def share_values(first: str, second: str) -> bool:
    return any(a == b and a in "nd" for a, b in zip(first, second, strict=False))


def first_data_row(rows: Sequence[Row], body: Sequence[Row]) -> Row | None:
    """The first of `rows` that is shaped like a row of `body`, or like part of one."""
    if not rows:
        return None
    shapes = [kinds(row.cells) * (not row.is_comment) for row in rows]
    width = usual_width(body)
    models = {kinds(row.cells) for row in body if len(row.cells) == width}
    for row, shape in zip(rows, shapes, strict=True):
        alike = [model for model in models if agree(shape, model)]
        if not shape.strip("t."):
            is_sentence = row.is_spaced and not all(other.is_spaced for other in body)
            is_data = not is_sentence and any(min(width, 2) <= len(m) <= len(shape) for m in alike)
            if shape[:1] == "." and len(row.cells) == width:  # a title begins where the table does
                is_data |= "\n" in "".join(row.cells) or any(m[:1] != "." for m in alike)
        elif re.fullmatch("t.", shape) and shapes.count(shape) == 1:  # such as Exported,2020-01-31
            is_data = any(model == shape or len(model) == width == 2 for model in alike)
        else:
            is_wide = len(row.cells) >= width and any(share_values(shape, m) for m in models)
            is_data = bool(alike) or is_wide or "t" not in shape or not body
        if is_data:
            return row
    return None


def may_be_row(title: Row, header: Row, body: Sequence[Row], needed: Collection[int]) -> bool:
    """Whether a line above the header may be data with empty cells, and no title padded with them.

    A row is of no use without its cells at the places `needed`.
    """
    width, cells = len(header.cells), dict(enumerate(map(str.strip, title.cells)))
    filled = {place: cell for place, cell in cells.items() if cell and place < width}
    is_single = sum(len(cell.splitlines()) for cell in filled.values()) < 2
    is_prose = title.is_spaced and all(cells.values()) and not all(row.is_spaced for row in body)
    if title.is_comment or is_prose or not filled or (is_single and len(cells) < width):
        return False
    table = [row.cells for row in body if len(row.cells) >= width]
    below = {place: {row[place].strip() for row in table} - {""} for place in filled}
    if any(cell in below[place] for place, cell in filled.items()):
        return True
    shapes = {place: {kinds([cell]) for cell in below[place]} - {""} for place in filled}
    misfits = sum(
        bool(shapes[place] and kinds([cell])) and not shapes[place] & {"t", kinds([cell])}
        for place, cell in filled.items()
    )
    is_label = next(iter(filled.values())).endswith(":")
    if len(cells) != width or 2 * misfits > len(filled) or (misfits and is_label):
        return False
    if not is_single:
        return True
    ((place, cell),) = filled.items()
    most_words = max((len(other.split()) for other in below[place]), default=1)
    return set(needed) <= {place} and len(cell.split()) <= most_words


def is_headless(first: Row, body: Sequence[Row]) -> bool:
    """Whether the first row of a table is data, for when no names show it."""
    body = [row for row in body if len(row.cells) == len(first.cells) and row.cells != first.cells]
    cells = [cell.strip() for cell in first.cells]
    columns = [{row.cells[place].strip() for row in body} for place in range(len(cells))]
    if not has_values(first):  # categories and codes come again in their columns; names do not
        forms = [{re.sub(r"\d+", "0", cell) for cell in column} - {""} for column in columns]
        again = [re.sub(r"\d+", "0", cell) in form for cell, form in zip(cells, forms, strict=True)]
        return 2 * sum(again) > len(cells)
    numbered = [place for place, cell in enumerate(cells) if kinds([cell]) == "n"]
    years = [int(cells[place]) for place in numbered if _YEAR.fullmatch(cells[place])]
    below = [bool(_YEAR.fullmatch(cell)) for place in numbered for cell in columns[place]]
    # Below years in even steps, an amount may well look like one.
    is_run = {abs(b - a) for a, b in itertools.pairwise(years)} in ({1}, {2}, {5}, {10})
    if below and len(years) == len(numbered) and sum(below) <= is_run * len(below) / 2:
        return False
    if len(cells) > 1 and cells == list(map(str, range(len(cells)))):
        return False  # as pandas names columns
    return not body or any(agree(kinds(cells), kinds(row.cells)) for row in body)


def split_rows(text: str, delimiter: str, start: int, has_quotes: bool) -> Iterator[Row]:
    """The rows that are not blank. Unlike the csv module, this knows where each one lies."""
    mark = re.escape(delimiter)
    lead = "" if delimiter == " " else " *"
    field = re.compile(rf'(?:{lead}"([^"]*(?:""[^"]*)*)")?([^{mark}\r\n]*)({mark}|\r\n|\n|\r|\Z)')
    while start < len(text):
        end = LINE_END.search(text, start)
        line, stop = (text[start : end.start()], end.end()) if end else (text[start:], len(text))
        cells = line.split(delimiter)
        if has_quotes and '"' in line:
            cells = []
            for match in field.finditer(text, start):
                quoted, plain, after = match.groups()
                empty = " " * (quoted == "")  # to tell it from the gap between two spaces
                cells.append((quoted or "").replace('""', '"') + plain or empty)
                stop = match.end()
                if after != delimiter:
                    break
        if any(map(str.strip, cells)):
            yield Row(cells, start, stop)
        start = stop


def after_lines(text: str, start: int, count: int) -> int:
    for _ in range(min(count, len(text))):
        start = end.end() if (end := LINE_END.search(text, start)) else len(text)
    return start


class CsvHead:
    """The head of a CSV file, split into rows under each delimiter that it may have.

    `rows` has the first rows by delimiter, from `start`, where the job lets the table begin.
    """

    def __init__(self, text: str, is_whole: bool, options: Input) -> None:
        self.text, self.start = text, len(text) - len(text.lstrip("\ufeff"))
        self.given, self.is_aligned = options.delimiter, False
        if options.skip_rows:
            self.start = after_lines(text, 0, options.skip_rows)
        elif hint := _SEP_LINE.match(text, self.start):
            self.start, self.given = hint.end(), options.delimiter or hint[1]
        self.rows: dict[str, list[Row]] = {}
        for mark in self.given or "," + "".join(filter(text.__contains__, ";\t| ")):
            rows, ahead = itertools.tee(
                split_rows(text, mark, self.start, options.quoting is not False)
            )
            comments = sum(1 for _ in itertools.takewhile(lambda row: row.is_comment, ahead))
            first = itertools.islice(rows, comments + _ROWS)
            self.rows[mark] = [row for row in first if is_whole or row.stop < len(text)]
        if spaced := self.rows.get(" "):
            # A run of spaces is one delimiter, unless it takes empty cells to make rows even.
            aligned = [row._replace(cells=list(filter(None, row.cells))) for row in spaced]
            if aligned != spaced and evenness(aligned) >= evenness(spaced):
                self.rows[" "], self.is_aligned = aligned, True

    def line_at(self, position: int) -> int:
        return len(LINE_END.findall(self.text, 0, position)) + 1

    def has_spaced_numbers(self) -> bool:
        """Whether spaces make a table, unlike those in a name or between a date and its time."""
        rows = self.rows.get(" ", [])
        if usual_width(rows) == 1 or evenness(rows) < 0.8:
            return False
        is_one_name = len(rows[0].cells) == 1 and len(rows) > 1 and has_values(rows[1])
        return all("n" in kinds(row.cells) for row in rows[-3:][1:]) and not is_one_name

    def likeliest_delimiters(self, width: int | None) -> list[str]:
        """The delimiters that make even rows and leave no other in them, if no header shows one."""

        def merit(mark: str) -> tuple[float, ...]:
            rows = self.rows[mark]
            usual, cells = usual_width(rows), [cell for row in rows[-10:] for cell in row.cells]
            strays = [cell for cell in cells if re.search(r'[";\t|]|,\S', cell)]
            share = round(evenness(rows), 1) * (usual > 1)
            mess = sum(not NUMBER.fullmatch(cell) for cell in strays) * (usual > 1)
            return usual == width, share, -mess, not rows[-1].is_spaced, usual

        merits = {mark: merit(mark) for mark in self.rows if mark != " " or self.given}
        best = max(merits.values())
        return [mark for mark in merits if merits[mark] == best][: None if best[1] > 0.5 else 1]


def open_head(options: Input, path: str) -> tuple[CsvHead, Spelling] | None:
    """The head and the spelling of a CSV file; None for a file without a line of text."""
    data, size = streams.read_head(path, HEAD_BYTES), HEAD_BYTES
    spelling = lines.spelling_of(data, options)
    if lines.is_binary(data, options.encoding):
        raise DataError(
            f"{path} is not text. If it is not damaged, set `input.format` or `input.encoding`."
        )
    while True:
        try:
            text = lines.decoder_of(spelling).decode(data[:size])
        except UnicodeError as error:
            place = f"{path}, line {lines.lines_above(error) + 1:,}"
            raise lines.wrong_encoding(place, spelling) from None
        is_whole = len(data) < size
        if all((head := CsvHead(text, is_whole, options)).rows.values()):
            return head, spelling
        if is_whole:
            return None
        if size >= limits.FIELD_BYTES:
            raise lines.too_long(path, "line 1", limits.FIELD_BYTES)
        size *= 8
        data = streams.read_head(path, size)


def usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows if not row.is_comment)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def evenness(rows: Sequence[Row]) -> float:
    width, table = usual_width(rows), [row for row in rows if not row.is_comment] or rows
    return sum(len(row.cells) == width for row in table) / len(table)


def _is_lone_name(rows: Sequence[Row]) -> bool:
    """Whether the first row names a single column, and is no title.

    That holds for a name right above values such as `1,5` or `Doe, J`.
    """
    first, *body = rows
    if len(first.cells) > 1 or first.is_comment or not body or body[0].start > first.stop:
        return False
    is_fraction = (len(row.cells) <= 2 and "".join(row.cells).isdigit() for row in body)
    is_spaced = (row.is_spaced and not has_values(row) for row in body if row.cells[1:])
    return " " not in first.cells[0] and (all(is_fraction) or all(is_spaced))


def _is_above_names(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row is a remark, or names groups of columns, with the header and data below it."""
    if len(below) < 2 or has_values(row) or has_values(below[0]) or not has_values(below[1]):
        return False
    own, lower = (set(filter(None, each.cells)) for each in (row, below[0]))
    return row.cells[0][:1] in ("#", "%") or len(own) < len(lower)


def table_start(rows: Sequence[Row]) -> int:
    """The first row that is no comment and fills over half the table, where no names show it."""
    width = usual_width(rows)
    filled = [sum(1 for cell in row.cells if cell.strip()) for row in rows]
    if _is_lone_name(rows):
        return 0
    for place, row in enumerate(rows):
        if _is_above_names(row, rows[place + 1 : place + 3]):
            continue
        is_wide = len(row.cells) >= max(width - 1, min(width, 2))
        is_full = is_wide and 2 * filled[place] > max(filled)
        if not row.is_comment and (is_full or first_data_row([row], rows[place + 1 :])):
            return place
    return 0
