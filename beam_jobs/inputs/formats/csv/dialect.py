"""How a CSV is laid out. Its header is the first line that holds the job's columns."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError, JobError
from beam_jobs.inputs.formats.csv import head as heads
from beam_jobs.inputs.formats.csv.head import CsvHead, Row, first_data_row, has_values
from beam_jobs.inputs.raw import Request, loose_name, match_names
from beam_jobs.inputs.values.numbers import EITHER_MARK

_WHOLE_LINES = "\x1f"  # the delimiter of a file with one column, whose values may hold any other
_MOST_UNIT_ROWS = 4
_VOTES = 9
_NUMBER = (
    r"[-+\u2212]?((\d{1,3}([G' \xa0\u202f]\d{3})+|\d*)P\d+([eE][-+]?\d+)?|\d{1,3}(G\d{3}){2,})"
)
_WITH_MARK = {
    ".": re.compile(_NUMBER.replace("P", r"\.").replace("G", ",")),
    ",": re.compile(_NUMBER.replace("P", ",").replace("G", r"\.")),
}


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    quoting: bool | None
    names: tuple[str, ...]  # one per field; empty for a field without a name
    preamble: str  # the text above the first data row
    skipped_lines: int
    newline: bytes
    header: str | None  # as it is written, without the line end
    header_seems_absent: bool
    has_spare_field: bool  # an empty one at the end of every row, that the header lacks
    is_padded: bool  # with spaces after each delimiter
    is_aligned: bool  # with runs of spaces
    unit_rows: int  # rows without a number or date, between the header and the first with one

    @property
    def has_quotes(self) -> bool:
        return self.quoting is not False

    def describe(self) -> dict[str, Any]:
        return {
            "delimiter": "," if self.delimiter == _WHOLE_LINES else self.delimiter,
            "skip_rows": self.skipped_lines,
            "header": self.header is not None,
        }


def find_dialect(head: CsvHead, request: Request, path: str) -> CsvDialect:
    options, wanted = request.options, request.wanted or request.hints
    found = None if options.header is False else _find_header(head, options, wanted, path)
    has_header = bool(found or options.header or options.header is None and not options.columns)
    delimiter, place = found or _likeliest_table(head, options, has_header, bool(wanted), path)
    above, rows = head.rows[delimiter][:place], head.rows[delimiter][place:]
    first = rows[0]
    if has_header and (found or not wanted):
        _refuse_rows_as_titles(head, above, rows, request.needed, path)
    seems_absent = has_header and not found and not options.columns
    seems_absent = seems_absent and heads.is_headless(first, rows[1:])
    if seems_absent and not wanted and options.header is None:  # as `init` asks
        has_header = False
    start = first.start if seems_absent else head.start
    if has_header:
        start = heads.after_lines(head.text, first.stop, (options.header_rows or 1) - 1)
    body = [row for row in rows if row.start >= start]
    if row := first_data_row([r for r in rows[1:] if r.start < start and has_values(r)], body):
        raise DataError(
            f"{path}, line {head.line_at(row.start)}, looks like data, but `input.header_rows` "
            "makes it a part of the header.",
            key="input.header_rows",
        )
    place_name = f"{path}, line {head.line_at(first.start)}"
    names = _names(first, body, has_header, options, place_name)
    if not seems_absent:
        _refuse_twins(names, options, place_name)
    has_spare = _all_are(body, len(names) + 1) and not any(r.cells[-1].strip() for r in body)
    if has_header and not has_spare and _all_are(body, len(names) + 1):
        names = _with_row_names(head, names, rows, place_name)
    if not head.given and not has_spare and _is_one_column(names, body, has_header, options):
        delimiter, names = _WHOLE_LINES, names[:1]
    valued = (n for n, row in enumerate(body[:_MOST_UNIT_ROWS]) if has_values(row))
    return CsvDialect(
        delimiter=delimiter,
        quoting=options.quoting,
        names=(*names, *[""] * has_spare),
        preamble=head.text[:start],
        skipped_lines=head.line_at(first.start if has_header else start) - 1,
        newline=b"\r" if head.text[first.stop - 1] == "\r" else b"\n",
        header=head.text[first.start : first.stop].rstrip("\r\n") if has_header else None,
        header_seems_absent=seems_absent,
        has_spare_field=has_spare,
        is_padded=delimiter != " " and len(names) > 1 and _is_padded(head.text, delimiter, rows),
        is_aligned=delimiter == " " and head.is_aligned,
        unit_rows=next(valued, 0) if has_header else 0,
    )


def _find_header(
    head: CsvHead, options: Input, wanted: Collection[str], path: str
) -> tuple[str, int] | None:
    """The header's delimiter and row. A row with only some of the names serves for a message."""
    names = options.columns or wanted
    ranked = []
    for mark, rows in head.rows.items():
        named, place = _naming_row(rows if options.skip_rows is None else rows[:1], names)
        row, width = rows[place], len(rows[place].cells)
        fits = width > 1 and all(len(below.cells) == width for below in rows[place + 1 :][:1])
        is_prose = mark == " " and not head.given and re.search(r"[,;\t|]", "".join(row.cells))
        if named and not is_prose and (named == len(names) or not options.columns):
            rank = named, mark != " ", fits, width > 1, -row.start, heads.usual_width(rows)
            ranked.append((rank, mark, place))
    if not ranked:
        return None
    rank, mark, place = max(ranked, key=lambda item: item[0])
    rows = head.rows[mark]
    # A stray quote can make one cell of a row, which then passes for a title.
    bare = heads.split_rows(head.text[: rows[place].start], mark, head.start, has_quotes=False)
    full = [row for row in bare if len(row.cells) == len(rows[place].cells) and has_values(row)]
    body = rows[place + 1 :]
    if not (data := first_data_row(rows[:place], body) or first_data_row(full, body)):
        return mark, place
    above = full or rows[:place]
    if rank[0] < len(names) or len(names) == 1 and first_data_row([rows[place]], above):
        return None  # a row of data that happens to hold the names
    raise _data_above_header(head, data, rows[place], path)


