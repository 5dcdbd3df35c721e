"""Ordering, ranges, moments, splits and hashes, each against plain Python."""

import doctest
import importlib
import statistics
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs.transforms.arrays import hashing, ranges
from beam_jobs.transforms.encodings import moments
from beam_jobs.transforms.rows import split
from beam_jobs.transforms.sequence import ordering

int64s = st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2)
keys = st.tuples(st.binary(max_size=2), st.floats(allow_nan=False) | st.just(1.0), int64s, int64s)


def as_table(rows):
    types = (pa.large_binary(), pa.float64(), pa.int64(), pa.int64())
    return pa.table({str(n): pa.array([row[n] for row in rows], t) for n, t in enumerate(types)})


@given(st.lists(keys, min_size=1, max_size=30))
def test_rows_compare_as_tuples_do(rows):
    codes = ordering.order_codes(as_table(rows))
    assert [rows[n] for n in np.argsort(codes)] == sorted(rows)
    assert ordering.is_sorted(as_table(rows)) == (rows == sorted(rows))


@given(st.lists(st.integers(0, 30), min_size=1))
def test_cover_is_tight_and_finds_each_value(values):
    starts, stops, found = ranges.cover(np.array(values))
    covered = [value for bounds in zip(starts, stops, strict=True) for value in range(*bounds)]
    assert covered == sorted(set(values))
    assert [covered[index] for index in found] == values


@pytest.mark.parametrize("offset", [0.0, 1e9, -1e15, 2**62, -(2**63) + 100])
@given(st.lists(st.lists(st.none() | st.integers(0, 99), min_size=1), min_size=1, max_size=5))
def test_moments_merge_exactly_on_large_values_with_a_small_spread(offset, parts):
    flat = [value for part in parts for value in part]
    values = np.array([[offset + (value or 0) for value in flat]])
    starts = np.cumsum([0, *map(len, parts[:-1])])
    merged = moments.measure(values, np.array([[v is None for v in flat]]), starts).pool()[0]
    present = [value for part in parts for value in part if value is not None]
    assert merged.count[0] == len(present)
    if present:
        assert merged.low[0] == offset + min(present)
        assert merged.mean_above_low[0] == pytest.approx(statistics.mean(present) - min(present))
        assert merged.deviation[0] == pytest.approx(statistics.pstdev(present), abs=1e-9)


def test_moments_of_the_whole_int64_range():
    found = moments.measure(np.array([[-(2**63), 2**63 - 1]]), None, np.array([0]))[0]
    assert found.deviation[0] == found.span[0] / 2 == 2.0**63


def test_hashed_splits_have_their_shares():
    shares = [Fraction("0.7"), Fraction(0), Fraction("0.3"), Fraction(0)]
    by_key = hashing.hash_keys(pa.array([f"user{n}" for n in range(20_000)], pa.large_binary()))
    for hashes in (hashing.mix(np.arange(20_000)), by_key):
        counts = np.bincount(split.by_hash(hashes, shares), minlength=4) / 20_000
        assert counts == pytest.approx([0.7, 0, 0.3, 0], abs=0.01)


def test_hashes_never_change():
    """Were they to, a row would move from eval to train between two releases."""
    assert hashing.mix(np.array([0]))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output
    hashes = hashing.hash_keys(pa.array(["EWR", "7", "7.0", "ERW"], pa.large_binary())).tolist()
    assert hashes[1] == hashes[2] and len(set(hashes)) == 3
    assert (hashes[0], hashes[1], hashing.shuffle_keys(np.array([5]), 1)[0]) == (
        7202559053049104186,
        445397942248739192,
        6221399531979976949,
    )


ROOT = Path(__file__).parents[2]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("beam_jobs", "beam_jobs/transforms")
    for path in sorted((ROOT / package).rglob("*.py"))
    if "    >>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted and not result.failed
