"""What one process must hold to plan a job grows no faster than the data."""

import pytest

from beam_jobs.stages.order import ROUNDS, subgroups
from beam_jobs.work.run import Tuning
from cluster import plan_at_scale

LINEAR = ("read tasks", "blocks read", "blocks sorted", "shards")
SIZES = ("census, MB", "sort samples, MB", "list of blocks, MB", "manifest, MB")


def test_ten_times_the_rows_take_ten_times_the_descriptors(tmp_path_factory):
    small, _ = plan_at_scale.plan(10**8, tmp_path_factory.mktemp("small"))
    large, manifest = plan_at_scale.plan(10**9, tmp_path_factory.mktemp("large"))
    assert manifest.rows.written == manifest.ids.next == 10**9
    for name in (*LINEAR, *SIZES):
        assert large[name] / small[name] == pytest.approx(10, rel=0.1), name
    assert large["sort slices, all rounds"] <= large["blocks read"] * ROUNDS * Tuning().fan_out


def test_the_sort_of_ten_billion_rows_cuts_a_block_into_few_slices():
    ranges = 10**10 * plan_at_scale.ROW_BYTES // Tuning().block_bytes
    widths = []
    for rounds in range(ROUNDS, 0, -1):
        bounds = subgroups(0, ranges, rounds)
        widths.append(len(bounds) - 1)
        ranges = int((bounds[1:] - bounds[:-1]).max())
    assert (widths, ranges) == ([42, 42, 41], 1)