def _refuse_rows_as_titles(
    head: CsvHead, titles: list[Row], rows: list[Row], needed: Collection[str], path: str
) -> None:
    places = match_names(needed, rows[0].cells).values() if titles else ()
    for title in titles:
        if heads.may_be_row(title, rows[0], rows[1:], places):
            raise _data_above_header(head, title, rows[0], path)


def _data_above_header(head: CsvHead, data: Row, header: Row, path: str) -> DataError:
    line = head.line_at(header.start)
    return DataError(
        f"{path}, line {head.line_at(data.start)}, looks like data, but the header is in line "
        f"{line}. Move the header up, or leave out all above it with `input.skip_rows: "
        f"{line - 1}`, which holds for every file.",
        key="input.skip_rows",
        guess=line - 1,
    )


def _likeliest_table(
    head: CsvHead, options: Input, has_header: bool, has_names: bool, path: str
) -> tuple[str, int]:
    """The delimiter and the first row, where no line holds the job's columns."""
    delimiter, *others = marks = head.likeliest_delimiters(len(options.columns or ()))
    if others:
        raise JobError(
            f"{path} reads as well with {delimiter!r} as with {others[0]!r} between its fields. "
            "Set `input.delimiter`.",
            key="input.delimiter",
            guess="\t" if "\t" in marks else delimiter,
        )
    if not has_names and heads.usual_width(head.rows[delimiter]) == 1 and head.has_spaced_numbers():
        delimiter = " "
    is_sought = has_header and options.skip_rows is None
    return delimiter, heads.table_start(head.rows[delimiter]) if is_sought else 0


def _naming_row(rows: list[Row], names: Collection[str]) -> tuple[int, int]:
    """How many of `names` the first row with most of them holds, and its place."""
    best, best_place, sought = (0, False), 0, Counter(map(loose_name, names))
    for place, row in enumerate(rows if names else ()):
        if len(row.cells) < best[0]:
            continue
        score = sum(sought[cell] for cell in set(map(loose_name, row.cells))), not row.is_comment
        # A title may be a column's name, too.
        is_wider = place == best_place + 1 and len(row.cells) > len(rows[best_place].cells)
        if score > best or score == best and is_wider:
            best, best_place = score, place
        elif best == (len(names), True):
            break
    return best[0], best_place


def _all_are(rows: list[Row], width: int) -> bool:
    return bool(rows) and all(len(row.cells) == width for row in rows)


def _names(first: Row, body: list[Row], has_header: bool, options: Input, where: str) -> list[str]:
    width = heads.usual_width(body or [first])
    if options.columns:
        is_spare = all(not row.cells[-1].strip() for row in body)
        count = len(options.columns)
        is_lone = count == 1 and are_fractions(body)
        if count not in (width, width - is_spare, len(first.cells)) and not is_lone:
            raise JobError(f"input.columns names {count} columns, but {where}, has {width} fields.")
        return list(options.columns)
    if not has_header:
        return [f"c{number}" for number in range(width)]
    names = [cell.strip() for cell in first.cells]
    is_spare = not names[-1] and _all_are(body, len(names) - 1)  # a delimiter ends the header alone
    return names[: len(names) - is_spare]


