import re

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_jobs
from beam_jobs.transforms.encodings import positional_graph
from beam_jobs.transforms.encodings.grammar import Grammar, find_bad
from beam_jobs.transforms.encodings.positional import Positional, distinct_rows
from beam_jobs.transforms.encodings.specs import MISSING_TEXT

AB = (("a", 1), ("b", 2))
GRAMMARS = [
    Grammar(AB, 10, 100),
    Grammar(AB, 1200, 3, skips="numbers"),
    Grammar((("1", 0), ("a", 1), ("b", 1)), 5, 2, skips="none", stop="/"),
    Grammar(AB, 4, 3, row_separator="/", row_width=2, stop=" "),
    Grammar((("a", 0), ("é", 1), ("♞", 2), ("😀", 3)), 12, 4, skips="numbers", stop="§"),
    Grammar((("a", 0), ("♞", 1)), 4, 2, row_separator="é", row_width=2),
    Grammar(((" ", 0), ("a", 1), ("\0", 2)), 6, 3, skips="none"),
]
PIECES = [*(c.encode() for c in "aaab01129/ é♞😀§x\0\n"), b"\xff", b"\xe2\x99", b"ab", b"a1/2"]
strings = st.lists(st.sampled_from(PIECES), max_size=7).map(b"".join)


def oracle(grammar, value):
    """The channel at each position, or None for a bad string."""
    if grammar.stop:
        value = value.split(grammar.stop.encode())[0]
    text, letters, board = value.decode(errors="replace"), dict(grammar.channels), []
    token = {"digits": "[0-9]|.", "numbers": "[0-9]+|.", "none": "."}[grammar.skips]
    for row in text.split(grammar.row_separator) if grammar.row_separator else [text]:
        cells = []
        for part in re.findall(token, row, re.DOTALL):
            if part in letters:
                cells.append(letters[part])
            elif grammar.skips != "none" and part[0] in "0123456789":
                cells += [grammar.depth] * min(int(part), 2000)
            else:
                return None
        if grammar.row_width and len(cells) != grammar.row_width:
            return None
        board += cells
    if len(board) > grammar.positions or (grammar.row_width and len(board) < grammar.positions):
        return None
    return board + [grammar.depth] * (grammar.positions - len(board))


def encode_condensed(grammar, values, encode):
    condensed, places = Positional(grammar=grammar).condense(pa.array(values, pa.large_binary()))
    boards = encode(tf.constant(condensed.to_pylist())).numpy()
    if places is not None:
        boards = boards.reshape(-1, grammar.row_width)[places].reshape(len(values), -1)
    return boards.tolist()


@pytest.mark.parametrize("longest", ["a\0b♞2", "a\0b♞♞1", "00000000006"])
def test_many_boards_are_encoded_by_their_distinct_rows(longest):
    channels = (("\0", 0), ("a", 1), ("b", 2), ("♞", 3))
    grammar = Grammar(channels, 18, 4, row_separator="/", row_width=6)
    rows = ["6", "a5", "5a", "\0\0004", "aabbab", "1♞♞3", longest]
    picks = np.random.default_rng(0).integers(len(rows), size=(20_000, 3))
    values = ["/".join(rows[pick] for pick in board).encode() for board in picks]
    found = encode_condensed(
        grammar, values, lambda t: positional_graph.encode(t, grammar, "", True)
    )
    assert found == [oracle(grammar, value) for value in values]


