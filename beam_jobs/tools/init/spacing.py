"""How the rows of a series are spaced in time: their grid, and their time zone."""

import datetime
import zoneinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.transforms.arrays import zones

SECOND = 10**6
DAY = 86_400 * SECOND

_UNITS = {"h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
_OFFSET = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>(?:\d\d)?)$"
_TIMES_COMPARED = 100
# Many zones share their clocks. These are tried first, since most people would name them.
_LIKELY_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Sao_Paulo", "Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow"),
    *("Asia/Kolkata", "Asia/Shanghai", "Asia/Tokyo", "Australia/Sydney", "Pacific/Auckland"),
)


class Spacing(NamedTuple):
    """A step of which every distance between neighbouring rows is a multiple."""

    step: float
    unit: str  # of `sequence.every`; empty for numbers
    counts: np.ndarray  # how many steps each distance is

    def times(self, factor: int) -> str | float:
        """That many steps, as `every` and `max_gap` take them."""
        size = self.step * factor
        if self.unit == "us":
            return duration(size)
        if self.unit == "mo" and size in (3, 12):
            return "1q" if size == 3 else "1y"
        return f"{size:.0f}{self.unit}" if self.unit else number(size)


def number(value: float) -> float:
    return int(value) if value == int(value) else float(f"{value:.6g}")


def duration(micros: float) -> str:
    """
    >>> duration(5400e6), duration(1500)
    ('90m', '1500us')
    """
    whole = round(micros)
    return next(f"{whole // size}{unit}" for unit, size in _UNITS.items() if not whole % size)


def usual_steps(distances: np.ndarray) -> int:
    """How many distances are within a tenth of the median of those that are not 0."""
    moves = distances[distances > 0]
    median = np.median(moves[:: len(moves) // 10_000 + 1]) if len(moves) else 0
    return int((np.abs(moves - median) <= median / 10).sum())


def number_grid(distances: np.ndarray) -> Spacing | None:
    step = float(f"{_commonest(distances):.9g}")
    counts = distances / step
    fits = np.allclose(counts, counts.round(), rtol=0, atol=1e-6) and number(step) == step
    return Spacing(step, "", counts.round()) if fits else None


def time_grid(before: np.ndarray, after: np.ndarray, zone: str | None) -> Spacing | None:
    """The grid that pairs of neighbouring times lie on, if there is one.

    Steps of a day or more are those of the local clock.
    """
    local = np.array([_local(before, zone), _local(after, zone)])
    months, days = local.astype("M8[M]"), local.astype("M8[D]")
    # The last day of a month, or its first Friday, moves within the month by less than a week.
    drift = np.abs(np.diff(local - months, axis=0))
    if (drift < np.timedelta64(7, "D")).all() and (months[0] < months[1]).all():
        return _grid((months[1] - months[0]).astype(int), "mo")
    if (np.diff(local - days, axis=0).astype(int) != 0).any():
        grid = _grid(after - before, "us")
        return grid if grid and (grid.step < DAY or not zone) else None
    grid = _grid((days[1] - days[0]).astype(int), "d")
    if grid and grid.step == 1 and np.is_busday(days).all() and (grid.counts == 3).any():
        return Spacing(1, "bd", np.busday_count(*days))
    return Spacing(grid.step // 7, "w", grid.counts) if grid and not grid.step % 7 else grid


def _grid(distances: np.ndarray, unit: str) -> Spacing | None:
    step = _commonest(distances)
    return None if not step or (distances % step).any() else Spacing(step, unit, distances // step)


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item()


def _local(micros: np.ndarray, zone: str | None) -> np.ndarray:
    return (zones.to_local(micros, zone) if zone else micros).astype("M8[us]")


def find_zone(cells: pa.Array, micros: pa.Array) -> str | None:
    """A zone that has these times' offsets: None if they have none, and UTC if no zone fits."""
    if pa.types.is_timestamp(cells.type):
        if cells.type.tz in (None, "UTC") or "/" in cells.type.tz:
            return None if cells.type.tz == "UTC" else cells.type.tz
        cells = pc.strftime(cells, "%H:%M%z")
    if not pa.types.is_string(cells.type) and not pa.types.is_large_string(cells.type):
        return None
    order = pc.sort_indices(micros)[: len(micros) - micros.null_count].to_numpy()
    picks = order[np.linspace(0, len(order) - 1, _TIMES_COMPARED).astype(int)]
    found = pc.extract_regex(cells.take(picks), _OFFSET).to_pylist()
    offsets = {
        moment // SECOND: int(f"{at['sign']}1") * (60 * int(at["hours"]) + int(at["minutes"] or 0))
        for moment, at in zip(micros.take(picks).to_pylist(), found, strict=True)
        if at
    }
    if not any(offsets.values()):
        return None

    def fits(name: str) -> bool:
        zone = zoneinfo.ZoneInfo(name)
        return all(
            datetime.datetime.fromtimestamp(second, zone).utcoffset()
            == datetime.timedelta(minutes=minutes)
            for second, minutes in offsets.items()
        )

    names = sorted(name for name in zoneinfo.available_timezones() if "/" in name)
    return next(filter(fits, [*_LIKELY_ZONES, *names]), "UTC")
