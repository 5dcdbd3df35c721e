"""Which split each row belongs to, as the split's number."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np


def by_hash(hashes: np.ndarray, fractions: Sequence[Fraction]) -> np.ndarray:
    """Divides the range of 64-bit hashes in the given shares."""
    bounds = [int(share * 2**63) for share in itertools.accumulate(fractions[:-1])]
    return np.searchsorted(np.array(bounds, np.uint64), hashes >> np.uint64(1), side="right")


def by_share(bounds: np.ndarray, fractions: Sequence[Fraction]) -> tuple[np.ndarray, np.ndarray]:
    """Cuts the series between `bounds` at floor(length x cumulative fraction).

    It gives the row at which each part starts, and the part's split.

    >>> [a.tolist() for a in by_share(np.array([0, 5, 15]), [Fraction(7, 10), Fraction(3, 10)])]
    [[0, 3, 5, 12], [0, 1, 0, 1]]
    """
    lengths, which = np.unique(np.diff(bounds), return_inverse=True)
    # Python's integers, because 0.29 * 100 is 28.999... and the product can pass 64 bits.
    shares = [0, *itertools.accumulate(fractions[:-1])]
    cuts = np.array([[int(length * share) for share in shares] for length in lengths.tolist()])
    starts = bounds[:-1, None] + cuts[which]
    return starts.reshape(-1), np.tile(np.arange(len(shares)), len(starts))
