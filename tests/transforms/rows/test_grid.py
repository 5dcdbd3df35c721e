"""Aligned steps tile the time line in any zone, across its clock changes."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from beam_jobs.config.scalars import parse_step
from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.rows.grid import Grid

CHANGES = {
    "America/New_York": ["2023-03-12 07:00", "2023-11-05 06:00"],
    "Europe/Berlin": ["2023-03-26 01:00", "2023-10-29 01:00", "1969-12-31 23:00"],
    "America/Sao_Paulo": ["2018-11-04 03:00", "2019-02-17 02:00"],
    "America/Havana": ["2023-11-05 05:00"],
    "Asia/Kathmandu": ["2024-01-31 18:15"],
}


@pytest.mark.parametrize("every", ["15m", "1h", "90m", "2h", "6h", "1d", "2d", "1bd", "2w", "2mo"])
def test_each_time_lies_in_its_step(every):
    amount, unit = parse_step(every)
    for zone, changes in CHANGES.items():
        grid = Grid(Fraction(amount), unit, zone, is_aligned=True)
        around = np.arange(-300, 300) * np.timedelta64(10, "m")
        moments = (np.array(changes, "M8[us]")[:, None] + around).ravel().view(np.int64)
        numbers = grid.numbers(exact.from_integers(moments))
        starts, stops = (grid.starts(numbers + n) for n in (0, 1))
        assert ((starts[:, 0] <= moments) & (moments < stops[:, 0])).all(), zone
        assert (grid.numbers(starts) == numbers).all(), zone
        assert (grid.numbers(stops) == numbers + 1).all(), zone
        if unit != "us":
            local = pd.to_datetime(starts[:, 0].astype(np.int64), unit="us", utc=True).tz_convert(
                zone
            )
            assert (local.date != (local - pd.Timedelta(1, "us")).date).all(), zone