def _refuse_twins(names: list[str], options: Input, where: str) -> None:
    twin = next((name for name, count in Counter(names).items() if name and count > 1), None)
    if twin and options.columns:
        raise JobError(f"input.columns has {twin!r} twice.")
    if twin:
        raise DataError(
            f"{where}: the header has the column {twin!r} twice. Rename one, or give "
            "`input.columns` with `header: true`; without a header, set `header: false`."
        )


def _with_row_names(head: CsvHead, names: list[str], rows: list[Row], where: str) -> list[str]:
    """Completes a header that is one name short. R writes it so, and quotes the rows' names."""
    are_distinct = len({row.cells[0] for row in rows[1:]}) == len(rows) - 1
    if are_distinct and all(head.text[row.start] == '"' for row in rows):
        return ["", *names]
    if len(names) == 1 or len(rows) < 3:
        return names
    raise DataError(
        f"{where}: the header has {len(names)} names, and the rows have {len(names) + 1} fields. "
        "If each row begins with a name of its own, set `input.header: true` and list all fields "
        f"in `input.columns`, as in [row, {names[0]}, ...]. A value that holds the delimiter needs "
        "quotes.",
        key="input.columns",
        guess=["row_id", *names] if are_distinct else None,
    )


def are_fractions(rows: list[Row]) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.]+(,\d+)?", ",".join(row.cells).strip()) for row in rows)


def _is_one_column(names: list[str], body: list[Row], has_header: bool, options: Input) -> bool:
    if not has_header:
        is_meant = len(names) == 1 or options.decimal == "," and not options.columns
        return is_meant and are_fractions(body)
    if are_fractions(body) and 2 * sum(len(row.cells) == 2 for row in body) <= len(body):
        return False  # a few rows that are too long
    # Unless the name was only a title, and a wider header follows.
    return len(names) == 1 and not any(match_names(names, r.cells) for r in body if r.cells[1:])


def _is_padded(text: str, delimiter: str, rows: list[Row]) -> bool:
    """Whether every delimiter, in the header too, has a space or a quoted value beside it."""
    tight = re.compile(f"[^ ]{re.escape(delimiter)}[^ \r\n]")
    lines = (re.sub(r'"[^"]*"', " ", text[row.start : row.stop]) for row in rows)
    first = re.sub(r'"[^"]*"', "x", text[rows[0].start : rows[0].stop])
    return not any(map(tight.search, itertools.chain([first], lines)))


def find_decimal(text: str, dialect: CsvDialect, request: Request, path: str) -> str | None:
    """Whether the job's number columns write 1.5 or 1,5 in `text`, the head; None for neither."""
    numeric = [name for name, use in (request.wanted or {}).items() if use != "text"]
    if request.options.decimal or not numeric:
        return request.options.decimal
    # A file with another delimiter comes from another program, or another country.
    is_alike = dialect.describe()["delimiter"] == request.first_file.get("delimiter")
    inherited: str | None = request.first_file["decimal"] if is_alike else None
    if "." not in text and ('"' if dialect.delimiter == "," else ",") not in text:
        return inherited
    places = set(match_names(numeric, dialect.names).values())
    rows = heads.split_rows(text, dialect.delimiter, len(dialect.preamble), dialect.has_quotes)
    lines = (list(filter(None, row.cells)) if dialect.is_aligned else row.cells for row in rows)
    mark, doubtful = shown_mark(
        cells[place] for cells in lines if len(cells) == len(dialect.names) for place in places
    )
    if mark or inherited or not doubtful or ("." in doubtful and dialect.delimiter != ";"):
        return mark or inherited
    raise JobError(
        f"{path}: {doubtful!r} may be a fraction or a number of thousands, and no other value "
        'settles it. Set `input.decimal` to "," or ".".',
        key="input.decimal",
        guess="," if "," in doubtful and dialect.delimiter != "," else ".",
    )


def shown_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark that most of the first clear numbers have, and a number that may have either."""
    votes: list[str] = []
    doubtful = set[str]()
    for cell in (cell.strip() for cell in cells if "," in cell or "." in cell):
        if len(votes) >= _VOTES:
            break
        if EITHER_MARK.fullmatch(cell):
            doubtful.add(cell)
        else:
            votes += (mark for mark, number in _WITH_MARK.items() if number.fullmatch(cell))
    example = min(doubtful, key=lambda cell: ("." in cell, cell), default=None)
    return max(".,", key=votes.count) if votes else None, example
