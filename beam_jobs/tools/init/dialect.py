"""Guesses how CSV files are written. A run guesses nothing, so each guess goes into the job."""

import itertools
import re
from collections.abc import Sequence

from beam_jobs.config.input import Input
from beam_jobs.errors import DataError
from beam_jobs.inputs import InputFile
from beam_jobs.inputs.formats.csv import head as heads
from beam_jobs.inputs.formats.csv.dialect import are_fractions, shown_mark
from beam_jobs.inputs.formats.csv.head import Head, Row, agree, has_values, kinds, open_head
from beam_jobs.tools.init.guess import Keys

_ROWS = 2000  # that may show a decimal mark
_EVEN = 0.8  # the share of rows with the usual width, from which text is a table
_OTHER_FORMATS = {
    r"(?i)(([#%@\r].*)?\n)*?@(relation|data)\b": "an ARFF or TSF file",
    r"(?i)\W*<(\?xml|!doctype|html)": "XML or HTML",
}
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


def guess_dialect(keys: Keys, files: Sequence[InputFile]) -> list[str]:
    """Sets what `files` agree on, and gives the header's names, which show the rest in each."""
    found = list(
        filter(None, (_guess_file(Input.model_validate(keys.values), file.path) for file in files))
    )
    names = next((names for _, names in found if names), [])
    for guess, _ in found:
        for key, value in guess.values.items():
            absent = value if key in ("decimal", "encoding") else None  # nothing in it needs them
            if all(other.values.get(key, absent) == value for other, _ in found):
                keys.set(key, value, guess.remarks[key])
    if {guess.values.get("header") for guess, _ in found} >= {True, False}:
        columns = [name or f"c{place}" for place, name in enumerate(names)]
        keys.set("columns", columns, "only some files have a header")
    if found and not any("encoding" in guess.values for guess, _ in found):
        keys.set("encoding", "utf-8")
    return list(filter(None, names))


def _guess_file(options: Input, path: str) -> tuple[Keys, list[str]] | None:
    if not (opened := open_head(options, path)):
        return None
    head, spelling = opened
    for pattern, kind in _OTHER_FORMATS.items():
        if re.match(pattern, head.text[:4096]):
            raise DataError(
                f"{path} seems to be {kind}, and no CSV. Convert it to CSV or JSON Lines."
            )
    guess = Keys()
    if spelling.encoding != "utf-8" or not head.text.isascii():
        guess.set("encoding", spelling.encoding)
    if _is_prose(head) and not re.search(r"(?i)\.(csv|tsv|tab|psv)(\.\w+)?$", path):
        guess.set("format", "text", "prose, not a table")
        return guess, []
    delimiter = _delimiter(head)
    rows = head.rows[delimiter]
    if _is_one_column(rows, delimiter):
        rows = [row._replace(cells=[delimiter.join(row.cells)]) for row in rows]
    else:
        guess.set("delimiter", delimiter)
    start, names = _guess_header(guess, head, rows)
    body = heads.split_rows(head.text, delimiter, start, options.quoting is not False)
    cells = (row.cells for row in itertools.islice(body, _ROWS))
    is_whole = "delimiter" not in guess.values
    _guess_decimal(guess, [[delimiter.join(c)] if is_whole else c for c in cells], delimiter)
    return guess, names


def _is_prose(head: Head) -> bool:
    """Words, in lines that no delimiter divides evenly but as punctuation does."""
    text = head.text[:20_000]
    for mark, rows in head.rows.items():
        is_spaced = mark == " " or 2 * sum(row.is_spaced for row in rows) > len(rows)
        is_punctuation = is_spaced and not has_values(rows[-1])
        if heads.usual_width(rows) > 1 and heads.evenness(rows) >= _EVEN and not is_punctuation:
            return False
    return sum(map(str.isalpha, text)) > len(text) / 2


