"""Categories and lists of tokens, as cells of a text file spell them."""

import ast
import re

import pyarrow as pa
import pyarrow.compute as pc

from beam_jobs.inputs.values.cells import mask
from beam_jobs.transforms.arrays.text import flat_bytes

_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_QUOTED_LIST = rf"(?s)^\s*[\[({{]\s*(({_QUOTED})[\s,]*)+[\])}}]\s*$"
_BARE_LIST = r"""^\s*\[[^\[\]'"]*\]\s*$"""
_LOOKALIKES = {
    r"^ +[^ ]|[^ ] +$": "a space at one end",
    r"\w\xcc": "an accent stored apart",
    r"\w(\xc2\xa0|\xe2\x80\x8b)|(\xc2\xa0|\xe2\x80\x8b)\w": "a no-break or zero-width space",
}
_APART = "\0"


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
    """Python writes such lists, and so does JSON, whose escapes are nearly the same."""
    try:
        tokens = (
            ast.literal_eval(token[0])
            for token in re.finditer(_QUOTED, cell.decode().replace("\\/", "/"))
        )
        return _APART.join(tokens).encode("utf-16", "surrogatepass").decode("utf-16").encode()
    except (SyntaxError, ValueError):
        return cell


def lookalike_warnings(text: pa.Array, setting: str) -> list[str]:
    """Text stays as typed, so a value can differ from another in a way that nobody sees."""
    codes, offsets = flat_bytes(text)
    ends = codes.take([offsets[:-1], offsets[1:] - 1], mode="clip") if len(codes) else codes
    if not (ends == ord(" ")).any() and codes.max(initial=0) < 0x80:
        return []
    text = text.unique()
    return [
        f"{setting}: a value has {cause}, so it differs from one that looks the same: "
        f"{odd[0].as_py().decode(errors='replace')[:60]!r}."
        for pattern, cause in _LOOKALIKES.items()
        if len(odd := text.filter(pc.match_substring_regex(text, pattern)))
    ]
