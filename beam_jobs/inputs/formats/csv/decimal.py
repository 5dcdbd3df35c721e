"""Whether a CSV writes one and a half as 1.5 or as 1,5. Only the job's number columns show it."""

import re
from collections.abc import Iterable

from beam_jobs.errors import JobError
from beam_jobs.inputs.formats.csv.dialect import Dialect
from beam_jobs.inputs.formats.csv.head import split_rows
from beam_jobs.inputs.raw import Request, match_names
from beam_jobs.inputs.values.numbers import EITHER_MARK

_VOTES = 9
_NUMBER = (
    r"[-+\u2212]?((\d{1,3}([G' \xa0\u202f]\d{3})+|\d*)P\d+([eE][-+]?\d+)?|\d{1,3}(G\d{3}){2,})"
)
_WITH_MARK = {
    ".": re.compile(_NUMBER.replace("P", r"\.").replace("G", ",")),
    ",": re.compile(_NUMBER.replace("P", ",").replace("G", r"\.")),
}


def find_decimal(text: str, dialect: Dialect, request: Request, path: str) -> str | None:
    """None if nothing in `text`, the start of the file, needs one."""
    numeric = [name for name, use in (request.wanted or {}).items() if use != "text"]
    if request.options.decimal or not numeric:
        return request.options.decimal
    # A file with another delimiter comes from another program, or another country.
    is_alike = dialect.describe()["delimiter"] == request.sampled.get("delimiter")
    inherited: str | None = request.sampled["decimal"] if is_alike else None
    if "." not in text and ('"' if dialect.delimiter == "," else ",") not in text:
        return inherited
    places = set(match_names(numeric, dialect.names).values())
    rows = split_rows(text, dialect.delimiter, len(dialect.preamble), dialect.has_quotes)
    lines = (list(filter(None, row.cells)) if dialect.is_aligned else row.cells for row in rows)
    mark, doubtful = shown_mark(
        cells[place] for cells in lines if len(cells) == len(dialect.names) for place in places
    )
    if mark or inherited or not doubtful or ("." in doubtful and dialect.delimiter != ";"):
        return mark or inherited
    raise JobError(
        f"{path}: {doubtful!r} may be a fraction or a number of thousands, and no other value "
        'settles it. Set `input.decimal` to "," or ".".'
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
