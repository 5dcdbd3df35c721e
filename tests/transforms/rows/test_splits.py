"""Splits by time and by length, and the keys that say where series end and which stay."""

import random

import numpy as np
import pandas as pd
import pytest

from beam_jobs.blocks import Extent
from beam_jobs.transforms.rows import split

SEQUENCE = {"series_by": "key", "order_by": "t"}


@pytest.mark.parametrize("seed", range(8))
def test_all_series_are_cut_at_one_time(scan, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(split, "_SAMPLES", chance.choice([2, 5, 512]))
    spell = chance.choice([int, lambda t: 2**60 + t, lambda t: t / 7, lambda t: f"day {t:03}"])
    rows = [
        (key, spell(t))
        for key, first in zip("abc", chance.sample(range(50), 3), strict=True)
        for t in chance.choices(range(first, first + 40), k=30)
    ]
    frame = pd.DataFrame(rows, columns=["key", "t"]).assign(x=0)
    order = {"column": "t", "dtype": "string" if isinstance(rows[0][1], str) else None}
    found = scan(
        frame,
        sequence={"series_by": "key", "order_by": order, "irregular": True},
        split={"by": "time", "fractions": {"train": 0.61, "eval": 0.29, "test": 0.1, "none": 0}},
        block_rows=25,
    )
    times = sorted(t for _, t in rows)
    expected = [sum(rows[n][1] >= times[place] for place in (54, 81)) for n in found["id"]]
    assert found["split"] == expected


def test_a_shop_does_not_train_on_days_after_another_s_evaluation(scan):
    data = {"key": "a" * 10 + "b" * 10, "t": [*range(10), *range(5, 15)], "x": range(20)}
    rule = {"by": "time", "fractions": {"train": 0.8, "eval": 0.2}}
    found = scan(data, sequence=SEQUENCE, split=rule)
    assert found["x"][16:] == [16, 17, 18, 19] and found["split"] == [0] * 16 + [1] * 4
    assert found.streams.extents == (Extent(0, 2, 0, 10), Extent(1, 1, 11, 14))
    assert scan(data, sequence=SEQUENCE, split=rule | {"per_series": True})["x"][16:] == [
        8,
        9,
        18,
        19,
    ]


def test_fractions_cut_as_exact_decimals(scan):
    assert int(100 * 0.29) == 28
    rule = {"by": "time", "fractions": {"train": 0.29, "eval": 0.71}}
    for sequence in ({}, {"order_by": "x"}):
        found = scan({"x": range(100)}, sequence=sequence, split=rule, block_rows=60)
        assert found["split"].count(0) == 29


def test_a_short_key_fills_the_last_split_first(scan):
    data = {"key": "aaaaaaabbbc", "t": [*range(7), 0, 1, 2, 0], "x": range(11)}
    found = scan(data, sequence=SEQUENCE, split={"by": "time", "last": {"eval": 3, "test": 2}})
    by_split = found.rows.groupby("split")["x"].agg(list).tolist()
    assert by_split == [[0, 1], [2, 3, 4, 7], [5, 6, 8, 9, 10]]


def test_keys_with_too_few_rows_are_left_out(scan, save):
    paths = {
        "train": save({"key": "aabccc", "x": range(6)}),
        "eval": save({"key": "ab", "x": "67"}),
    }
    found = scan(paths, sequence={"series_by": "key", "min_rows": 3}, samples={"context": 1})
    assert (found["x"], found["series_id"]) == ([0, 1, 3, 4, 5, 6], [0, 0, 1, 1, 1, 0])
    assert found.streams.counts == {"filtered": 2}


def test_a_series_ends_where_any_flag_is_true(scan):
    flags = np.eye(10, dtype=int)
    data = {"x": range(10), "terminals": flags[3] + flags[9], "timeouts": flags[6]}
    sequence = {"ends_when": ["terminals", "timeouts"]}
    found = scan(data, sequence=sequence, samples={"context": 1})
    assert found["segment"] == found["series_id"] == [0] * 4 + [1] * 3 + [2] * 3
    assert scan(data, sequence=sequence | {"min_rows": 4})["x"] == [0, 1, 2, 3]