def test_rows_that_share_a_hash_stay_apart():
    letters = np.random.default_rng(0).choice(list(b"\0abcde"), (100_000, 8)).astype(np.uint8)
    rows = [bytes(8), *map(bytes, letters[1:])]
    text, places = distinct_rows(np.frombuffer(b"/".join(rows), np.uint8), b"/", 4)
    distinct = text.split(b"/")
    assert [distinct[place] for place in places.flat] == rows
    assert len(distinct) < len(set(rows)) + 4


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_graph_validator_and_explanation_agree_with_a_plain_loop(grammar):
    def trace(is_trusted):
        encode = tf.function(
            lambda t: positional_graph.encode(t, grammar, "", is_trusted), autograph=False
        )
        return encode.get_concrete_function(tf.TensorSpec([None], tf.string))

    one = tf.function(lambda t: positional_graph.encode_one(t, grammar), autograph=False)

    encode, trusting = trace(False), trace(True)

    @settings(max_examples=90)
    @given(st.lists(strings, max_size=8))
    def check(values):
        expected = [oracle(grammar, value) for value in values]
        is_bad = [board is None for board in expected]
        assert find_bad(grammar, pa.array(values, pa.large_binary())).tolist() == is_bad
        assert [grammar.explain(value) is not None for value in values] == is_bad
        good = [value for value, board in zip(values, expected, strict=True) if board]
        boards = encode(tf.constant([*good, MISSING_TEXT, *good])).numpy().tolist()
        found = [board for board in expected if board]
        assert boards == [*found, [grammar.depth] * grammar.positions, *found]
        assert trusting(tf.constant([*good, MISSING_TEXT, *good])).numpy().tolist() == boards
        if good:
            assert encode_condensed(grammar, good, trusting) == found
        for bad in set(values) - set(good):
            with pytest.raises(tf.errors.InvalidArgumentError, match="a string must"):
                encode(tf.constant([*good, bad, *good]))
            with pytest.raises(tf.errors.InvalidArgumentError, match="a string must"):
                one(tf.constant(bad))
        assert [one(tf.constant(value)).numpy().tolist() for value in good] == found

    check()


def test_the_public_encoder_eagerly_and_in_a_map():
    def encode(strings):
        return beam_jobs.positional(strings, alphabet={"a": 1, "b": 2}, positions=10, depth=100)

    assert np.flatnonzero(encode("a1b2b")).tolist() == [1, 202, 502]
    assert encode(np.array([["a", "b", ""]] * 2)).shape == (2, 3, 10, 100)
    assert encode([]).shape == (0, 10, 100)
    mapped = tf.data.Dataset.from_tensor_slices(["a1b2b", "9a", "ac"]).batch(2).map(encode)
    assert mapped.element_spec == tf.TensorSpec([None, 10, 100], tf.float32)
    batches = iter(mapped)
    assert np.flatnonzero(next(batches)).tolist() == [1, 202, 502, 1901]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"only the letters \W+ab.*\[ac\]"):
        next(batches)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"depth": 1}, "depth 1 has no room for channel 1"),
        ({"positions": 0}, "positional: positions: "),
        ({"shape": [5]}, "holds 5 values"),
        ({"strings": [1]}, "must be text, not int32"),
    ],
)
def test_the_public_encoder_names_a_wrong_argument(keys, message):
    with pytest.raises(beam_jobs.JobError, match=message):
        beam_jobs.positional(**{"strings": "a", "alphabet": "ab", "positions": 2} | keys)


FEN = Grammar(tuple(zip("PNBRQKpnbrqk", range(12), strict=True)), 64, 12, "digits", "/", 8, " ")


def test_a_fen_sets_only_its_pieces():
    (board,) = positional_graph.encode(tf.constant(["k7/8/8/8/8/8/8/6QK b - - 0 1"]), FEN)
    assert np.flatnonzero(board < 12).tolist() == [0, 62, 63]


@pytest.mark.parametrize(
    "fen",
    [
        "k6/8/8/8/8/8/8/6QK",
        "k8/7/8/8/8/8/8/6QK",
        "8/8/8/8/8/8/8",
        "8/8/8/8/8/8/8/8/",
        "88/8/8/8/8/8/8",
        "",
    ],
)
def test_the_error_shows_the_feature_and_the_string(fen):
    assert find_bad(FEN, pa.array([fen]))[0]
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"board: .*\[{fen}\]"):
        positional_graph.encode(tf.constant(["8/8/8/8/8/8/8/8", fen]), FEN, "board")


def test_an_empty_batch():
    assert positional_graph.encode(tf.constant([], tf.string), FEN).shape == (0, 64)
