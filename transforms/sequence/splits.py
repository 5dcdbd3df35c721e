"""Which split each row belongs to, as the split's number."""

import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np


def by_hash(hashes: np.ndarray, fractions: Sequence[Fraction]) -> np.ndarray:
    """Divides the range of 64-bit hashes in the given shares."""
    bounds = [int(share * 2**63) for share in itertools.accumulate(fractions[:-1])]
    return np.searchsorted(np.array(bounds, np.uint64), hashes >> np.uint64(1), side="right")


def by_rank(ranks: np.ndarray, lengths: np.ndarray, fractions: Sequence[Fraction]) -> np.ndarray:
    """Cuts each series at floor(length x cumulative fraction), given each row's rank in it.

    >>> by_rank(np.arange(5), np.full(5, 5), [Fraction(7, 10), Fraction(3, 10)]).tolist()
    [0, 0, 0, 1, 1]
    """
    starts = np.flatnonzero(np.diff(lengths, prepend=-1))
    distinct, which = np.unique(lengths[starts], return_inverse=True)
    splits = np.zeros(len(ranks), np.int64)
    for share in itertools.accumulate(fractions[:-1]):
        # Python's integers, because 0.29 * 100 is 28.999... and the product can pass 64 bits.
        cuts = (distinct.astype(object) * share.numerator // share.denominator).astype(np.int64)
        splits += ranks >= np.repeat(cuts[which], np.diff(starts, append=len(lengths)))
    return splits
