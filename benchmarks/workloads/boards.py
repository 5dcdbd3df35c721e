"""Chess boards in FEN, from the opening to the endgame: plausible, though not always legal."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.workloads.text import POOL_SIZE

_ARMY = "pppppppprnbqbnrk"  # the king is placed last, so that nothing takes its square
_HOMES = (*range(8, 16), 0, 1, 2, 3, 5, 6, 7, 4)
_INTRUDERS = "PPNBQ"
_HALF = 32
_SAME_PHASE = POOL_SIZE // 16


def boards(first: np.ndarray, second: np.ndarray) -> pa.Array:
    """One of 2^28 boards for each pair of 16-bit numbers: two halves from one phase of a game."""
    black, white = _halves()
    partner = first - first % _SAME_PHASE + second % _SAME_PHASE
    return pc.binary_join_element_wise(black.take(first), white.take(partner), "/")


@functools.cache
def _halves() -> tuple[pa.Array, pa.Array]:
    random = np.random.default_rng(0)
    black, white = _black_halves(random), _black_halves(random)[:, ::-1]
    return _spell(black), pc.ascii_swapcase(_spell(white))


def _black_halves(random: np.random.Generator) -> np.ndarray:
    """`[POOL_SIZE, 4, 8]` characters. Later ones have fewer pieces, and fewer of them at home."""
    phase = np.linspace(0, 1, POOL_SIZE)
    squares = np.full((POOL_SIZE, _HALF), ord("1"), np.uint8)

    def place(piece: str, is_there: np.ndarray, square: np.ndarray) -> None:
        squares[is_there, square[is_there]] = ord(piece)

    for piece in _INTRUDERS:
        place(piece, random.random(POOL_SIZE) < 0.15, random.integers(16, _HALF, POOL_SIZE))
    for piece, home in zip(_ARMY, _HOMES, strict=True):
        advanced = home + 8 * random.integers(1, 3, POOL_SIZE)
        away = advanced if piece == "p" else random.integers(0, _HALF, POOL_SIZE)
        has_moved = random.random(POOL_SIZE) < 0.2 + 0.7 * phase
        survives = (random.random(POOL_SIZE) > 0.75 * phase) | (piece == "k")
        place(piece, survives, np.where(has_moved, away, home))
    return squares.reshape(POOL_SIZE, 4, 8)


def _spell(halves: np.ndarray) -> pa.Array:
    ranks = [np.ascontiguousarray(halves[:, rank]).view("S8")[:, 0] for rank in range(4)]
    text = pc.binary_join_element_wise(*(pa.array(rank).cast(pa.string()) for rank in ranks), "/")
    for run in range(8, 1, -1):
        text = pc.replace_substring(text, "1" * run, str(run))
    return text
