"""Columns of text that is no number: boards, flags, times, tags, categories, names and prose."""

import dataclasses
import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config import Feature
from beam_jobs.inputs import Sample
from beam_jobs.tools.draft.guess import (
    FEW_ROWS,
    MOST_ONE_HOT,
    Guess,
    is_named_as_identifier,
    shown,
    words_of,
)
from transforms.features.grammar_check import find_bad

_LOOKED_AT = 2000
_TOP_K = 10_000
_MOST_TAGS = 1000
_CHESS = "PNBRQKpnbrqk"
_PROSE = {"comment", "comments", "note", "notes", "description", "text", "review", "message"}
_BOARD = re.compile(r"[^\W_]+(/[^\W_]+){2,}")
_DAY_AND_MONTH = re.compile(r"\d\d?(\D)\d\d?\D(\d+)(?:(\D)\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?)?")


def guess_text(name: str, cells: pa.Array, sample: Sample) -> Guess:
    own = dataclasses.replace(sample, table=pa.table({name: cells}))
    if own.reads_as_flags(name) and not own.reads_as_numbers(name):
        return guess_flags(name, cells, own.has_missing(name), sample.is_whole)
    present = cells.drop_null()
    some = present[:: 1 + len(present) // _LOOKED_AT].to_pylist()
    return (
        _positional(name, present, some)
        or (None if own.reads_as_numbers(name) else _times(name, own, some[0]))
        or _tags(name, some)
        or _category(name, cells, some)
    )


def guess_flags(name: str, cells: pa.Array, has_missing: bool, is_whole: bool) -> Guess:
    settings = {"dtype": "bool"} | _filled(False, has_missing, is_whole)
    return Guess(name, settings, shown(cells), kind="flag", keys=None if has_missing else cells)


def guess_times(name: str, cells: pa.Array, has_missing: bool, is_whole: bool) -> Guess:
    settings = {"dtype": "timestamp"} | _filled(0, has_missing, is_whole)
    remark = "microseconds since 1970, as int64"
    return Guess(name, settings, remark, kind="time", keys=None if has_missing else cells)


def _filled(fill: int, has_missing: bool, is_whole: bool) -> dict[str, Any]:
    if has_missing:
        return {"fill": fill, "flag_missing": True}
    return {} if is_whole else {"fill": fill}


def _times(name: str, own: Sample, example: str) -> Guess | None:
    reading = own.time_reading(name)
    if reading is None:
        return None
    guess = guess_times(name, own.table[name].combine_chunks(), own.has_missing(name), own.is_whole)
    if not reading.is_ambiguous:
        return guess
    guess.keys, guess.settings["format"] = None, _day_first_format(example)
    return guess.left_out(f"{example} may have the day or the month first; check the format")


def _day_first_format(example: str) -> str:
    """
    >>> _day_first_format("03.04.20 10:30")
    '%d.%m.%y %H:%M'
    """
    match = _DAY_AND_MONTH.match(example.strip())
    if match is None:
        return "%d/%m/%Y"
    mark, year, gap, seconds, half = match.groups()
    date = mark.join(["%d", "%m", "%Y" if len(year) > 2 else "%y"])
    clock = f"{gap}{'%I' if half else '%H'}:%M{':%S' if seconds else ''}"
    return date + (clock if gap else "") + (f"{half[:-2]}%p" if half else "")


def _positional(name: str, present: pa.Array, some: list[str]) -> Guess | None:
    if all(re.fullmatch("[ACGTN]{12,}", value) for value in some):
        longest = pc.max(pc.binary_length(present)).as_py()
        settings = {"alphabet": "ACGTN", "positions": longest, "skips": "none"}
        return Guess(name, {"encode": "positional", **settings}, "DNA")
    fields = (value.partition(" ")[0] for value in some)
    boards = [board for board in fields if _BOARD.fullmatch(board)]
    if 2 * len(boards) <= len(some) or not any(re.search(r"\d", board) for board in boards):
        return None
    heads = pc.list_element(pc.split_pattern(present, " ", max_splits=1), 0).unique().to_pylist()
    letters = {c for c in set("".join(filter(_BOARD.fullmatch, heads))) if c.isalpha()}
    ((height, _),) = Counter(board.count("/") + 1 for board in boards).most_common(1)
    for skips, run in (("digits", r"\d|\D"), ("numbers", r"\d+|\D")) if letters else ():
        rows = (re.findall(run, row) for board in boards[:50] for row in board.split("/"))
        widths = Counter(sum(int(p) if p.isdecimal() else 1 for p in row) for row in rows)
        ((width, _),) = widths.most_common(1)
        if not 0 < width <= 100:
            continue
        is_chess = (height, width) == (8, 8) and 2 * len(letters & set(_CHESS)) > len(letters)
        settings = {
            "encode": "positional",
            "alphabet": _CHESS if is_chess else "".join(sorted(letters)),
            "positions": height * width,
            **({"skips": skips} if skips == "numbers" else {}),
            "row_separator": "/",
            "row_width": width,
            "stop": " ",
        }
        grammar = Feature.model_validate(settings).grammar
        if grammar and find_bad(grammar, pa.array(some)).mean() <= (0.5 if is_chess else 0.05):
            return Guess(name, settings, "FEN" if is_chess else f"a {height} x {width} board")
    return None


def _tags(name: str, some: list[str]) -> Guess | None:
    """Values that combine the same few tokens in many ways."""
    distinct = set(some)
    for separator in (", ", "; ", " | ", "|", ";", ","):
        tokens = {token for value in distinct for token in value.split(separator)}
        if 1 < len(tokens) < len(distinct) and len(tokens) <= len(some) / 4:
            return guess_tags(name, len(tokens), separator)
    return None


def guess_tags(name: str, distinct: int, separator: str) -> Guess:
    settings: dict[str, Any] = {"encode": "multi_hot"}
    if separator != ",":
        settings["separator"] = separator
    if distinct > MOST_ONE_HOT:
        settings["top_k"] = _MOST_TAGS
    return Guess(name, settings, f"lists of {distinct:,} different tokens")


def _category(name: str, cells: pa.Array, some: list[str]) -> Guess:
    rows, distinct = len(cells) - cells.null_count, pc.count_distinct(cells).as_py()
    words = sum(len(value.split()) for value in some) / len(some)
    length = sum(map(len, some)) / len(some)
    is_varied = distinct > rows / 2
    guess = Guess(name, {"dtype": "string"}, "")
    is_named_as_prose = words > 1.5 and _PROSE & set(words_of(name)[-1:])
    is_long = words >= (3 if rows >= FEW_ROWS else 5) or length > 60
    if is_named_as_prose or is_long and (is_varied or distinct > MOST_ONE_HOT and words >= 5):
        return guess.left_out("free text")
    guess.kind, guess.keys = "category", None if cells.null_count else cells
    is_unique = rows >= FEW_ROWS and distinct > 0.9 * rows
    if is_unique or is_named_as_identifier(name) and (is_varied or distinct > MOST_ONE_HOT):
        return guess.left_out(f"an identifier, with {distinct:,} values in {rows:,} rows")
    guess.settings = {"encode": "one_hot" if distinct <= MOST_ONE_HOT else "index"}
    guess.remark = f"{distinct:,} value{'s' * (distinct > 1)}: {shown(cells)}"
    if distinct > _TOP_K:
        guess.settings["top_k"] = _TOP_K
    return guess
