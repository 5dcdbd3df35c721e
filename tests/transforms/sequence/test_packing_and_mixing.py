import numpy as np
import pytest

from beam_jobs.transforms.sequence import packing
from beam_jobs.transforms.sequence.mixing import Schedule


def best_fit_one_by_one(lengths, size):
    free, bins = [], {}
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        fitting = [(room, n) for n, room in enumerate(free) if room >= lengths[item]]
        bins[item] = min(fitting)[1] if fitting else len(free)
        free += [] if fitting else [size]
        free[bins[item]] -= lengths[item]
    return [bins[item] for item in range(len(lengths))]


def test_best_fit_is_the_textbook_rule():
    random = np.random.default_rng(0)
    for size in random.integers(1, 40, 100):
        lengths = random.integers(1, size + 1, random.integers(0, 60))
        assert packing.best_fit(lengths, size).tolist() == best_fit_one_by_one(lengths, size)


def test_exact_fit_overfills_no_bin():
    random = np.random.default_rng(0)
    for size in random.integers(1, 40, 200).tolist():
        lengths = random.integers(1, random.integers(1, size + 1) + 1, random.integers(1, 60))
        sums = np.bincount(packing.exact_fit(lengths, size), lengths)
        assert 0 < sums.min() <= sums.max() <= size


def test_examples_of_which_none_is_short_still_fill_their_samples():
    lengths = 100 + np.random.default_rng(0).gamma(4, 30, 1500).astype(int)
    by_best_fit = packing.best_fit(lengths, 1024).max() + 1
    count = packing.count_samples(lengths, 1024, "best_fit")
    assert lengths.sum() / 1024 / by_best_fit < 0.98 < lengths.sum() / 1024 / count


@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_keeps_to_its_shares_through_any_changes(seed):
    random, count = np.random.default_rng(seed), 600
    parts = int(random.integers(1, 7))
    weights = {}
    for start in [0, *random.integers(1, count, random.choice([0, 2, 100]))]:
        weights[int(start)] = random.choice([0, 0.01, 1, 1, 3, 20], parts)
        weights[int(start)][random.integers(parts)] += 1
    found, numbers = Schedule(weights).at(np.arange(count))

    own = np.array([weights[max(s for s in weights if s <= place)] for place in range(count)])
    shares = (own / own.sum(axis=1, keepdims=True)).cumsum(axis=0)
    drawn = (found[:, None] == np.arange(parts)).cumsum(axis=0)
    assert np.abs(drawn - shares).max() <= max(parts / 2, 1)
    assert own[np.arange(count), found].all()
    assert (numbers == drawn[np.arange(count), found] - 1).all()

    some = random.integers(0, count, 20)
    assert np.array_equal(Schedule(weights).at(some), (found[some], numbers[some]))
    last = max(weights) or count
    earlier = {start: each for start, each in weights.items() if start < last}
    assert (Schedule(earlier).at(np.arange(last))[0] == found[:last]).all()


@pytest.mark.parametrize(
    "weights", [[100, *[1] * 8], [67, 15, 4.5, 4.5, 4.5, 2.5, 2], [np.pi, np.e, 0, 0.1, 0.1, 0.003]]
)
def test_no_part_strays_by_a_whole_element_however_many_there_are(weights):
    count, shares = 5000, np.array(weights) / sum(weights)
    for first in (0, 10**12):
        places = np.arange(first, first + count)
        found, numbers = Schedule({0: weights}).at(places)
        for part in np.flatnonzero(shares):
            own = found == part
            assert (np.diff(numbers[own]) == 1).all()
            drawn = numbers[own][0] + own.cumsum()
            assert np.abs(drawn - (places + 1) * shares[part]).max() < 1
        assert np.array_equal(Schedule({0: weights}).at(places[::499])[0], found[::499])
