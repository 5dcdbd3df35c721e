"""Lists, typed or spelled out in a cell, as a fixed number of elements for each row."""

import ast
import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.raw import Fault, Raw, Spelling, is_list
from beam_jobs.inputs.values.batch import Findings
from beam_jobs.inputs.values.cells import cells_of, is_present, lengths_of, mask, plain, without
from beam_jobs.transforms.arrays.ranges import offsets

STEPS_ADVICE = ". To make each value of a sequence a row, name the column in `input.steps`"
_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_QUOTED_LIST = rf"(?s)^\s*[\[({{]\s*(({_QUOTED})[\s,]*)+[\])}}]\s*$"
_BARE_LIST = r"""^\s*\[[^\[\]'"]*\]\s*$"""
_APART = "\0"


class Elements(NamedTuple):
    values: pa.Array  # of all rows, one after another
    counts: np.ndarray  # for each row
    sizes: list[np.ndarray]  # for each level, the length of each row's lists; -1 if they differ


def elements_of(values: pa.Array) -> Elements:
    """The elements of each row's value, at any depth. A null and an empty list both have none."""
    rows, values = len(values), plain(values)
    if not is_list(values.type):
        return Elements(values.drop_null(), is_present(values).astype(np.int64), [])
    counts = np.ones(rows, np.int64)
    sizes: list[np.ndarray] = []
    while is_list(values.type):
        if pa.types.is_fixed_size_list(values.type) and not values.null_count:
            # As in an array of images, whose every pixel would otherwise be measured.
            sizes.append(np.where(counts > 0, values.type.list_size, 0))
            counts, values = counts * values.type.list_size, plain(values.flatten())
            continue
        lengths = lengths_of(values)
        if not sizes:
            size = counts = lengths
        else:
            row = np.repeat(np.arange(rows), counts)
            size = np.zeros(rows, np.int64)
            size[row] = lengths
            size[row[lengths != size[row]]] = -1
            counts = np.bincount(row, lengths, rows).astype(np.int64)
        sizes.append(size)
        values = plain(values.flatten())
    return Elements(values, counts, sizes)


def fixed_width(elements: Elements, shape: tuple[int, ...]) -> tuple[pa.Array, np.ndarray]:
    """The elements of `shape` for each row, null where it has none; and the rows that misfit."""
    values, counts, sizes = elements
    width = math.prod(shape)
    fits = counts == width
    for level, size in enumerate(sizes):
        # Another rank is a reshape, but 3 x 4 for 4 x 3 is a mistake that would scramble values.
        fits &= size == shape[level] if len(sizes) == len(shape) else size >= 0
    if fits.all():
        return values, ~fits
    places = (np.cumsum(counts) - counts)[:, None] + np.arange(width)
    taken = values.take(pa.array(places.reshape(-1), mask=np.repeat(~fits, width)))
    return taken, ~fits & (counts > 0)


def single_values(raw: Raw, name: str, findings: Findings, why: str) -> pa.Array:
    """A column in which a list of one value, as an Example has it, is that value."""
    values = cells_of(raw, name)
    if not is_list(values.type):
        return values
    elements = elements_of(values)
    single, misfits = fixed_width(elements, ())
    findings.add_all(
        misfits, lambda row: Fault(name, values[row], f"has {describe_size(elements, row)}, {why}")
    )
    return single


def describe_size(elements: Elements, row: int) -> str:
    sizes = [int(size[row]) for size in elements.sizes]
    if -1 in sizes:
        return "lists of unequal lengths"
    return " x ".join(map(str, sizes or [1])) + (" value" if math.prod(sizes) == 1 else " values")


def usual_shape(values: pa.Array) -> tuple[int, ...] | None:
    """The commonest shape among the rows that have a value; None if there are none."""
    elements = elements_of(values)
    if not elements.sizes:
        return () if len(elements.values) else None
    sizes = np.stack(elements.sizes, axis=1)
    sizes = sizes[(sizes > 0).all(axis=1)]
    if not len(sizes):
        return None
    shapes, first, counts = np.unique(sizes, axis=0, return_index=True, return_counts=True)
    return tuple(shapes[np.lexsort([first, -counts])[0]].tolist())


def vary(values: pa.Array) -> bool:
    """Whether the rows that have elements differ in how many."""
    return len(np.setdiff1d(elements_of(values).counts, [0])) > 1


