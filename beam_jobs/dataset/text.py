"""A dataset of tokens as text: its documents in figures, and its tokens spelled out again."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from beam_jobs.config.rows import LOSS
from beam_jobs.dataset.manifest import Documents, Manifest

if TYPE_CHECKING:
    from beam_jobs.dataset.read.decoding import Decoders


def count_documents(lengths: Iterable[np.ndarray], loss_tokens: int | None) -> Documents | None:
    """The figures of documents whose lengths in tokens come in parts. None if there are none.

    >>> count_documents([np.array([9, 0, 2]), np.array([2])], None)
    Documents(count=3, tokens=13, shortest=2, median=2, longest=9, loss_tokens=None)
    """
    found = Counter[int]()
    for part in lengths:
        found.update(dict(np.transpose(np.unique(part[part > 0], return_counts=True)).tolist()))
    if not found:
        return None
    sizes, counts = np.transpose(sorted(found.items()))
    median = sizes[counts.cumsum().searchsorted(counts.sum() / 2)]
    figures = counts.sum(), sizes @ counts, sizes[0], median, sizes[-1]
    count, tokens, shortest, median, longest = map(int, figures)
    return Documents(count, tokens, shortest, median, longest, loss_tokens)


def summary(documents: Documents, fill: float | None = None) -> list[str]:
    """The figures in words. `fill` is the share of packed samples that is no padding."""
    lines = [
        f"{documents.count:,} document{'s' * (documents.count != 1)} with {documents.tokens:,} "
        f"tokens: from {documents.shortest:,} to {documents.longest:,} each, and "
        f"{documents.median:,} at the median"
    ]
    if documents.loss_tokens is not None:
        lines.append(f"{documents.loss_tokens / documents.tokens:.1%} of the tokens have loss")
    return lines if fill is None else [*lines, f"packing fills {fill:.1%} of the samples"]


def fill_of(manifest: Manifest) -> float | None:
    """The share of a dataset's packed samples that is no padding."""
    cells = sum(split.positions for split in manifest.splits.values())
    is_packed = manifest.samples and manifest.samples.pack
    return manifest.rows.written / cells if is_packed and cells else None


def marked(decoders: "Decoders", rows: Mapping[str, np.ndarray]) -> list[tuple[str, bool]]:
    """The text of consecutive rows, such as a sample, in pieces that have loss or have none."""
    prose = decoders.prose
    assert prose
    tokens, ids, keys = rows[prose.name], rows["example_id"], prose.tokenize
    sources = {each.settings.sources or (each.name,): each for each in decoders.without_targets}
    flag = sources.get((LOSS,)) if keys and LOSS in keys.outputs else None
    loss = rows[flag.name] > 0 if flag and flag.name in rows else np.zeros(len(ids), bool)
    return mark_loss(lambda stop: prose.spell(tokens[:stop], ids[:stop]), loss)


def mark_loss(spell: Callable[[int], str], loss: np.ndarray) -> list[tuple[str, bool]]:
    """`spell` gives the text of the first tokens, since a token's own may depend on those before.

    >>> mark_loss(lambda stop: "abc"[:stop], np.array([False, True, True]))
    [('a', False), ('bc', True)]
    """
    stops = [*np.flatnonzero(loss[1:] != loss[:-1]) + 1, len(loss)]
    texts = itertools.pairwise(["", *map(spell, stops)])
    return [(b[len(a) :], bool(loss[stop - 1])) for (a, b), stop in zip(texts, stops, strict=True)]
