"""The `sequence` that a table shows: its series, their order and their grid.

The key of a panel is the set of columns under which most rows follow another by the usual step.
A column too few leaves rows tied in time, and a column too many tears the series apart.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from beam_jobs.tools.init import numeric, spacing
from beam_jobs.tools.init.guess import (
    ENTITY_WORDS,
    EPISODE_WORDS,
    Guess,
    Keys,
    is_named_as_identifier,
    words_of,
)
from beam_jobs.tools.wording import counted

_TIME_WORDS = {"t", "ts", "time", "timestamp", "date", "datetime", "period", "secs", "seconds"}
_STEP_WORDS = {"step", "timestep", "frame", "tick", "ply", "cycle", "wave", "visit"}
_CALENDAR = ("year", "quarter", "month", "week", "day", "hour", "time", "minute", "second")
_START_WORDS = {"start", "starts", "first", "reset"}
_END_WORDS = {"done", "dones", "terminal", "terminals", "terminated", "truncated", "timeouts"}
_MOST_ORDERS, _MOST_CANDIDATES, _MOST_COMBINED = 4, 12, 3
_SEARCHED_ROWS = 20_000
_FEWEST_STEPS = 3  # in the mean series
_LEAST_DENSITY = 0.2  # the share of a grid's steps that have a row; fewer are events
_LONGEST_BRIDGE = 10  # steps, where holes would otherwise make up much of the data
_RANK_BITS = 24


@dataclass
class Arrangement:
    lengths: np.ndarray  # of the series in the head
    sequence: Keys = field(default_factory=Keys)  # as far as the rows show it
    keys: Sequence[Guess] = ()
    order: Sequence[Guess] = ()
    is_timed: bool = False  # whether the rows are a time series
    inserts_rows: bool = False
    sum_every: str | float | None = None  # a step to which events, or tied rows, could be merged

    @property
    def has_series(self) -> bool:
        marks = ("series_by", "series_per_file", "starts_when", "ends_when")
        return any(mark in self.sequence.values for mark in marks)


class OrderedRows:
    """The rows under one candidate for `order_by`."""

    def __init__(self, order: Sequence[Guess], splits: np.ndarray) -> None:
        self.order, self.splits = list(order), splits
        values = [np.asarray(guess.order) for guess in order]
        if [guess.kind for guess in order] == ["time", "clock"]:
            values = [values[0] + values[1]]
        self.is_composite = len(values) > 1  # then only the order of its moments is known
        self.moments, self.ranks = np.unique(values[0], return_inverse=True)
        for finer in values[1:]:
            pairs = self.ranks * len(finer) + np.unique(finer, return_inverse=True)[1]
            distinct, self.ranks = np.unique(pairs, return_inverse=True)
            self.moments = np.arange(len(distinct))

    def neighbours(self, series: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """The times of each row and of the next in its series, as `[2, pairs]`."""
        packed = np.sort(series << _RANK_BITS | self.ranks[rows])
        is_joined = np.diff(packed >> _RANK_BITS) == 0
        times = self.moments[packed & (1 << _RANK_BITS) - 1]
        return np.array([times[:-1][is_joined], times[1:][is_joined]])

    def distances(self, keys: Sequence[Guess]) -> np.ndarray:
        before, after = self.neighbours(_codes(keys, self.splits))
        return np.asarray(after - before)

    def is_regular(self, keys: Sequence[Guess]) -> bool:
        distances = self.distances(keys)
        is_long = len(distances) >= len(self.ranks) * (1 - 1 / _FEWEST_STEPS)
        return is_long and 2 * spacing.usual_steps(distances) > len(distances)

    def is_sorted(self, keys: Sequence[Guess]) -> bool:
        """Whether each series stands in time order, or newest first."""
        series = _codes(keys, self.splits)
        rows = np.argsort(series, kind="stable")
        moves = np.sign(np.diff(self.ranks[rows]))[np.diff(series[rows]) == 0]
        return bool(abs(moves.sum()) > 0.8 * np.count_nonzero(moves))

    def best_keys(self, candidates: Sequence[Guess]) -> list[Guess]:
        """Tries all small sets of keys on a short period, and improves the best on all rows."""
        if 2 * spacing.usual_steps(np.diff(self.moments)) > len(self.moments) - 1:
            # On a common clock, what follows from the time, such as a weekday, names no series.
            candidates = [c for c in candidates if not _is_constant_within(c, self.ranks)]
        candidates, draw = candidates[:_MOST_CANDIDATES], np.random.default_rng(0).integers
        hashes = {c: draw(2**40, size=len(self.ranks))[_codes([c])] for c in candidates}

        def links(keys: Sequence[Guess], rows: Any = slice(None)) -> int:
            series = sum((hashes[key][rows] for key in keys), self.splits[rows])
            before, after = self.neighbours(series, rows)
            return spacing.usual_steps(after - before)

        away = np.abs(self.ranks - int(np.median(self.ranks)))
        near = np.flatnonzero(away <= max(np.sort(away)[:_SEARCHED_ROWS][-1], 1))
        sets = (itertools.combinations(candidates, size) for size in range(_MOST_COMBINED + 1))
        best = max(map(list[Guess], itertools.chain(*sets)), key=lambda keys: links(keys, near))
        while True:
            toggled = ([k for k in candidates if (k in best) != (k is c)] for c in candidates)
            if (better := max([best, *toggled], key=links)) is best:
                return best
            best = better


def find_arrangement(
    guesses: Sequence[Guess], files: np.ndarray, splits: np.ndarray, is_whole: bool, per_file: bool
) -> Arrangement:
    """Finds the series and the order that the rows show, as the job's `sequence`.

    `files` and `splits` number each row's; `per_file` says that files look like episodes.
    """
    file = Guess("", {}, "", kind="category", keys=pa.array(files))
    flags = {} if per_file else _episode_flags(guesses)
    names = sorted(filter(_may_name_series, [*guesses, file]), key=_preference)
    found = _find_series(guesses, [file] if per_file else names, splits, is_whole)
    timeline, keys = found or (None, [g for g in names if _is_episode(g) and _is_grouped(g)][:1])
    keys = [file] if per_file else keys
    if timeline and keys and not is_whole:
        # A key may change only after the rows that were read.
        before = itertools.takewhile(lambda guess: guess not in timeline.order, guesses)
        keys += [g for g in before if _is_named(g) and g.keys and not _codes([g]).any()]
    columns = [guess for guess in guesses if guess in keys]
    result = Arrangement(np.bincount(_codes(keys, splits)), keys=columns)
    if file in keys:
        result.sequence.set("series_per_file", True)
    if columns:
        count = f"{'' if is_whole else 'at least '}{_codes(keys).max() + 1:,} series"
        result.sequence.set("series_by", [guess.column for guess in columns], count)
    if flags and not keys:
        result.sequence.values |= flags
    elif timeline:
        _describe_time(result, timeline, keys, is_whole)
    return result


def suit_features(guesses: Sequence[Guess], found: Arrangement) -> None:
    """Makes codes of numbered keys, and lets a value go on through the holes of its series."""
    for guess in found.keys:
        if _are_integers(guess) and "encode" not in guess.settings:
            numeric.as_codes(guess)
    if not found.is_timed:
        return
    rows = [guess for guess in guesses if guess not in (*found.keys, *found.order)]
    if found.inserts_rows and any({"decode", "max_length"} & {*g.settings} for g in rows):
        # Nothing can stand in for an image or a list, so a hole must end its series.
        found.sequence.set("max_gap", found.sequence.values["every"], "a hole ends a series")
        found.sequence.remarks["every"], found.inserts_rows = "", False
    series = _codes(found.keys, np.zeros(found.lengths.sum(), int))
    for guess in rows:
        is_text = "encode" in guess.settings or guess.settings.get("dtype") == "string"
        is_static = found.inserts_rows and guess.keys and _is_constant_within(guess, series)
        if is_static or not is_text and (guess.fill or found.inserts_rows):
            guess.fill = {"fill": "previous"} if guess.has_mean else guess.fill
            guess.has_missing |= found.inserts_rows


def _find_series(
    guesses: Sequence[Guess], names: list[Guess], splits: np.ndarray, is_whole: bool
) -> tuple[OrderedRows, list[Guess]] | None:
    """The first order that gives regular series, or else the first if it gives any."""
    tried = []
    for order in itertools.islice(_orders(guesses), _MOST_ORDERS):
        timeline, others = OrderedRows(order, splits), [g for g in names if g not in order]
        keys = timeline.best_keys(others)
        if timeline.is_regular(keys):
            # Series that never overlap in time can be told apart only by a name.
            named = (g for g in others if _is_named(g) and timeline.is_regular([g]))
            return timeline, keys or list(itertools.islice(named, 1))
        tried.append((timeline, keys, others))
    if tried:
        return _irregular_series(*tried[0], is_whole)
    # A counter of any name orders the rows if it runs through every series without a fault.
    counters = (OrderedRows([guess], splits) for guess in guesses if _is_counter(guess))
    panels = []
    for timeline in itertools.islice(counters, _MOST_ORDERS):
        keys = timeline.best_keys([guess for guess in names if guess not in timeline.order])
        if (
            any(key.column for key in keys)
            and timeline.is_regular(keys)
            and (timeline.distances(keys) == 1).all()
        ):
            panels.append((timeline, keys))
    return max(panels, key=lambda panel: len(panel[0].distances(panel[1])), default=None)


def _irregular_series(
    timeline: OrderedRows, keys: list[Guess], names: list[Guess], is_whole: bool
) -> tuple[OrderedRows, list[Guess]] | None:
    """The order and keys of a panel that skips most steps, or of a log of events.

    None for rows that merely have a date.
    """
    rows, is_time = len(timeline.ranks), timeline.order[0].kind == "time"

    def lasts(keys: list[Guess]) -> bool:
        distances = timeline.distances(keys)
        return int(np.count_nonzero(distances)) >= (_FEWEST_STEPS - 1) * (rows - len(distances))

    names = [guess for guess in names if guess.kind == "category" or _is_named(guess)]
    if len(timeline.moments) < rows / 2:
        sets = (itertools.combinations(names[:6], size + 1) for size in range(_MOST_COMBINED))
        for some in map(list, itertools.chain([keys] * (set(keys) <= set(names)), *sets)):
            if lasts(some) and timeline.distances(some).all():
                return timeline, some
    is_sorted = timeline.is_sorted([])
    for guess in sorted(names, key=lambda guess: not _is_grouped(guess)):
        is_log = timeline.is_sorted([guess])
        if lasts([guess]) and (is_log or is_time if _is_named(guess) else is_log and not is_sorted):
            return timeline, [guess]
    return (timeline, []) if is_sorted else None


def _describe_time(
    result: Arrangement, timeline: OrderedRows, keys: list[Guess], is_whole: bool
) -> None:
    """Sets `order_by`, and whichever of `every`, `max_gap` and `irregular` is true of the rows."""
    first, sequence = timeline.order[0], result.sequence
    is_time, is_regular = first.kind == "time", timeline.is_regular(keys)
    before, after = timeline.neighbours(_codes(keys, timeline.splits))
    moved, ties = after > before, int((after == before).sum())
    distances, grid, remark = (after - before)[moved], None, ""
    if moved.any() and is_time and not timeline.is_composite:
        grid = spacing.time_grid(before[moved], after[moved], first.input.get("timezone"))
    elif moved.any() and first.kind != "clock":
        grid = spacing.number_grid(distances)
    holes = int((grid.counts - 1).sum()) if grid else 0
    is_scattered = not is_whole and not timeline.is_sorted(keys)  # unread rows fill the holes
    is_dense = is_regular or is_scattered or len(distances) >= _LEAST_DENSITY * (len(after) + holes)
    result.order = timeline.order
    sequence.set("order_by", [_order_key(guess) for guess in timeline.order])

    if ties and (is_regular or grid and _repeat_alike(timeline, keys)):
        remark = f"{counted(ties, 'row')} repeat a time of their series; is a key missing?"
        result.sum_every = grid.times(1) if grid and not timeline.is_composite else None
    elif timeline.is_composite and not ties:
        remark = "some steps are skipped; `every` needs the time in one column" * bool(holes)
        result.is_timed = not holes
    elif grid and is_dense and not ties:
        sequence.set("every", grid.times(1), f"{counted(holes, 'step')} to insert" * bool(holes))
        if 2 * holes > len(after) and not is_scattered and grid.counts.max() > _LONGEST_BRIDGE:
            sequence.remarks["every"] = ""
            sequence.set("max_gap", grid.times(_LONGEST_BRIDGE), "a longer hole ends a series")
        result.is_timed, result.inserts_rows = True, bool(holes)
    elif is_regular:
        limit = float(f"{1.4 * np.median(distances):.2g}")
        if distances.max() > limit:
            gap = spacing.number(limit) if first.kind == "number" else spacing.duration(limit)
            sequence.set("max_gap", gap, "the steps vary, so a hole ends a series")
        result.is_timed = True
    else:
        sequence.set("irregular", True, "the rows are events, at any time")
        if is_time and not timeline.is_composite:
            span = np.ptp(timeline.moments) / spacing.DAY
            result.sum_every = "1d" if span > 14 else "1h" if span > 0.5 else "1m"
    sequence.remarks["order_by"] = remark


def _order_key(guess: Guess) -> Any:
    spelling = {} if guess.is_kept else {k: v for k, v in guess.settings.items() if k == "format"}
    settings = guess.order_settings or spelling
    return {"column": guess.column, **settings} if settings else guess.column


def _repeat_alike(timeline: OrderedRows, keys: list[Guess]) -> bool:
    """Whether each time has equally many rows, as copies or unnamed series have, but no events."""
    _, counts = np.unique(_codes(keys, timeline.ranks), return_counts=True)
    return bool(np.median(counts) > 1 and (counts == np.median(counts)).mean() > 0.9)


def _orders(guesses: Sequence[Guess]) -> Iterator[list[Guess]]:
    """The candidates for `order_by`, likeliest first."""
    ordered = [guess for guess in guesses if guess.order is not None]
    clock = [guess for guess in ordered if guess.kind == "clock"][:1]
    parts = [guess for part in _CALENDAR for guess in ordered if _calendar_part(guess) == part]
    if {"month", "day"} <= set(map(_calendar_part, parts)):  # 1 January may lie in week 52
        parts = [guess for guess in parts if _calendar_part(guess) != "week"]
    hours = [guess for guess in parts if _calendar_part(guess) in _CALENDAR[5:]]
    times = [guess for guess in ordered if guess.kind == "time"]
    for guess in sorted(times, key=lambda guess: not np.ptp(np.asarray(guess.order) % spacing.DAY)):
        yield _refined([guess], clock or hours)
    if parts and _calendar_part(parts[0]) == "year":
        yield _refined(parts[:1], [*parts[1:], *clock])
    named = [
        guess
        for guess in ordered
        if guess.numbers and (_TIME_WORDS | _STEP_WORDS) & set(words_of(guess.column))
    ]
    yield from ([guess] for guess in sorted(named, key=lambda g: not _are_integers(g)))
    if parts and _calendar_part(parts[0]) != "year":
        yield _refined(parts[:1], [*parts[1:], *clock])
    yield from [clock] * len(clock)


def _refined(order: list[Guess], finer: Sequence[Guess]) -> list[Guess]:
    """`order` with `finer`, up to the last that tells more moments apart.

    Those before it stay even if they tell nothing, as a month does in a head of a few days.
    """
    refined = order
    for count, guess in enumerate(finer, 1):
        if not _is_constant_within(guess, _codes(refined)):
            refined = [*order, *finer[:count]]
    return refined


def _calendar_part(guess: Guess) -> str | None:
    """The part of a date that a column holds, by its name; or a year, by its values."""
    if guess.order is None or guess.kind in ("time", "clock"):
        return None
    if guess.numbers and not _are_integers(guess):
        return None
    words = [word for word in words_of(guess.column) if word not in ("id", "no", "num", "number")]
    if words[1:] == [] and words and words[0] in _CALENDAR:
        return words[0]
    is_year = guess.order.min() >= 1700 and guess.order.max() <= 2100 and guess.distinct > 2
    return "year" if is_year and ("year" in words or _is_counter(guess)) else None


def _are_integers(guess: Guess) -> bool:
    return bool(guess.numbers and guess.numbers.are_integers)


def _is_counter(guess: Guess) -> bool:
    if guess.order is None or not _are_integers(guess) or _is_named(guess):
        return False
    return _FEWEST_STEPS < guess.distinct == np.ptp(guess.order) + 1


def _episode_flags(guesses: Sequence[Guess]) -> dict[str, Any]:
    flags = [
        guess.column
        for guess in guesses
        if guess.keys is not None
        and (guess.kind == "flag" or guess.kind == "number" and not guess.settings)
        and _codes([guess]).max() == 1
    ]
    if starts := [name for name in flags if _START_WORDS & set(words_of(name))]:
        return {"starts_when": starts[0]}
    ends = [name for name in flags if _END_WORDS & set(words_of(name)[-1:])]
    return {"ends_when": ends} if ends else {}


def _codes(guesses: Sequence[Guess], within: Any = 0) -> np.ndarray:
    """A number for each row's values, counting up in the order that they appear."""
    codes = within
    for guess in guesses:
        keys: pa.Array = guess.keys
        both = codes * len(keys) + keys.dictionary_encode().indices.to_numpy().astype(np.int64)
        codes = pa.array(both).dictionary_encode().indices.to_numpy().astype(np.int64)
    return np.asarray(codes)


