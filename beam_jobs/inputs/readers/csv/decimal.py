"""Whether a CSV writes one and a half as 1.5 or as 1,5."""

import re
from collections.abc import Iterable

from beam_jobs.errors import JobError
from beam_jobs.inputs.raw import Request, match_names
from beam_jobs.inputs.readers.csv.dialect import Dialect, sample_rows

_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SHOWS_MARK = {
    ".": re.compile(
        r"[-+\u2212]?((\d{1,3}([,' \xa0\u202f]\d{3})+|\d*)\.\d+([eE][-+]?\d+)?|\d{1,3}(,\d{3}){2,})"
    ),
    ",": re.compile(
        r"[-+\u2212]?((\d{1,3}([.' \xa0\u202f]\d{3})+|\d*),\d+([eE][-+]?\d+)?|\d{1,3}(\.\d{3}){2,})"
    ),
}


def detect_decimal(text: str, dialect: Dialect, request: Request, path: str) -> str | None:
    """The decimal mark that the numbers in `text` show, if they show one."""
    if request.options.decimal:
        return request.options.decimal
    # A file with another delimiter comes from another program, or another country.
    inherited = request.decimal if dialect.delimiter == request.delimiter else None
    if "." not in text and ('"' if dialect.delimiter == "," else ",") not in text:
        return inherited
    rows = sample_rows(text, dialect.delimiter, len(dialect.preamble))
    numeric = [name for name, use in (request.wanted or {}).items() if use != "text"]
    places = set(match_names(numeric, dialect.names).values())
    if request.wanted is not None and not places:
        return None
    used: list[str] = []
    others: list[str] = []
    for number, row in enumerate(rows, 1):
        for place, cell in enumerate(row.cells):
            if "," in cell or "." in cell:
                (used if place in places else others).append(cell.strip())
        if number % 20 == 0 and (mark := _shown_mark(used if places else others)):
            return mark
        if number % 20 == 0:
            used, others = list(filter(_EITHER_MARK.fullmatch, used))[:1], others[:2000]
    doubtful = next(filter(_EITHER_MARK.fullmatch, used), None)
    mark = _shown_mark(used)
    if not mark and (doubtful or not places):
        mark = _shown_mark(others)
    if mark or not doubtful:
        return mark or inherited
    if inherited or ("." in doubtful and dialect.delimiter != ";"):
        return inherited
    raise JobError(
        f"{path}: {doubtful!r} may be a fraction or a number of thousands, and no other value "
        'settles it. Set `input.decimal` to "," or ".".'
    )


def _shown_mark(cells: Iterable[str]) -> str | None:
    clear = [cell for cell in cells if not _EITHER_MARK.fullmatch(cell)]
    votes = {
        mark: sum(map(bool, map(shows.fullmatch, clear))) for mark, shows in _SHOWS_MARK.items()
    }
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
