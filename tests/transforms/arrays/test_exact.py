"""Exact order keys, and the two ways in which a board is checked."""

import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs.transforms.arrays import exact
from beam_jobs.transforms.encodings.grammar import Grammar, find_bad
from beam_jobs.transforms.rows.grid import Grid

INT64 = st.integers(-(2**63), 2**63 - 1)


@given(st.lists(INT64, min_size=1))
def test_a_pair_sums_to_its_integer(numbers):
    pairs = exact.from_integers(np.array(numbers))
    assert [int(nearest) + int(left) for nearest, left in pairs] == numbers


@given(INT64)
def test_an_integer_has_one_pair_however_it_is_spelled(number):
    pairs = exact.from_text(pa.array([str(number), f"{number}.000", "0.5"]))
    assert pairs[:2].tolist() == exact.from_integers(np.array([number] * 2)).tolist()


@given(st.integers(-(10**24), 10**24), st.integers(1, 1000), st.integers(0, 9))
def test_neighbouring_decimals_keep_their_order(digits, step, places):
    text = [format(Decimal(n).scaleb(-places), "f") for n in (digits, digits + step)]
    smaller, larger = exact.from_text(pa.array(text)).tolist()
    assert smaller < larger


def test_what_is_no_finite_number_becomes_nan():
    assert np.isnan(exact.from_text(pa.array(["0x10", "inf", "1e999", "", None]))[:, 0]).all()


def test_steps_are_counted_within_rounding_and_between_large_integers():
    for texts, unit in ((["0.7", "0.9", "1.01"], 0.1), ([str(2**62 + n) for n in (1, 7, 11)], 3)):
        pairs = exact.from_text(pa.array(texts))
        counts, is_whole = Grid(Fraction(str(unit)), "").count_between(pairs)
        assert (counts[0], is_whole.tolist()) == (2, [True, False])


@pytest.mark.parametrize("skips", ["digits", "numbers", "none"])
@pytest.mark.parametrize("stop", [None, " "])
def test_long_and_short_arrays_agree_with_the_explanation(skips, stop):
    grammar = Grammar((("a", 0), ("]", 1)), 6, 2, skips, "/", 3, stop)
    chance = random.Random(0)
    rows = ["aaa", "a]a", "3", "a2", "012", "1a1", "aa", "4", "30", "", "a\na", "aéa"]
    tails = ["", "", "", " ", " w/3\n", "\n", "/"]
    values = [
        (
            "/".join(chance.choices(rows, k=chance.choice([1, 2, 2, 2, 3]))) + chance.choice(tails)
        ).encode()
        for _ in range(20_000)
    ]
    expected = [grammar.explain(value) is not None for value in values]
    assert 50 < expected.count(False) < 19_000
    assert find_bad(grammar, pa.array([*values, None])).tolist() == [*expected, False]
    assert find_bad(grammar, pa.array(values[:999])).tolist() == expected[:999]