def _is_constant_within(guess: Guess, groups: np.ndarray) -> bool:
    return bool(_codes([guess], groups).max() + 1 == len(pa.array(groups).unique()))


def _is_episode(guess: Guess) -> bool:
    return bool(EPISODE_WORDS & set(words_of(guess.column)))


def _is_named(guess: Guess) -> bool:
    words = [w for w in words_of(guess.column) if w not in ("name", "no", "nbr", "number", "index")]
    is_entity = bool(ENTITY_WORDS & set(words[-1:]))
    return is_entity or is_named_as_identifier(guess.column)


def _may_name_series(guess: Guess) -> bool:
    if guess.keys is None or guess.kind not in ("category", "number", "flag"):
        return False
    is_long = 1 < len(guess.keys.unique()) <= len(guess.keys) / _FEWEST_STEPS
    return is_long and not _calendar_part(guess)


def _preference(guess: Guess) -> tuple[bool, ...]:
    """Ranks columns that tell the same series apart, such as a store's number and its size."""
    return (
        not _is_named(guess),
        not guess.column,
        guess.kind != "category",
        not _are_integers(guess),
    )


def _is_grouped(guess: Guess) -> bool:
    """Whether equal values stand together."""
    return bool((np.diff(_codes([guess])) >= 0).all())