def _delimiter(head: Head) -> str:
    delimiter = max(head.likeliest_delimiters(None), key="\t".__eq__)
    spaced = head.rows.get(" ", [])
    if heads.usual_width(head.rows[delimiter]) > 1 or heads.usual_width(spaced) == 1:
        return delimiter
    # A date and its time are one value, and so are the words of a name.
    has_numbers = all("n" in kinds(row.cells) for row in spaced[-3:][1:])
    is_one = len(spaced[0].cells) == 1 and len(spaced) > 1 and has_values(spaced[1])
    return " " if has_numbers and heads.evenness(spaced) >= _EVEN and not is_one else delimiter


def _is_one_column(rows: list[Row], delimiter: str) -> bool:
    """A name alone, right above values with commas, is no title."""
    first, body = rows[0], rows[1:]
    if heads.usual_width(rows) == 1:
        return heads.usual_width(body) == 1 or len(first.cells) == 1 and delimiter == ","
    if delimiter != "," or len(first.cells) > 1 or first.is_comment or body[0].start > first.stop:
        return False
    is_spaced = all(row.is_spaced for row in body if row.cells[1:])
    is_name = " " not in first.cells[0] and not any(map(has_values, body))
    has_header = not has_values(body[0]) and all(map(has_values, body[1:])) and len(body) > 1
    return not has_header and (are_fractions(body) or is_spaced or is_name)


def _guess_header(guess: Keys, head: Head, rows: list[Row]) -> tuple[int, list[str]]:
    """Sets the keys that say where the data starts, and gives that place and the names."""
    place = heads.table_start(rows)
    first, body = rows[place], rows[place + 1 :]
    is_absent = _is_data(first, body)
    extra = [] if is_absent else _more_header_rows(body)
    named = max(
        [first, *extra],
        key=lambda row: (row.cells[0][:1] not in ("#", "%"), len(set(filter(None, row.cells)))),
    )
    skipped = head.line_at(named.start) - 1
    if head.text[: named.start].strip('\ufeff\r\n"'):
        guess.set("skip_rows", skipped, "a title or comments")
    if is_absent:
        remark = "the first row looks like data; `columns: [a, b, ...]` names the columns"
        guess.set("header", False, remark)
        return first.start, []
    guess.set("header", True)
    names = [cell.strip() for cell in named.cells]
    last, body = [first, *extra][-1], body[len(extra) :]
    if last is not named:
        count = head.line_at(last.start) - skipped
        guess.set("header_rows", count, "the others hold units or more names")
        if kinds(last.cells) == "t" and len(names) > 1:  # as pandas names its index
            guess.set("columns", [last.cells[0].strip(), *names[1:]])
    is_short = body and all(
        len(row.cells) == len(names) + 1 and row.cells[-1].strip() for row in body
    )
    if is_short and len({row.cells[0] for row in body}) == len(body):
        guess.set("columns", ["row_id", *names], "the header has no name for the first field")
    return last.stop, names


def _is_data(first: Row, body: list[Row]) -> bool:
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


def _more_header_rows(body: list[Row]) -> list[Row]:
    """Rows of words, above rows that have numbers or dates in their place."""
    shapes = {kinds(row.cells) for row in body if has_values(row)}

    def is_words(row: Row) -> bool:
        return not has_values(row) and not any(agree(kinds(row.cells), other) for other in shapes)

    words = list(itertools.takewhile(is_words, body))
    return words if shapes and len(words) <= 3 else []


def _guess_decimal(guess: Keys, rows: list[list[str]], delimiter: str) -> None:
    """From columns of numbers; 192.168.100.100 is none."""
    shown = [
        shown_mark(cell for cell in column if not re.fullmatch(r"\s*\d+(\.\d+){2,}\s*", cell))
        for column in itertools.zip_longest(*rows, fillvalue="")
        if (some := kinds(column[:50])).count("n") >= some.count("t")
    ]
    mark = max(".,", key=[mark for mark, _ in shown].count) if any(m for m, _ in shown) else None
    doubtful = next((example for own, example in shown if example and not own), None)
    if doubtful and (not mark or delimiter == ";" and "," in doubtful):
        mark = "," if "," in doubtful and delimiter != "," else "."
    if mark and doubtful:
        guess.set("decimal", mark, "a guess: some numbers fit the other mark too")
    elif mark:
        guess.set("decimal", mark)
