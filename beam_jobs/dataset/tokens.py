"""Integer tokens back to text, with the tokenizer that the dataset keeps."""

from collections.abc import Callable

import numpy as np

from beam_jobs import storage
from beam_jobs.config import Job, tokenizer
from beam_jobs.config.rows import Tokenize
from beam_jobs.dataset.manifest import TOKENIZER_FILE_NAME, Manifest
from beam_jobs.errors import JobError

FILE_NAME = TOKENIZER_FILE_NAME


def keys_of(manifest: Manifest) -> Tokenize | None:
    keys = manifest.job.get("input", {}).get("tokenize")
    return Tokenize.model_validate(keys) if keys else None


def to_text(folder: str, manifest: Manifest, tokens: np.ndarray) -> np.ndarray:
    """One `str` for each last axis. A number that is no token gives no text."""
    tokens = np.atleast_1d(tokens).astype(np.int64)
    sha256 = manifest.tokenizer_sha256
    spell = speller(sha256 and storage.join(folder, manifest.run, FILE_NAME), sha256)
    texts = np.empty(tokens.shape[:-1], object)
    for index in np.ndindex(texts.shape):
        texts[index] = spell(tokens[index][tokens[index] >= 0])
    return texts


def speller(path: str | None, sha256: str | None) -> Callable[[np.ndarray], str]:
    """For the tokens of the tokenizer at `path`; without one, for bytes."""
    if not path:
        return lambda codes: codes[codes < 256].astype(np.uint8).tobytes().decode(errors="replace")
    return tokenizer.load(path, sha256).decode


def check_same(job: Job, earlier: Manifest) -> None:
    """A job that reuses a transform must give each token the number that it had."""
    now, then = job.input.tokenize, keys_of(earlier)
    stored = earlier.tokenizer_sha256
    if now and then and (now.file_sha256() or now.by) != (stored or then.by):
        raise JobError(
            f"input.tokenize.by: {now.by} is not the tokenizer of the reused dataset, so their "
            f"tokens would differ in meaning. That one was {then.by}"
            + (f", kept in its folder as {earlier.run}/{FILE_NAME}." if stored else ".")
        )