def split_text(text: pa.Array, spelling: Spelling) -> pa.Array:
    """Lists as one cell spells them: [1, 2, 3], [1 2 3], 1;2;3 or ['a b', 'c']."""
    inner = pc.replace_substring_regex(text, r"^[\s\[(]+|[\s\])]+$|[\[\]()]", "")
    inner = without(inner, pc.equal(pc.binary_length(inner), 0))
    marks = ";|" if spelling.decimal == "," else ",;|"
    bare = pc.split_pattern_regex(inner, rf"\s*[{marks}]\s*|\s+")
    is_quoted = pc.match_substring_regex(text, r"""^\s*[\[(]\s*['"]""")
    if not is_quoted.true_count:
        return bare
    return pc.if_else(is_quoted, split_lists(text).cast(bare.type), bare)


def split_lists(text: pa.Array) -> pa.Array:
    """Lists of tokens for cells such as `['x', 'y']` or `[1, 2]`; any other cell is one token.

    >>> split_lists(pa.array(["['a, b', 'c']", "[1, 2]", "[]", "[x]", "d,e", None])).to_pylist()
    [[b'a, b', b'c'], [b'1', b'2'], [b''], [b'x'], [b'd,e'], None]
    """
    if not pc.match_substring_regex(text, r"^\s*[\[({]").true_count:
        return text
    text = text.cast(pa.large_binary())
    is_quoted, is_bare = (
        mask(pc.match_substring_regex(text, p)) for p in (_QUOTED_LIST, _BARE_LIST)
    )
    # One word in brackets is a list only among lists.
    if not pc.match_substring(text.filter(is_bare), ",").true_count:
        is_bare &= mask(pc.match_substring_regex(text, r"^[-\d.\s\[\]]*$"))
    inner = pc.replace_substring_regex(text, r"^\s*[\[({]\s*|[\s,]*[\])}]\s*$", "")
    quoted = pc.replace_substring_regex(inner, rf"(?s)(?:{_QUOTED})[\s,]*", rf"\1\2{_APART}")
    quoted = pc.binary_slice(quoted, 0, -1)
    if (is_escaped := is_quoted & mask(pc.match_substring(text, "\\"))).any():
        unescaped = pa.array(map(_unescape, text.filter(is_escaped).to_pylist()), text.type)
        quoted = pc.replace_with_mask(quoted, pa.array(is_escaped), unescaped)
    is_spaced = pc.match_substring_regex(inner, r"^[-\d.\s]*$")  # as NumPy prints numbers
    bare = pc.if_else(is_spaced, pc.replace_substring_regex(inner, r"\s+", ","), inner)
    bare = pc.replace_substring_regex(bare, r"\s*,\s*", _APART)
    return pc.split_pattern(pc.if_else(is_quoted, quoted, pc.if_else(is_bare, bare, text)), _APART)


def _unescape(cell: bytes) -> bytes:
    """The quoted tokens of a list with their escapes undone, joined by `_APART`.

    Python writes such lists, and so does JSON, whose escapes are nearly the same.
    """
    try:
        tokens = (
            ast.literal_eval(token[0])
            for token in re.finditer(_QUOTED, cell.decode().replace("\\/", "/"))
        )
        return _APART.join(tokens).encode("utf-16", "surrogatepass").decode("utf-16").encode()
    except (SyntaxError, ValueError):
        return cell


def is_bracketed(text: pa.Array) -> bool:
    """Whether most of the first values are lists in brackets."""
    first = text.drop_null()[:9]
    return bool(2 * pc.match_substring_regex(first, r"(?s)^\s*\[.*\]\s*$").true_count > len(first))


def join_tokens(
    tokens: pa.Array, counts: np.ndarray, separator: str, present: np.ndarray
) -> tuple[pa.Array, np.ndarray]:
    """Each row's tokens as one text, and the rows in which a token holds the separator."""
    row = np.repeat(np.arange(len(counts)), counts)
    is_torn = np.zeros(len(counts), bool)
    is_torn[row[mask(pc.match_substring(tokens, separator))]] = True
    kept = np.bincount(row[is_present(tokens)], minlength=len(counts))
    lists = pa.LargeListArray.from_arrays(
        offsets(kept), tokens.drop_null(), mask=pa.array(~present)
    )
    joined = pc.binary_join(lists, pa.scalar(separator.encode(), tokens.type))
    return joined, is_torn & (counts > 1)  # a lone token may be the joined text itself


def shape_of_text(text: pa.Array, spelling: Spelling) -> tuple[int, ...]:
    if not is_bracketed(text):
        return ()
    return usual_shape(split_text(text.drop_null()[:100], spelling)) or ()
