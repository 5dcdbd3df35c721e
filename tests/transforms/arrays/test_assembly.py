import itertools

import numpy as np
import pytest

from beam_jobs.transforms.arrays.assembly import OVERRUN_BYTES, Assembly


@pytest.mark.parametrize("seed", range(40))
def test_any_slice_equals_a_copy_part_by_part(seed):
    random = np.random.default_rng(seed)
    count, width, size = random.integers(1, 40), random.integers(1, 30), random.choice([1, 3, 700])
    source = random.random((200 + OVERRUN_BYTES // (8 * size), size))
    expected, parts = np.full((count, width, size), -1.0), []
    cut_share, kept_share = random.choice([0, 0.005, 0.3]), random.choice([1, 0.7])
    for row in range(count):
        edges = [0, *(np.flatnonzero(random.random(width - 1) < cut_share) + 1), width]
        for first, stop in itertools.pairwise(edges):
            if random.random() < kept_share:
                start = random.integers(200 - (stop - first) + 1)
                expected[row, first:stop] = source[start : start + stop - first]
                parts.append((row * width + first, stop - first, start))
    cells, lengths, starts = np.array(parts, int).reshape(-1, 3).T

    def read(own, first, length):
        return lambda some: source[(starts[own] + first)[some, None] + np.arange(length)]

    assembly = Assembly(cells, lengths, count, width)
    rows = assembly.rows(read, 8 * size, padding=-1)
    for some in (slice(0, count), slice(count // 2, count + 5), slice(0, count // 3)):
        assert np.array_equal(rows(some), expected[some])
    assert np.array_equal(assembly.is_filled(), expected[:, :, 0] >= 0)
