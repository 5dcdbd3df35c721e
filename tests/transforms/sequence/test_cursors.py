import math
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from beam_jobs.transforms.sequence.cursors import lay_out

lengths = st.integers(1, 60)
sizes = st.integers(1, 6)
spacings = st.integers(1, 25)
ends = st.sampled_from(["pad", "drop", "wrap"])

FIRST = [[0, 5, 10, 15], [1, 6, 11, 16], [2, 7, 12, 17]]
SECOND = [[3, 8, 13, 18], [4, 9, 14, 19], [5, 10, 15, 20]]


def grid(layout):
    return layout.positions(0, layout.windows).tolist()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((21, 4, 3, 5, "pad"), [FIRST, SECOND]),
        ((21, 4, 3, 5, "drop"), [FIRST, SECOND]),
        ((21, 4, 3, 5, "wrap"), [FIRST, SECOND]),
        ((20, 4, 3, 5, "wrap"), [FIRST, [*SECOND[:2], [5, 10, 15, 0]]]),
        ((7, 2, 3, None, "pad"), [[[0, 4], [1, 5], [2, 6]], [[3, -1], [-1, -1], [-1, -1]]]),
        ((7, 2, 3, None, "drop"), [[[0, 3], [1, 4], [2, 5]]]),
        ((5, 2, 3, 3, "drop"), []),
        ((0, 2, 3, None, "wrap"), []),
    ],
)
def test_worked_examples(arguments, expected):
    assert grid(lay_out(*arguments)) == expected


@settings(max_examples=40)
@given(lengths, sizes, sizes, spacings, st.none() | st.integers(1, 12))
def test_wrap_equals_live_tf_data(length, batch, depth, spacing, count):
    layout = lay_out(length, batch, depth, spacing, "wrap", count)
    endless = tf.data.Dataset.range(length).repeat()
    live = tf.data.Dataset.zip(tuple(endless.skip(b * spacing) for b in range(batch))).batch(depth)
    expected = [np.stack(lanes, 1).tolist() for lanes in live.take(layout.windows)]
    assert grid(layout) == expected
    assert count in (None, layout.windows)


@settings(max_examples=25)
@given(lengths, sizes, sizes, st.integers(1, 8))
def test_drop_equals_keras_timeseries(length, batch, depth, spacing):
    assume(spacing < length and (batch - 1) * spacing < length)
    windows = keras.utils.timeseries_dataset_from_array(
        np.arange(length), None, sequence_length=batch, sampling_rate=spacing, batch_size=depth
    )
    whole = [window.tolist() for window in windows.as_numpy_iterator() if len(window) == depth]
    assert grid(lay_out(length, batch, depth, spacing, "drop")) == whole


@given(lengths, sizes, sizes, st.none() | spacings, st.booleans())
def test_pad_loses_no_row(length, batch, depth, spacing, aligned):
    cells = np.array(grid(lay_out(length, batch, depth, spacing, aligned=aligned)))
    assert set(cells.ravel()) - {-1} == set(range(length))
    assert (cells[-1] >= 0).any()
    if spacing is None:
        assert (cells >= 0).sum() == length


@given(lengths, sizes, sizes)
def test_one_full_period_of_wrap_holds_each_row_equally_often(length, batch, depth):
    layout = lay_out(length, batch, depth, None, "wrap", length // math.gcd(length, depth))
    assert len(set(Counter(np.ravel(grid(layout))).values())) == 1


@settings(max_examples=400)
@given(lengths, sizes, sizes, st.none() | spacings, ends, st.none() | st.integers(1, 9))
def test_the_counts_are_those_of_the_grid(length, batch, depth, spacing, end, count):
    layout = lay_out(length, batch, depth, spacing, end, count)
    cells = layout.positions(0, layout.windows).reshape(-1, batch)
    held = Counter(cells[cells >= 0].tolist())
    assert layout.dropped == length - len(held)
    assert layout.repeated == held.total() - len(held)
    assert layout.padding == (cells < 0).sum()
    assert layout.times_held(np.arange(length)).tolist() == [held[p] for p in range(length)]
    owned = cells[np.arange(len(cells))[:, None] < layout.owned_steps()]
    assert sorted(owned) == sorted(held)


def test_positions_far_beyond_32_bits():
    layout = lay_out(10**10, 64, 32)
    assert layout.positions(layout.windows - 1, layout.windows).max() == 10**10 - 1
