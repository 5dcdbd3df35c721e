"""A dataset of tokens as text: its documents in figures, and its tokens spelled out again."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from beam_jobs import storage
from beam_jobs.config import Job, tokenizer
from beam_jobs.config.rows import LOSS, Tokenize
from beam_jobs.dataset.manifest import TOKENIZER_FILE_NAME, Documents, Manifest
from beam_jobs.errors import JobError

if TYPE_CHECKING:
    from beam_jobs.dataset.read.decoding import Decoders


def keys_of(manifest: Manifest) -> Tokenize | None:
    keys = manifest.job.get("input", {}).get("tokenize")
    return Tokenize.model_validate(keys) if keys else None


def to_text(folder: str, manifest: Manifest, tokens: np.ndarray) -> np.ndarray:
    """One `str` for each last axis. A number that is no token gives no text."""
    tokens = np.atleast_1d(tokens).astype(np.int64)
    sha256 = manifest.tokenizer_sha256
    spell = speller(sha256 and storage.join(folder, manifest.run, TOKENIZER_FILE_NAME), sha256)
    texts = np.empty(tokens.shape[:-1], object)
    for index in np.ndindex(texts.shape):
        texts[index] = spell(tokens[index][tokens[index] >= 0])
    return texts


def speller(path: str | None, sha256: str | None) -> Callable[[np.ndarray], str]:
    """A function from tokens to text, by the tokenizer at `path`. Without one, tokens are bytes."""
    if not (path and sha256):
        return lambda codes: codes[codes < 256].astype(np.uint8).tobytes().decode(errors="replace")
    return tokenizer.TokenizerFile(path, sha256).load().decode


def check_same(job: Job, earlier: Manifest) -> None:
    """A job that reuses a transform must give each token the number that it had."""
    now, then = job.input.tokenize, keys_of(earlier)
    stored = earlier.tokenizer_sha256
    if now and then and (now.file_sha256() or now.by) != (stored or then.by):
        raise JobError(
            f"input.tokenize.by: {now.by} is not the tokenizer of the reused dataset, so their "
            f"tokens would differ in meaning. That one was {then.by}"
            + (f", kept in its folder as {earlier.run}/{TOKENIZER_FILE_NAME}." if stored else ".")
        )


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
    """The text of some tokens in pieces, each with whether it has loss.

    `spell` gives the text of the first tokens, since a token's own may depend on those before.

    >>> mark_loss(lambda stop: "abc"[:stop], np.array([False, True, True]))
    [('a', False), ('bc', True)]
    """
    stops = [*np.flatnonzero(loss[1:] != loss[:-1]) + 1, len(loss)]
    texts = itertools.pairwise(["", *map(spell, stops)])
    return [(b[len(a) :], bool(loss[stop - 1])) for (a, b), stop in zip(texts, stops, strict=True)]
