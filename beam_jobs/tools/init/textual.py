"""Columns of text that is no number: boards, flags, times, tags, categories, names and prose."""

import calendar
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.config import Feature
from beam_jobs.inputs import Head
from beam_jobs.inputs.values import numbers, times
from beam_jobs.inputs.values.cells import Parsed, tidy, to_numpy
from beam_jobs.tools.init import spacing
from beam_jobs.tools.init.guess import (
    FEW_ROWS,
    FREE_TEXT,
    MOST_DISTINCT,
    MOST_ONE_HOT,
    Guess,
    is_named_as_identifier,
    shown,
    words_of,
)
from beam_jobs.transforms.arrays import dates
from beam_jobs.transforms.encodings.grammar import find_bad

_LOOKED_AT = 2000
_TOP_K = 10_000
_MOST_TAGS = 1000
_CHESS = "PNBRQKpnbrqk"
_PROSE = {"comment", "comments", "note", "notes", "description", "text", "review", "message"}
_BOARD = re.compile(r"[^\W_]+(/[^\W_]+){2,}")
_ADDRESS = re.compile(r"\S+@\S+\.\w+")
# Names that have an order, with what `order_by` needs to find it.
_ORDERED_NAMES = (
    (calendar.month_abbr[1:], {"format": "%b"}),
    (calendar.month_name[1:], {"format": "%B"}),
    (["Q1", "Q2", "Q3", "Q4"], {"dtype": "string"}),
)
_TIME_WORDS = {"t", "ts", "time", "timestamp", "date", "datetime", "epoch", "at", "dt", "day", "ds"}
_TIME_WORDS |= {"week", "month", "period", "yyyymm", "yyyymmdd"}
_PAST = dates.OPEN_YEARS.start - 100  # data is seldom of the future


def guess_text(name: str, cells: pa.Array, head: Head) -> Guess:
    text = tidy(cells, head.spelling)
    are_codes = _is_clean(numbers.parse_floats(text, head.spelling))
    if not are_codes and _is_clean(numbers.parse_flags(text, head.spelling)):
        return guess_flags(name, cells, bool(text.null_count))
    present = cells.drop_null()
    some = present[:: 1 + len(present) // _LOOKED_AT].to_pylist()
    return (
        _positional(name, present, some)
        or (None if are_codes else _times(name, cells, text, head))
        or _tags(name, some)
        or _category(name, cells, some)
    )


def _is_clean(parsed: Parsed) -> bool:
    return parsed.values.null_count < len(parsed.values) and not parsed.is_bad.any()


def guess_flags(name: str, cells: pa.Array, has_missing: bool) -> Guess:
    if has_missing:  # which a bool could only hold as false
        return Guess(name, {"encode": "one_hot"}, f"{shown(cells)}, or missing")
    return Guess(name, {"dtype": "bool"}, shown(cells), kind="flag", keys=cells)


def guess_times(name: str, cells: pa.Array, micros: pa.Array) -> Guess:
    """The guess for a column of times. `micros` are the cells as times."""
    guess = Guess(name, {"dtype": "timestamp"}, "microseconds since 1970, as int64", kind="time")
    guess.has_missing, guess.fill = bool(micros.null_count), {"fill": 0, "flag_missing": True}
    if not guess.has_missing:
        guess.keys, guess.order = micros, to_numpy(micros)
    if zone := spacing.find_zone(cells, micros):
        guess.input["timezone"] = zone
    return guess


def guess_numbered_times(guess: Guess, head: Head) -> Guess | None:
    """Recognises whole numbers that spell dates, or are named as times and count from 1970."""
    if guess.order is None or not guess.numbers or not guess.numbers.are_integers:
        return None
    is_named = bool(_TIME_WORDS & set(words_of(guess.column)))
    cells = guess.cells if head.reader.is_text else guess.cells.cast(pa.int64(), safe=False)
    compact = dates.compact_format(cells.unique()[:_LOOKED_AT].cast(pa.string())) or ""
    is_evident = is_named or guess.distinct >= FEW_ROWS and not is_named_as_identifier(guess.column)
    spellings = [compact] * (is_evident and compact.startswith(("%Y%m", "%G")))
    for spelling in filter(None, (*spellings, is_named and times.epoch_unit(guess.order))):
        parsed = times.parse_times(cells, head.spelling, times.TimeSpelling(str(spelling)))
        if _is_clean(parsed):
            timed = guess_times(guess.column, parsed.values, parsed.values)
            timed.cells, timed.order_settings = guess.cells, {"format": str(spelling)}
            timed.settings |= timed.order_settings
            return timed
    return None


def _times(name: str, cells: pa.Array, text: pa.Array, head: Head) -> Guess | None:
    coded = text.dictionary_encode()
    distinct = coded.dictionary
    if not len(distinct) or not times.Evidence(distinct[:10]).example:
        return None
    seen = times.Evidence(distinct)
    day_first, is_clock = seen.day_first >= seen.month_first, seen.clocks > seen.dates
    is_doubtful = bool(seen.doubtful) and not (seen.day_first or seen.month_first)

    def read(day_first: bool, spelling: str | None = None) -> Parsed:
        how = times.TimeSpelling(spelling, day_first, _PAST, is_clock=is_clock)
        return times.parse_times(distinct, head.spelling, how)

    spelling = seen.format
    # The first of each month is evenly spaced only if it is read in the right order.
    even = [first for first in (True, False) if is_doubtful and _is_even(read(first))]
    if len(even) == 1:
        day_first, is_doubtful = even[0], False
        spelling = dates.format_of(seen.doubtful or "", day_first) or spelling
    if not _is_clean(usual := read(day_first)):
        return None
    guess = guess_times(name, text, usual.values.take(coded.indices))
    if is_clock:
        guess.kind, guess.settings, guess.fill = "clock", {"encode": "index"}, {}
        guess.remark = f"{len(distinct):,} times of day; in `order_by` they count as times"
        return guess
    if seen.open_year:
        guess.input["first_year"] = _PAST
    # ISO 8601 is fastest without a format.
    if not spelling.startswith("%Y-%m-%d") and read(day_first, spelling).values == usual.values:
        guess.settings["format"] = spelling
    if is_doubtful or seen.may_be_year_first:
        guess.keys, guess.order, guess.settings["format"] = None, None, spelling
        return guess.left_out("day, month and year may be in another order; check the format")
    return guess


def _is_even(parsed: Parsed) -> bool:
    steps = np.diff(np.unique(to_numpy(parsed.values)))
    return len(steps) > 2 and spacing.usual_steps(steps) == len(steps)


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
    """The guess for a column of tags, if its values combine the same few tokens in many ways."""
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
        return guess.left_out(FREE_TEXT)
    guess.kind, guess.keys = "category", None if cells.null_count else cells
    for names, settings in _ORDERED_NAMES:
        if (
            distinct <= len(names)
            and not (places := pc.index_in(cells, pa.array(names))).null_count
        ):
            guess.order, guess.order_settings = to_numpy(places), settings
    is_id = is_named_as_identifier(name) or all(map(_ADDRESS.fullmatch, some))
    if is_id and is_varied or rows >= FEW_ROWS and distinct > MOST_DISTINCT * rows:
        return guess.left_out(f"an identifier, with {distinct:,} values in {rows:,} rows")
    guess.settings = {"encode": "index" if is_id or distinct > MOST_ONE_HOT else "one_hot"}
    guess.remark = f"{distinct:,} value{'s' * (distinct > 1)}: {shown(cells)}"
    if distinct > _TOP_K:
        guess.settings["top_k"] = _TOP_K
    return guess
