import hashlib
import math
from collections import Counter

import numpy as np
import pytest

from beam_jobs.transforms.sequence.permutation import Permutation, ShardMix


def by_hand(size, key, place):
    side = max(math.isqrt(size - 1) + 1, 4)
    noise = hashlib.shake_128(" ".join(map(str, (size, *key))).encode()).digest(64 * side)
    while True:
        left, right = divmod(place, side)
        for turn in range(8):
            word = noise[8 * (turn * side + right) :][:8]
            left, right = right, (left + int.from_bytes(word, "little")) % side
        if (place := left * side + right) < size:
            return place


def test_the_orders_never_change():
    """Runs are resumed across releases. These numbers must never be edited."""
    assert Permutation(10, (0, 0))(np.arange(10)).tolist() == [5, 0, 2, 4, 6, 9, 3, 8, 7, 1]
    assert Permutation(1_000_003, (42, 7))(np.arange(4)).tolist() == [
        769214,
        171064,
        899556,
        757012,
    ]
    assert Permutation(10**10, (-1, 0))(np.array([10**10 - 1])).tolist() == [5646308698]
    assert ShardMix(np.array([3, 1, 4, 2, 2]), 2, (5, 1))(np.arange(12)).tolist() == [
        3,
        2,
        1,
        0,
        6,
        9,
        5,
        7,
        4,
        8,
        11,
        10,
    ]


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 100, 101, 4097])
def test_it_is_the_permutation_that_its_description_gives(size):
    order = Permutation(size, (3, 1))(np.arange(size))
    assert sorted(order) == list(range(size))
    assert order[:20].tolist() == [by_hand(size, (3, 1), place) for place in range(min(size, 20))]


def test_small_orders_are_equally_likely():
    orders = Counter(tuple(Permutation(3, (seed, 0))(np.arange(3))) for seed in range(600))
    assert len(orders) == 6 and min(orders.values()) > 70


def test_neighbours_and_epochs_are_unrelated():
    places = np.arange(100_000)
    first, second = (Permutation(len(places), (0, epoch))(places) for epoch in (0, 1))
    for one, other in ((first, places), (first, second), (first[1:], first[:-1])):
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.015
    assert len(np.unique(np.diff(first))) > 0.7 * len(places)


@pytest.mark.parametrize("together", [1, 2, 3, 99])
def test_a_mix_finishes_some_shards_before_it_starts_the_next(together):
    lengths = np.array([40, 7, 0, 40, 33, 40, 1])
    order = ShardMix(lengths, together, (1, 0))(np.arange(lengths.sum()))
    assert sorted(order) == list(range(lengths.sum()))
    shards = np.repeat(np.arange(len(lengths)), lengths)[order]
    unfinished = [len(set(shards[: n + 1]) & set(shards[n:])) for n in range(len(order))]
    assert min(together, 2) <= max(unfinished) <= together
